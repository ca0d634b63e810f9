// Making a DTensor from the pieces that the ranks already hold.
#include <algorithm>
#include <array>
#include <map>
#include <utility>
#include <vector>

#include "access.h"
#include "base/arithmetic.h"
#include "base/checks.h"
#include "base/hash.h"
#include "base/lists.h"
#include "base/status.h"
#include "kernels/copy.h"
#include "layout_state.h"
#include "mesh_call.h"
#include "ops/composite.h"

namespace funcol {
namespace detail {
namespace {

// What one rank passed. Every rank checks the same list of pieces, and so reaches the same verdict.
struct LocalPiece {
  Dims shape() const { return {lengths.data(), static_cast<size_t>(ndim)}; }

  // A hash of the placements and the global shape.
  uint64_t arguments;
  // A hash of the wrapper's description.
  uint64_t wrapper;
  // Valid if `has_checksum`, which is false for a meta tensor and for a piece with no replica.
  uint64_t checksum = 0;
  int32_t ndim;
  DType dtype;
  bool on_host;
  bool has_checksum = false;
  std::array<int64_t, kMaxDims> lengths = {};
};

LocalPiece piece_of(const Tensor& local, Placements placements, const FromLocalOptions& options) {
  Hash arguments(hash_of(placements, local.ndim()));
  if (options.shape) arguments.add_all(*options.shape);
  LocalPiece piece{.arguments = arguments.value(),
                   .wrapper = Hash().add_all(describe_wrapper(state_of(local))).value(),
                   .ndim = local.ndim(),
                   .dtype = local.dtype(),
                   .on_host = local.device().is_cpu()};
  std::ranges::copy(local.shape(), piece.lengths.begin());
  return piece;
}

// The mesh dims along which pieces are copies of each other. `placements` may be too few or many.
MeshDims replicated_dims(const DeviceMesh& mesh, Placements placements) {
  MeshDims dims;
  for (int dim = 0; dim < std::min<int>(mesh.ndim(), placements.size()); ++dim) {
    if (placements[dim] == Placement() && mesh.shape()[dim] > 1) dims.push_back(dim);
  }
  return dims;
}

void add_host_elements(const Tensor& tensor, Hash& hash) {
  std::array<uint64_t, 1024> words;
  const View view = whole_view(state_of(tensor));
  for (int64_t from = 0; from < view.bytes; from += sizeof(words)) {
    const int64_t bytes = std::min<int64_t>(sizeof(words), view.bytes - from);
    const int64_t count = divide_up(bytes, sizeof(uint64_t));
    words[count - 1] = 0;
    pack(Piece::of(view), from, bytes, reinterpret_cast<std::byte*>(words.data()));
    for (int64_t index = 0; index < count; ++index) hash.add(words[index]);
  }
}

// Hashes the elements' bits in row-major order, whatever the strides. On a GPU, blocks until the
// tensor has been read on its current stream.
absl::Status add_checksum(const Tensor& local, LocalPiece& piece) {
  // Bounds the host memory that a GPU's tensor takes.
  constexpr int64_t kChunkElements = int64_t{4} << 20;
  if (local.is_meta()) return absl::OkStatus();
  Hash hash;
  if (local.device().is_cpu()) {
    add_host_elements(local, hash);
  } else if (local.numel() > 0) {
    FUNCOL_ASSIGN_OR_RETURN(const Tensor flat, local.reshape({-1}));
    for (int64_t from = 0; from < flat.numel(); from += kChunkElements) {
      FUNCOL_ASSIGN_OR_RETURN(Tensor chunk,
                              flat.narrow(0, from, std::min(kChunkElements, flat.numel() - from)));
      FUNCOL_ASSIGN_OR_RETURN(chunk, chunk.to(Device::cpu()));
      add_host_elements(chunk, hash);
    }
  }
  piece.checksum = hash.value();
  piece.has_checksum = true;
  return absl::OkStatus();
}

absl::Status check_alike(absl::Span<const LocalPiece> pieces, absl::Span<const int> ranks) {
  const auto holding = [&](size_t place) {
    const LocalPiece& piece = pieces[place];
    return text("rank ", ranks[place], " holds ", describe(piece.dtype, piece.shape()),
                piece.on_host ? "" : " on a GPU");
  };
  for (size_t place = 1; place < pieces.size(); ++place) {
    if (pieces[place].ndim != pieces[0].ndim || pieces[place].dtype != pieces[0].dtype ||
        pieces[place].on_host != pieces[0].on_host) {
      return invalid("the pieces are not of one tensor: ", holding(0), ", but ", holding(place));
    }
    if (pieces[place].wrapper != pieces[0].wrapper) {
      return invalid("the pieces of ranks ", ranks[0], " and ", ranks[place],
                     " have different wrappers");
    }
    if (pieces[place].arguments != pieces[0].arguments) {
      return invalid("ranks ", ranks[0], " and ", ranks[place],
                     " give different placements or global shapes");
    }
  }
  return absl::OkStatus();
}

// Each dim's length is the sum over one set of the ranks that cut it.
std::vector<int64_t> summed_shape(absl::Span<const LocalPiece> pieces, const LayoutState& layout) {
  const Geometry& geometry = layout.geometry;
  std::vector<int64_t> shape(layout.cuts.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Coordinate coordinate = geometry.coordinate_of(0);
    for (int index = 0; index < geometry.ranks_along(layout.cuts[dim]); ++index) {
      geometry.move_to(index, layout.cuts[dim], coordinate);
      const LocalPiece& piece = pieces[geometry.place_of(coordinate)];
      // A sum that would overflow is refused as too large.
      shape[dim] += std::min(piece.lengths[dim], INT64_MAX - shape[dim]);
    }
  }
  return shape;
}

absl::Status check_fit(const Layout& layout, Dims piece, absl::Span<const int> coordinate,
                       int rank) {
  const LayoutState& state = state_of(layout);
  const DimVector expected = shape_of(state.geometry.box_at(state.cuts, coordinate));
  if (piece == Dims(expected)) return absl::OkStatus();
  return invalid("rank ", rank, " holds a piece of shape ", bracketed(piece), ", but its shard of ",
                 layout, " has the shape ", bracketed(expected));
}

// Names the ranks of one set of replicas that differ from the set's first.
absl::Status check_replicas(absl::Span<const LocalPiece> pieces, absl::Span<const int> ranks,
                            const Layout& layout, const MeshDims& replicated) {
  const Geometry& geometry = state_of(layout).geometry;
  // For each set, by its coordinate with the replicated dims at 0, the places that have data.
  std::map<Coordinate, std::vector<int>> sets;
  for (int place = 0; place < std::ssize(pieces); ++place) {
    if (!pieces[place].has_checksum) continue;
    Coordinate coordinate = geometry.coordinate_of(place);
    geometry.move_to(0, replicated, coordinate);
    sets[coordinate].push_back(place);
  }
  for (const auto& [coordinate, places] : sets) {
    std::vector<int> differing;
    for (const int place : places) {
      if (pieces[place].checksum != pieces[places[0]].checksum) differing.push_back(ranks[place]);
    }
    if (differing.empty()) continue;
    return invalid("rank ", ranks[places[0]], " and ", name_ranks(differing),
                   " hold different values, but are replicas in ", layout);
  }
  return absl::OkStatus();
}

absl::StatusOr<Layout> layout_from_all_pieces(absl::Span<const LocalPiece> pieces,
                                              absl::Span<const int> ranks, const DeviceMesh& mesh,
                                              Placements placements,
                                              const FromLocalOptions& options) {
  FUNCOL_RETURN_IF_ERROR(check_alike(pieces, ranks));
  FUNCOL_ASSIGN_OR_RETURN(
      Layout layout,
      Layout::create(mesh, placements, options.shape ? *options.shape : pieces[0].shape()));
  if (!options.shape) {
    FUNCOL_ASSIGN_OR_RETURN(
        layout, Layout::create(mesh, placements, summed_shape(pieces, state_of(layout))));
  }
  for (int place = 0; place < mesh.size(); ++place) {
    const Coordinate coordinate = state_of(layout).geometry.coordinate_of(place);
    FUNCOL_RETURN_IF_ERROR(check_fit(layout, pieces[place].shape(), coordinate, ranks[place]));
  }
  FUNCOL_RETURN_IF_ERROR(check_replicas(pieces, ranks, layout, replicated_dims(mesh, placements)));
  return layout;
}

absl::StatusOr<Layout> layout_from_own_piece(const Tensor& local, const DeviceMesh& mesh,
                                             Placements placements,
                                             const FromLocalOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int> coordinate, mesh.coordinate());
  if (!options.shape) {
    return invalid("the ranks do not compare their pieces, so the global shape must be given");
  }
  FUNCOL_ASSIGN_OR_RETURN(const Layout layout, Layout::create(mesh, placements, *options.shape));
  const ProcessGroup& parent = MeshAccess::parent(mesh);
  FUNCOL_RETURN_IF_ERROR(
      check_fit(layout, local.shape(), coordinate, parent.world_ranks()[parent.rank()]));
  return layout;
}

}  // namespace
}  // namespace detail

