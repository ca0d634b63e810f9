#include "funcol/mesh/layout.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <climits>
#include <ostream>
#include <set>
#include <utility>

#include "base/checks.h"
#include "base/hash.h"
#include "base/lists.h"
#include "base/status.h"
#include "layout_state.h"

namespace funcol {
namespace detail {
namespace {

// Such as "[S(0), R]".
std::string describe_list(Placements placements) {
  return text("[", absl::StrJoin(placements, ", ", absl::StreamFormatter()), "]");
}

bool is_strided(const Placement& placement) {
  return placement.kind() == Placement::Kind::kStridedShard;
}

absl::Status take_mesh(LayoutState& state, absl::Span<const MeshDim> dims) {
  if (dims.empty()) return invalid("a mesh has at least one dim");
  // So that the names do not move.
  state.names.reserve(dims.size());
  int64_t ranks = 1;
  for (const MeshDim& dim : dims) {
    if (dim.size < 1) return invalid("mesh dim \"", dim.name, "\" has a size of ", dim.size);
    ranks *= dim.size;
    if (ranks > INT_MAX) return invalid("the mesh has more than ", INT_MAX, " ranks");
    state.mesh_dims.push_back({state.names.emplace_back(dim.name), dim.size});
    state.geometry.mesh.push_back(dim.size);
  }
  return absl::OkStatus();
}

absl::Status take_placement(LayoutState& state, const Placement& placement) {
  if (placement.is_shard()) {
    FUNCOL_ASSIGN_OR_RETURN(
        const int dim,
        normalize_dim(placement.dim(), static_cast<int>(state.geometry.shape.size())));
    state.placements.push_back(placement.with_dim(dim));
    return absl::OkStatus();
  }
  if (placement.is_partial()) {
    // Integers take every op.
    FUNCOL_RETURN_IF_ERROR(check_reduction(DType::kInt32, placement.op()));
    if (state.op && state.op != placement.op()) {
      return invalid("the Partials mix ", *state.op, " and ", placement.op(),
                     ", whose order would matter");
    }
    state.op = placement.op();
  }
  state.placements.push_back(placement);
  return absl::OkStatus();
}

absl::Status check_split_factor(const LayoutState& state, size_t mesh_dim) {
  const Placement& strided = state.placements[mesh_dim];
  int later = 1;
  for (size_t next = mesh_dim + 1; next < state.placements.size(); ++next) {
    const Placement& other = state.placements[next];
    if (other.is_shard() && !is_strided(other) && other.dim() == strided.dim()) {
      later *= state.geometry.mesh[next];
    }
  }
  if (strided.split_factor() == later) return absl::OkStatus();
  return invalid("the split factor of ", strided, " must be ", later,
                 ", the number of parts into which the later mesh dims shard dim ", strided.dim());
}

// The sum of a shard's sections or sizes; empty if the shard fits any length.
absl::StatusOr<std::optional<int64_t>> needed_length(const Placement& shard, int count) {
  if (std::ranges::any_of(shard.units(), [](int64_t unit) { return unit < 1; })) {
    return invalid(shard, " has a unit that is not positive");
  }
  if (shard.kind() == Placement::Kind::kSizedShard) {
    return check_lengths(to_string(shard).c_str(), shard.sizes(), count);
  }
  if (shard.kind() != Placement::Kind::kSectionShard) return std::nullopt;
  const Dims sections = shard.sections();
  if (sections.empty() || shard.units().size() != sections.size()) {
    return invalid(shard, " needs at least one section, and one unit for all or for each");
  }
  return check_lengths(to_string(shard).c_str(), sections, static_cast<int>(sections.size()));
}

// Checks that the cuts so far leave `needed` indices of `dim` to every coordinate.
absl::Status check_length_left(const LayoutState& state, int dim, const Placement& shard,
                               int64_t needed) {
  std::set<int64_t> lengths = {state.geometry.shape[dim]};
  for (const Cut& cut : state.cuts[dim]) {
    const int count = state.geometry.mesh[cut.mesh_dim];
    for (const int64_t length : std::exchange(lengths, {})) {
      for (int index = 0; index < count; ++index) {
        lengths.insert(count_of(cut.share(length, count, index)));
      }
    }
  }
  lengths.erase(needed);
  if (lengths.empty()) return absl::OkStatus();
  return invalid(shard, " adds up to ", needed, ", but ",
                 state.cuts[dim].empty() ? "dim " : "earlier mesh dims leave a part of dim ", dim,
                 state.cuts[dim].empty() ? " has " : " with ", *lengths.begin(), " indices");
}

// Checks that the cuts so far split no unit of `shard`.
absl::Status check_whole_units(const LayoutState& state, int dim, const Placement& shard) {
  const Geometry& geometry = state.geometry;
  MeshDims earlier;
  for (const Cut& cut : state.cuts[dim]) earlier.push_back(cut.mesh_dim);
  Coordinate coordinate(geometry.mesh.size());
  for (int index = 0; index < geometry.ranks_along(earlier); ++index) {
    geometry.move_to(index, earlier, coordinate);
    const Region region = geometry.region_at(state.cuts, coordinate);
    for (const Interval& part : region[dim]) {
      if (part.length() == 0 || part.begin % shard.units()[0] == 0) continue;
      return invalid("an earlier mesh dim cuts dim ", dim, " at index ", part.begin,
                     ", within a unit of ", shard, "; use a UnitShard or a StridedShard there");
    }
  }
  return absl::OkStatus();
}

absl::Status add_cut(LayoutState& state, int dim, int mesh_dim) {
  const Placement& shard = state.placements[mesh_dim];
  const int count = state.geometry.mesh[mesh_dim];
  if (is_strided(shard)) FUNCOL_RETURN_IF_ERROR(check_split_factor(state, mesh_dim));
  FUNCOL_ASSIGN_OR_RETURN(const std::optional<int64_t> needed, needed_length(shard, count));
  if (needed) FUNCOL_RETURN_IF_ERROR(check_length_left(state, dim, shard, *needed));
  if (count == 1) return absl::OkStatus();
  if (shard.kind() == Placement::Kind::kUnitShard) {
    FUNCOL_RETURN_IF_ERROR(check_whole_units(state, dim, shard));
  }
  state.cuts[dim].push_back(is_strided(shard) ? Cut{mesh_dim} : Cut{mesh_dim, shard.with_dim(0)});
  return absl::OkStatus();
}

absl::Status find_cuts(LayoutState& state) {
  state.cuts.resize(state.geometry.shape.size());
  for (int dim = 0; dim < std::ssize(state.cuts); ++dim) {
    for (const int mesh_dim : cutting_order(state.placements, dim)) {
      FUNCOL_RETURN_IF_ERROR(add_cut(state, dim, mesh_dim));
    }
  }
  return absl::OkStatus();
}

ShardExtent extent_of(const Box& box) {
  ShardExtent extent;
  for (const Interval& interval : box) {
    extent.offset.push_back(interval.begin);
    extent.shape.push_back(interval.length());
  }
  return extent;
}

absl::Status fill_layout(LayoutState& state, absl::Span<const MeshDim> mesh_dims,
                         Placements placements, Dims shape) {
  FUNCOL_RETURN_IF_ERROR(take_mesh(state, mesh_dims));
  FUNCOL_RETURN_IF_ERROR(Tensor::meta(shape, DType::kFloat64).status());
  state.geometry.shape.assign(shape.begin(), shape.end());
  if (placements.size() != mesh_dims.size()) {
    return invalid("the mesh has ", mesh_dims.size(), " dims, and needs as many placements, not ",
                   placements.size());
  }
  for (const Placement& placement : placements) {
    FUNCOL_RETURN_IF_ERROR(take_placement(state, placement));
  }
  Hash hash(hash_of(state.placements, static_cast<int>(shape.size())));
  state.hash = hash.add_all(shape).add_all(state.geometry.mesh).value();
  for (const std::string& name : state.names) hash.add_all(name);
  state.key = hash.value();
  return find_cuts(state);
}

}  // namespace

absl::Status LayoutState::check(DType dtype) const {
  if (!op) return absl::OkStatus();
  const absl::Status reducible = check_reduction(dtype, *op);
  return reducible.ok() ? reducible : with_context(reducible, describe_list(placements));
}

std::string LayoutState::describe_placements() const {
  std::string listed;
  for (size_t dim = 0; dim < names.size(); ++dim) {
    listed +=
        text(dim == 0 ? "" : ", ", names[dim], "=", geometry.mesh[dim], ": ", placements[dim]);
  }
  return text("{", listed, "}");
}

uint64_t hash_of(Placements placements, int ndim) {
  Hash hash;
  for (const Placement& placement : placements) {
    hash.add(placement.kind()).add(placement.dim() + (placement.dim() < 0 ? ndim : 0));
    hash.add(placement.split_factor()).add(placement.op());
    if (!is_chosen(placement)) continue;
    hash.add_all(placement.units()).add_all(placement.sections()).add_all(placement.sizes());
  }
  return hash.value();
}

DimVector outside_shape(const Layout& layout) {
  return DimVector(std::max<size_t>(layout.shape().size(), 1), 0);
}

bool is_large_move(const Layout& layout, DType dtype, int ranks) {
  constexpr int64_t kLeastBytes = 512 << 10;
  return volume(whole_box(layout.shape())) / ranks >= kLeastBytes / element_size(dtype);
}

MeshDims cutting_order(Placements placements, int dim) {
  MeshDims order;
  for (const bool strided : {false, true}) {
    for (int mesh_dim = 0; mesh_dim < std::ssize(placements); ++mesh_dim) {
      const Placement& shard = placements[mesh_dim];
      if (shard.is_shard() && shard.dim() == dim && is_strided(shard) == strided) {
        order.push_back(mesh_dim);
      }
    }
  }
  return order;
}

std::vector<Placement> without_partials(const LayoutState& layout) {
  const std::vector<int64_t>& shape = layout.geometry.shape;
  Placement reduced;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    const bool longest = reduced.is_replicate() || shape[dim] > shape[reduced.dim()];
    if (longest && cutting_order(layout.placements, dim).empty()) reduced = Shard(dim);
  }
  std::vector<Placement> placements = layout.placements;
  std::ranges::replace_if(placements, &Placement::is_partial, reduced);
  return placements;
}

}  // namespace detail

