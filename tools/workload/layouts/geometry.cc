#include "workload/layouts/geometry.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>
#include <utility>

#include "workload/compare.h"

namespace funcol::tools {
namespace {

using IndexRuns = std::vector<IndexRun>;

int64_t index_count(const IndexRuns& runs) {
  int64_t count = 0;
  for (const IndexRun& run : runs) count += run.length;
  return count;
}

// Deals units to the coordinates in turn, and then gives each as many consecutive ones as it got.
IndexRun dealt_units(int64_t length, int64_t unit, int count, int coordinate) {
  if (length == 0) return {};
  unit = std::min(unit, length);
  const int64_t units = (length + unit - 1) / unit;
  IndexRun run;
  for (int turn = 0; turn <= coordinate; ++turn) {
    run.start += run.length;
    run.length = std::min((units + count - 1 - turn) / count * unit, length - run.start);
  }
  return run;
}

// The places, among `length`, that one of `count` coordinates gets. Some runs may be empty.
IndexRuns share_of(const Placement& shard, int64_t length, int count, int coordinate) {
  if (shard.kind() == Placement::Kind::kUnitShard) {
    return {dealt_units(length, shard.units()[0], count, coordinate)};
  }
  int64_t start = 0;
  if (shard.kind() == Placement::Kind::kSizedShard) {
    for (const int64_t size : shard.sizes().first(coordinate)) start += size;
    return {{start, shard.sizes()[coordinate]}};
  }
  if (shard.kind() == Placement::Kind::kSectionShard) {
    IndexRuns runs;
    for (size_t index = 0; index < shard.sections().size(); start += shard.sections()[index++]) {
      runs.push_back(dealt_units(shard.sections()[index], shard.units()[index], count, coordinate));
      runs.back().start += start;
    }
    return runs;
  }
  const int64_t chunk = (length + count - 1) / count;
  start = std::min(coordinate * chunk, length);
  return {{start, std::min(chunk, length - start)}};
}

// The indices of `held` that stand at `places` in it.
IndexRuns indices_at(const IndexRuns& held, const IndexRuns& places) {
  IndexRuns taken;
  for (const IndexRun& wanted : places) {
    int64_t place = 0;
    for (const IndexRun& run : held) {
      const int64_t skipped = std::max<int64_t>(wanted.start - place, 0);
      const IndexRun common = {
          run.start + skipped,
          std::min(run.length, wanted.start + wanted.length - place) - skipped};
      place += run.length;
      if (common.length <= 0) continue;
      if (taken.empty() || taken.back().start + taken.back().length < common.start) {
        taken.push_back({common.start, 0});
      }
      taken.back().length += common.length;
    }
  }
  return taken;
}

// Appends the piece's elements in `dim` and later dims, from the slice of `whole` at `slice`.
void append_elements(const Array& whole, const HeldPart& piece, size_t dim, int64_t slice,
                     std::byte*& next) {
  for (const IndexRun& run : piece.runs[dim]) {
    const int64_t first = slice * whole.shape[dim] + run.start;
    if (dim + 1 == piece.runs.size()) {
      const int64_t size = element_size(whole.dtype);
      std::memcpy(next, &whole.bytes[first * size], run.length * size);
      next += run.length * size;
      continue;
    }
    for (int64_t index = first; index < first + run.length; ++index) {
      append_elements(whole, piece, dim + 1, index, next);
    }
  }
}

}  // namespace

Shape HeldPart::shape() const {
  Shape lengths(runs.size());
  std::ranges::transform(runs, lengths.begin(), index_count);
  return lengths;
}

bool HeldPart::is_one_block() const {
  return std::ranges::all_of(runs, [](const IndexRuns& of_dim) { return of_dim.size() <= 1; });
}

ShardExtent HeldPart::extent() const {
  std::vector<ShardExtent> blocks(1);
  for (const IndexRuns& of_dim : runs) {
    for (const ShardExtent& outer : std::exchange(blocks, {})) {
      for (const IndexRun& run : of_dim) {
        blocks.push_back(outer);
        blocks.back().offset.push_back(run.start);
        blocks.back().shape.push_back(run.length);
      }
    }
  }
  return is_one_block() ? blocks[0] : ShardExtent{blocks[0].offset, shape(), blocks};
}

std::string placements_text(Placements placements) {
  return detail::text("[", absl::StrJoin(placements, ", ", absl::StreamFormatter()), "]");
}

std::vector<Placement> with_front_dims(Placements placements, size_t ndim) {
  std::vector<Placement> result(placements.begin(), placements.end());
  for (Placement& placement : result) {
    if (!placement.is_shard() || placement.dim() >= 0) continue;
    placement = placement.with_dim(placement.dim() + static_cast<int>(ndim));
  }
  return result;
}

absl::Status compare_layout(Dims got_shape, Placements got, const Shape& shape, Placements want) {
  const std::vector<Placement> wanted = with_front_dims(want, shape.size());
  if (got_shape == Dims(shape) && got == Placements(wanted)) return absl::OkStatus();
  return wrong_result("the result is ", bracketed(got_shape), " as ", placements_text(got),
                      ", expected ", bracketed(shape), " as ", placements_text(wanted));
}

int fitting_split_factor(Placements placements, const MeshSpec& mesh, int mesh_dim) {
  int factor = 1;
  for (int later = mesh_dim + 1; later < std::ssize(placements); ++later) {
    const Placement& other = placements[later];
    if (other.is_shard() && !is_strided(other) && other.dim() == placements[mesh_dim].dim()) {
      factor *= mesh.shape[later];
    }
  }
  return factor;
}

std::optional<int64_t> length_to_cut(const Shape& shape, Placements placements,
                                     const MeshSpec& mesh, int mesh_dim) {
  const int dim = placements[mesh_dim].dim();
  std::set<int64_t> lengths = {shape[dim]};
  for (int earlier = 0; earlier < mesh_dim; ++earlier) {
    const Placement& shard = placements[earlier];
    const int count = mesh.shape[earlier];
    if (!shard.is_shard() || is_strided(shard) || shard.dim() != dim || count == 1) continue;
    for (const int64_t length : std::exchange(lengths, {})) {
      for (int coordinate = 0; coordinate < count; ++coordinate) {
        lengths.insert(index_count(share_of(shard, length, count, coordinate)));
      }
    }
  }
  return lengths.size() == 1 ? std::optional(*lengths.begin()) : std::nullopt;
}

HeldPart piece_at(const Shape& shape, Placements placements, const MeshSpec& mesh, int rank) {
  const std::vector<int> coordinate = mesh.coordinate(rank);
  HeldPart piece;
  for (const int64_t length : shape) piece.runs.emplace_back(length > 0, IndexRun{0, length});
  for (const bool strided : {false, true}) {
    for (size_t mesh_dim = 0; mesh_dim < placements.size(); ++mesh_dim) {
      const Placement& shard = placements[mesh_dim];
      if (!shard.is_shard() || is_strided(shard) != strided) continue;
      IndexRuns& held = piece.runs[shard.dim()];
      held = indices_at(
          held, share_of(shard, index_count(held), mesh.shape[mesh_dim], coordinate[mesh_dim]));
    }
  }
  return piece;
}

bool has_split_unit(const Shape& shape, Placements placements, const MeshSpec& mesh, int mesh_dim) {
  const Placement& own = placements[mesh_dim];
  if (own.kind() != Placement::Kind::kUnitShard || mesh.shape[mesh_dim] == 1) return false;
  std::vector<Placement> earlier(placements.begin(), placements.begin() + mesh_dim);
  std::ranges::replace_if(earlier, is_strided, Placement());
  return std::ranges::any_of(mesh.ranks, [&](int rank) {
    const HeldPart part = piece_at(shape, earlier, mesh, rank);
    return std::ranges::any_of(
        part.runs[own.dim()], [&](const IndexRun& run) { return run.start % own.units()[0] != 0; });
  });
}

Shape shape_outside(const Shape& shape) { return Shape(std::max<size_t>(shape.size(), 1), 0); }

Array cut(const Array& whole, const HeldPart& piece) {
  if (piece.shape() == whole.shape) return whole;
  Array part = Array::zeros(whole.dtype, piece.shape());
  std::byte* next = part.bytes.data();
  if (part.count() > 0) append_elements(whole, piece, 0, 0, next);
  return part;
}

std::vector<int> partial_dims(Placements placements) {
  std::vector<int> dims;
  for (int dim = 0; dim < std::ssize(placements); ++dim) {
    if (placements[dim].is_partial()) dims.push_back(dim);
  }
  return dims;
}

int places_along(const MeshSpec& mesh, const std::vector<int>& mesh_dims) {
  int places = 1;
  for (const int dim : mesh_dims) places *= mesh.shape[dim];
  return places;
}

int place_along(const MeshSpec& mesh, const std::vector<int>& mesh_dims, int rank) {
  return index_of(mesh.ranks_along(rank, mesh_dims), rank);
}

}  // namespace funcol::tools
