// Making a DTensor from the pieces that the ranks already hold.
#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "access.h"
#include "base/checks.h"
#include "base/hash.h"
#include "base/lists.h"
#include "base/status.h"
#include "host_chunks.h"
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

// Hashes the elements' bits in row-major order, whatever the strides.
absl::Status add_checksum(const Tensor& local, LocalPiece& piece) {
  if (local.is_meta()) return absl::OkStatus();
  Hash hash;
  FUNCOL_RETURN_IF_ERROR(
      read_in_chunks(local, local.dtype(), [&](absl::Span<const std::byte> chunk) {
        uint64_t word = 0;
        for (; chunk.size() >= sizeof word; chunk.remove_prefix(sizeof word)) {
          std::memcpy(&word, chunk.data(), sizeof word);
          hash.add(word);
        }
        for (const std::byte byte : chunk) hash.add(byte);
      }));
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

bool lacks_sizes(const Placement& placement) {
  return placement.kind() == Placement::Kind::kSizedShard && placement.sizes().empty();
}

// The sum of the lengths of `dim` over the pieces along the mesh dims `along`, from `start`.
int64_t summed_length(absl::Span<const LocalPiece> pieces, const MeshShape& mesh, int dim,
                      absl::Span<const int> along, Coordinate start) {
  int64_t length = 0;
  for (int index = 0; index < mesh.ranks_along(along); ++index) {
    mesh.move_to(index, along, start);
    // A sum that would overflow is refused as too large.
    length += std::min(pieces[mesh.place_of(start)].lengths[dim], INT64_MAX - length);
  }
  return length;
}

// The layout that the pieces add up to, unless `shape` is given, with any missing sizes filled in.
absl::StatusOr<Layout> summed_layout(absl::Span<const LocalPiece> pieces, const DeviceMesh& mesh,
                                     Placements placements,
                                     const std::optional<std::vector<int64_t>>& shape) {
  // Plain shards fit any lengths, so this layout checks all but the sections and sizes.
  std::vector<Placement> placed(placements.begin(), placements.end());
  for (Placement& placement : placed) {
    if (is_chosen(placement)) placement = Shard(placement.dim());
  }
  FUNCOL_ASSIGN_OR_RETURN(const Layout plain,
                          Layout::create(mesh, placed, shape ? *shape : pieces[0].shape()));
  const Geometry& geometry = state_of(plain).geometry;
  placed.assign(placements.begin(), placements.end());
  std::vector<int64_t> summed;
  for (int dim = 0; dim < std::ssize(plain.shape()); ++dim) {
    const MeshDims order = cutting_order(plain.placements(), dim);
    summed.push_back(summed_length(pieces, geometry, dim, order, geometry.coordinate_of(0)));
    for (size_t turn = 0; turn < order.size(); ++turn) {
      Placement& shard = placed[order[turn]];
      if (!lacks_sizes(shard)) continue;
      std::vector<int64_t> sizes;
      Coordinate start = geometry.coordinate_of(0);
      for (int& index = start[order[turn]]; index < geometry.mesh[order[turn]]; ++index) {
        sizes.push_back(summed_length(pieces, geometry, dim,
                                      absl::MakeConstSpan(order).subspan(turn + 1), start));
      }
      shard = SizedShard(dim, sizes);
    }
  }
  return Layout::create(mesh, placed, shape.value_or(summed));
}

absl::Status check_fit(const Layout& layout, Dims piece, absl::Span<const int> coordinate,
                       int rank) {
  const LayoutState& state = state_of(layout);
  const DimVector expected = shape_of(state.geometry.region_at(state.cuts, coordinate));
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
  FUNCOL_ASSIGN_OR_RETURN(const Layout layout,
                          summed_layout(pieces, mesh, placements, options.shape));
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
  const std::optional<std::vector<int>>& coordinate = MeshAccess::coordinate(mesh);
  const char* reason = coordinate ? "the ranks do not compare their pieces"
                                  : "this rank is not in the mesh, and sees no other's piece";
  if (!options.shape) return invalid(reason, ", so the global shape must be given");
  for (const Placement& placement : placements) {
    if (lacks_sizes(placement)) return invalid(reason, ", so a SizedShard needs its sizes");
  }
  FUNCOL_ASSIGN_OR_RETURN(const Layout layout, Layout::create(mesh, placements, *options.shape));
  if (!coordinate) return layout;
  const ProcessGroup& parent = MeshAccess::parent(mesh);
  FUNCOL_RETURN_IF_ERROR(
      check_fit(layout, local.shape(), *coordinate, parent.world_ranks()[parent.rank()]));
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
  if (options.agree && mesh.contains_this_rank()) {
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
  if (verdict.ok() && !mesh.contains_this_rank()) {
    return DTensorAccess::outside(mesh, *layout, local.dtype(), local.device())
        .wrapped(local.wrapper());
  }
  if (verdict.ok()) return DTensor(std::move(local), mesh, *layout);
  // The other ranks may go on to a call that this rank now skips.
  return options.agree ? verdict : on_mesh.refuse(verdict);
}

}  // namespace funcol