Layout::Layout(std::shared_ptr<const detail::LayoutState> state) : state_(std::move(state)) {}

absl::StatusOr<Layout> Layout::create(const DeviceMesh& mesh, Placements placements, Dims shape) {
  absl::InlinedVector<MeshDim, 6> dims;
  for (int dim = 0; dim < mesh.ndim(); ++dim)
    dims.push_back({mesh.names()[dim], mesh.shape()[dim]});
  return create(dims, placements, shape);
}

absl::StatusOr<Layout> Layout::create(absl::Span<const MeshDim> mesh_dims, Placements placements,
                                      Dims shape) {
  auto state = std::make_shared<detail::LayoutState>();
  if (const absl::Status filled = detail::fill_layout(*state, mesh_dims, placements, shape);
      !filled.ok()) {
    return detail::with_context(
        filled, detail::text("the placements ", detail::describe_list(placements), " of the shape ",
                             detail::bracketed(shape)));
  }
  return Layout(std::move(state));
}

absl::Span<const MeshDim> Layout::mesh_dims() const { return state_->mesh_dims; }
Placements Layout::placements() const { return state_->placements; }
Dims Layout::shape() const { return state_->geometry.shape; }

absl::StatusOr<ShardExtent> Layout::shard(absl::Span<const int> coordinate) const {
  FUNCOL_RETURN_IF_ERROR(state_->geometry.check(coordinate));
  const detail::Region region = state_->geometry.region_at(state_->cuts, coordinate);
  ShardExtent extent;
  for (const detail::Indices& indices : region) {
    extent.offset.push_back(indices.front().begin);
    extent.shape.push_back(detail::count_of(indices));
  }
  if (detail::as_box(region)) return extent;
  for (const detail::Overlap& part : overlaps(region, region_of(detail::whole_box(shape())))) {
    extent.parts.push_back(detail::extent_of(part.in_right));
  }
  return extent;
}

absl::StatusOr<Layout> Layout::with_placements(Placements placements) const {
  return create(mesh_dims(), placements, shape());
}

bool operator==(const Layout& left, const Layout& right) {
  return left.state_ == right.state_ ||
         (left.state_->geometry == right.state_->geometry &&
          left.state_->names == right.state_->names && left.placements() == right.placements());
}

std::string to_string(const Layout& layout) {
  return detail::text(detail::bracketed(layout.shape()), " as ",
                      detail::state_of(layout).describe_placements());
}

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  return out << to_string(layout);
}

}  // namespace funcol