absl::StatusOr<DTensor> DTensor::from_local(Tensor local, const DeviceMesh& mesh,
                                            Placements placements, const FromLocalOptions& options,
                                            SourceLocation where) {
  using namespace detail;
  const Call call(CallName("DTensor::from_local"), BufferOptions{options.timeout}, where);
  MeshCall on_mesh(call);
  on_mesh.enter(mesh);
  absl::StatusOr<Layout> layout;
  if (options.agree) {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, mesh.group(mesh.names()));
    std::vector<LocalPiece> pieces(group.size());
    pieces[group.rank()] = piece_of(local, placements, options);
    const bool dry_run = is_dry_run(group);
    const absl::Status read = dry_run || replicated_dims(mesh, placements).empty()
                                  ? absl::OkStatus()
                                  : refuse(call, add_checksum(local, pieces[group.rank()]));
    FUNCOL_RETURN_IF_ERROR(all_gather_records(group, call, describe(local.dtype(), local.shape()),
                                              pieces.data(), sizeof(LocalPiece), read));
    layout = dry_run
                 ? layout_from_own_piece(local, mesh, placements, options)
                 : layout_from_all_pieces(pieces, group.world_ranks(), mesh, placements, options);
  } else {
    layout = layout_from_own_piece(local, mesh, placements, options);
  }
  const absl::Status verdict =
      refuse(call, layout.ok() ? state_of(*layout).check(local.dtype()) : layout.status());
  if (verdict.ok()) return DTensor(std::move(local), mesh, *layout);
  // The other ranks may go on to a call that this rank now skips.
  return options.agree ? verdict : on_mesh.refuse(verdict);
}

}  // namespace funcol
