#include "funcol/mesh/layout.h"

#include <absl/strings/str_join.h>

#include <climits>
#include <ostream>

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
    state.placements.push_back(with_dim(placement, dim));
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
    if (state.placements[next] == Shard(strided.dim())) later *= state.geometry.mesh[next];
  }
  if (strided.split_factor() == later) return absl::OkStatus();
  return invalid("the split factor of ", strided, " must be ", later,
                 ", the number of parts into which the later mesh dims shard dim ", strided.dim());
}

absl::Status find_cuts(LayoutState& state) {
  state.cuts.resize(state.geometry.shape.size());
  for (const auto kind : {Placement::Kind::kShard, Placement::Kind::kStridedShard}) {
    for (int mesh_dim = 0; mesh_dim < std::ssize(state.placements); ++mesh_dim) {
      const Placement& placement = state.placements[mesh_dim];
      if (placement.kind() != kind) continue;
      if (kind == Placement::Kind::kStridedShard) {
        FUNCOL_RETURN_IF_ERROR(check_split_factor(state, mesh_dim));
      }
      if (state.geometry.mesh[mesh_dim] > 1) state.cuts[placement.dim()].push_back(mesh_dim);
    }
  }
  return absl::OkStatus();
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
  }
  return hash.value();
}

Placement with_dim(const Placement& shard, int dim) {
  if (shard.kind() == Placement::Kind::kShard) return Shard(dim);
  return StridedShard(dim, shard.split_factor());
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
  ShardExtent extent;
  for (const detail::Interval& kept : state_->geometry.box_at(state_->cuts, coordinate)) {
    extent.offset.push_back(kept.begin);
    extent.shape.push_back(kept.length());
  }
  return extent;
}

absl::StatusOr<Layout> Layout::with_placements(Placements placements) const {
  return create(mesh_dims(), placements, shape());
}

bool operator==(const Layout& left, const Layout& right) {
  return left.state_->geometry == right.state_->geometry &&
         left.state_->names == right.state_->names && left.placements() == right.placements();
}

std::string to_string(const Layout& layout) {
  return detail::text(detail::bracketed(layout.shape()), " as ",
                      detail::state_of(layout).describe_placements());
}

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  return out << to_string(layout);
}

}  // namespace funcol
