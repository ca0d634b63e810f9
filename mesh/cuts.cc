#include "cuts.h"

#include <absl/algorithm/container.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail {
namespace {

// Adds later indices. Until there are any, the first empty interval marks where they would be.
void append(Indices& indices, const Interval& next) {
  if (indices.empty()) return indices.push_back(next);
  if (next.length() == 0) return;
  if (indices.back().length() == 0) {
    indices.back() = next;
  } else if (indices.back().end == next.begin) {
    indices.back().end = next.end;
  } else {
    indices.push_back(next);
  }
}

// The indices at `places` among `all`.
Indices select(const Indices& all, const Indices& places) {
  Indices selected;
  auto interval = all.begin();
  // How many indices come before `interval`.
  int64_t before = 0;
  for (const Interval& wanted : places) {
    for (;; before += (interval++)->length()) {
      const auto index_at = [&](int64_t place) {
        return interval->begin + std::clamp<int64_t>(place - before, 0, interval->length());
      };
      append(selected, {index_at(wanted.begin), index_at(wanted.end)});
      if (wanted.end <= before + interval->length()) break;
    }
  }
  return selected;
}

}  // namespace

Interval share_in_units(const Interval& whole, int64_t unit, int64_t count, int64_t index) {
  const int64_t units = divide_up(whole.length(), unit);
  const auto start = [&](int64_t coordinate) {
    const int64_t before = coordinate * (units / count) + std::min(coordinate, units % count);
    return before == units ? whole.end : whole.begin + before * unit;
  };
  return {start(index), start(index + 1)};
}

Indices Cut::share(int64_t length, int count, int index) const {
  switch (shard.kind()) {
    case Placement::Kind::kUnitShard:
      return {share_in_units({0, length}, shard.units()[0], count, index)};
    case Placement::Kind::kSizedShard: {
      const int64_t begin = absl::c_accumulate(shard.sizes().first(index), int64_t{0});
      return {{begin, begin + shard.sizes()[index]}};
    }
    case Placement::Kind::kSectionShard: {
      Indices parts;
      Interval section;
      for (size_t turn = 0; turn < shard.sections().size(); ++turn) {
        section = {section.end, section.end + shard.sections()[turn]};
        append(parts, share_in_units(section, shard.units()[turn], count, index));
      }
      return parts;
    }
    default:
      const auto chunk = divide_up<int64_t>(length, count);
      const int64_t begin = std::min(length, chunk * index);
      return {{begin, begin + std::min(length - begin, chunk)}};
  }
}

bool lists(const MeshDims& dims, int mesh_dim) { return absl::c_linear_search(dims, mesh_dim); }

bool lists(const Cuts& cuts, int mesh_dim) {
  return std::ranges::any_of(cuts, [&](const DimCuts& of_dim) {
    return std::ranges::count(of_dim, mesh_dim, &Cut::mesh_dim) > 0;
  });
}

Region Geometry::region_at(const Cuts& cuts, absl::Span<const int> coordinate) const {
  Region region = region_of(whole_box(shape));
  for (size_t dim = 0; dim < region.size(); ++dim) {
    for (const Cut& cut : cuts[dim]) {
      region[dim] = select(region[dim], cut.share(count_of(region[dim]), mesh[cut.mesh_dim],
                                                  coordinate[cut.mesh_dim]));
    }
  }
  return region;
}

int64_t Geometry::largest_volume(const Cuts& cuts) const {
  int64_t elements = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    int64_t length = shape[dim];
    for (const Cut& cut : cuts[dim]) {
      // Unless the sizes were given, no share is longer than the first.
      length = cut.shard.sizes().empty() ? count_of(cut.share(length, mesh[cut.mesh_dim], 0))
                                         : std::ranges::max(cut.shard.sizes());
    }
    elements *= length;
  }
  return elements;
}

MeshDims MeshShape::real_dims() const {
  MeshDims dims;
  for (int dim = 0; dim < std::ssize(mesh); ++dim) {
    if (mesh[dim] > 1) dims.push_back(dim);
  }
  return dims;
}

int MeshShape::ranks_along(absl::Span<const int> dims) const {
  int ranks = 1;
  for (const int dim : dims) ranks *= mesh[dim];
  return ranks;
}

int MeshShape::index_along(absl::Span<const int> dims, absl::Span<const int> coordinate) const {
  int index = 0;
  for (const int dim : dims) index = index * mesh[dim] + coordinate[dim];
  return index;
}

void MeshShape::move_to(int index, absl::Span<const int> dims, Coordinate& coordinate) const {
  for (size_t place = dims.size(); place-- > 0;) {
    coordinate[dims[place]] = index % mesh[dims[place]];
    index /= mesh[dims[place]];
  }
}

Coordinate MeshShape::coordinate_of(int place) const {
  Coordinate coordinate(mesh.size());
  move_to(place, real_dims(), coordinate);
  return coordinate;
}

absl::Status MeshShape::check(absl::Span<const int> coordinate) const {
  const auto inside = [](int index, int size) { return index >= 0 && index < size; };
  if (std::ranges::equal(coordinate, mesh, inside)) return absl::OkStatus();
  return invalid(bracketed(coordinate), " is not a coordinate in a mesh of shape ",
                 bracketed(mesh));
}

}  // namespace funcol::detail
