#include "funcol/mesh/device_mesh.h"

#include <algorithm>
#include <ostream>
#include <utility>

#include "base/checks.h"
#include "base/status.h"
#include "mesh_access.h"
#include "ops/group_cache.h"
#include "rank_grid.h"

namespace funcol {

using detail::GroupCache;
using detail::invalid;
using detail::RankGrid;
using detail::text;

struct DeviceMesh::State {
  static absl::StatusOr<DeviceMesh> make_mesh(absl::StatusOr<RankGrid> grid,
                                              std::shared_ptr<GroupCache> cache) {
    if (!grid.ok()) return grid.status();
    auto state = std::make_shared<State>(*std::move(grid), std::move(cache));
    for (int dim = 0; state->coordinate && dim < state->grid.ndim(); ++dim) {
      FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group,
                              state->group_of(state->grid.slice({dim}, *state->coordinate)));
      state->dim_groups.push_back(group);
    }
    return DeviceMesh(std::move(state));
  }

  State(RankGrid layout, std::shared_ptr<GroupCache> groups)
      : grid(std::move(layout)),
        cache(std::move(groups)),
        names(grid.names().begin(), grid.names().end()),
        coordinate(grid.coordinate_of(cache->parent().rank())),
        call_count(cache->call_count(grid.ranks())) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  absl::Status left_out() const {
    return absl::FailedPreconditionError(
        text("rank ", cache->parent().rank(), " is not in the mesh (", grid.describe(), ")"));
  }

  absl::StatusOr<RankGrid> slice_here(absl::Span<const std::string_view> kept) const {
    FUNCOL_ASSIGN_OR_RETURN(const std::vector<int> dims, grid.dim_indices(kept));
    if (!coordinate) return left_out();
    return grid.slice(dims, *coordinate);
  }

  absl::StatusOr<ProcessGroup> group_of(const RankGrid& members) const {
    return cache->group_of(members.ranks(), members.names());
  }
  int world_rank(int rank) const { return cache->parent().world_ranks()[rank]; }

  const RankGrid grid;
  const std::shared_ptr<GroupCache> cache;
  // Views of the grid's names.
  const std::vector<std::string_view> names;
  // Empty on a rank that the mesh leaves out.
  const std::optional<std::vector<int>> coordinate;
  std::atomic<uint64_t>& call_count;
  // Found in advance, so that a collective's look-up takes no lock.
  std::vector<ProcessGroup> dim_groups;
};

DeviceMesh::DeviceMesh(std::shared_ptr<const State> state) : state_(std::move(state)) {}

absl::StatusOr<DeviceMesh> DeviceMesh::create(const ProcessGroup& parent,
                                              absl::Span<const MeshDim> dims,
                                              const MeshOptions& options, SourceLocation where) {
  absl::StatusOr<RankGrid> grid = RankGrid::make(dims, options.ranks, parent.size());
  if (const absl::Status timeout = detail::check_timeout(options.timeout); !timeout.ok()) {
    grid = timeout;
  }
  const std::string call =
      text("DeviceMesh::create(", grid.ok() ? grid->describe() : detail::describe(dims), ")");
  using Ranks = absl::StatusOr<absl::Span<const int>>;
  const Ranks ranks = grid.ok() ? Ranks(grid->ranks()) : grid.status();
  FUNCOL_ASSIGN_OR_RETURN(const auto cache,
                          GroupCache::create(parent, call, ranks, options.timeout, where));
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, State::make_mesh(std::move(grid), cache));
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    const absl::StatusOr<ProcessGroup> group = mesh.group(dim);
    FUNCOL_RETURN_IF_ERROR(cache->split_for_device(group.ok() ? &*group : nullptr, where));
  }
  return mesh;
}

int DeviceMesh::ndim() const { return state_->grid.ndim(); }
int DeviceMesh::size() const { return static_cast<int>(ranks().size()); }
absl::Span<const int> DeviceMesh::shape() const { return state_->grid.shape(); }
absl::Span<const std::string_view> DeviceMesh::names() const { return state_->names; }
absl::Span<const int> DeviceMesh::ranks() const { return state_->grid.ranks(); }
bool DeviceMesh::contains_this_rank() const { return state_->coordinate.has_value(); }

absl::StatusOr<int> DeviceMesh::dim_index(std::string_view name) const {
  return state_->grid.dim_index(name);
}

absl::StatusOr<int> DeviceMesh::size(std::string_view name) const {
  FUNCOL_ASSIGN_OR_RETURN(const int dim, dim_index(name));
  return shape()[dim];
}

absl::StatusOr<std::vector<int>> DeviceMesh::coordinate() const {
  if (!contains_this_rank()) return state_->left_out();
  return *state_->coordinate;
}

absl::StatusOr<int> DeviceMesh::coordinate(std::string_view name) const {
  FUNCOL_ASSIGN_OR_RETURN(const int dim, dim_index(name));
  if (!contains_this_rank()) return state_->left_out();
  return (*state_->coordinate)[dim];
}

absl::StatusOr<std::vector<int>> DeviceMesh::coordinate_of(int rank) const {
  std::optional<std::vector<int>> place = state_->grid.coordinate_of(rank);
  if (!place) return invalid("rank ", rank, " is not in ", *this);
  return *std::move(place);
}

absl::StatusOr<int> DeviceMesh::rank_at(absl::Span<const int> coordinate) const {
  return state_->grid.rank_at(coordinate);
}

absl::StatusOr<ProcessGroup> DeviceMesh::group(std::string_view name) const {
  FUNCOL_ASSIGN_OR_RETURN(const int dim, dim_index(name));
  return group(dim);
}

absl::StatusOr<ProcessGroup> DeviceMesh::group(int index) const {
  if (index < -ndim() || index >= ndim()) [[unlikely]] {
    return invalid("dim ", index, " is out of range for ", *this);
  }
  if (!contains_this_rank()) [[unlikely]] {
    return state_->left_out();
  }
  return state_->dim_groups[index < 0 ? index + ndim() : index];
}

absl::StatusOr<ProcessGroup> DeviceMesh::group(absl::Span<const std::string_view> names) const {
  FUNCOL_ASSIGN_OR_RETURN(const RankGrid members, state_->slice_here(names));
  return state_->group_of(members);
}

absl::StatusOr<ProcessGroup> DeviceMesh::group(
    std::initializer_list<std::string_view> names) const {
  return group(absl::Span<const std::string_view>(names));
}

absl::StatusOr<DeviceMesh> DeviceMesh::slice(absl::Span<const std::string_view> names) const {
  return State::make_mesh(state_->slice_here(names), state_->cache);
}

absl::StatusOr<DeviceMesh> DeviceMesh::flatten(std::string_view name) const {
  return flatten(names(), name);
}

absl::StatusOr<DeviceMesh> DeviceMesh::flatten(absl::Span<const std::string_view> names,
                                               std::string_view name) const {
  return State::make_mesh(state_->grid.flatten(names, name), state_->cache);
}

absl::StatusOr<DeviceMesh> DeviceMesh::unflatten(std::string_view name,
                                                 absl::Span<const MeshDim> dims) const {
  return State::make_mesh(state_->grid.unflatten(name, dims), state_->cache);
}

void DeviceMesh::abort(std::string_view reason) const { state_->cache->abort("the mesh", reason); }

absl::StatusOr<ProcessGroup> detail::MeshAccess::group_along(const DeviceMesh& mesh,
                                                             absl::Span<const int> dims) {
  const DeviceMesh::State& state = *mesh.state_;
  if (!state.coordinate) return state.left_out();
  if (dims.size() == 1) return state.dim_groups[dims[0]];
  return state.group_of(state.grid.slice(dims, *state.coordinate));
}

const ProcessGroup& detail::MeshAccess::parent(const DeviceMesh& mesh) {
  return mesh.state_->cache->parent();
}

std::atomic<uint64_t>& detail::MeshAccess::call_count(const DeviceMesh& mesh) {
  return mesh.state_->call_count;
}

bool operator==(const DeviceMesh& left, const DeviceMesh& right) {
  const auto same_rank = [&](int in_left, int in_right) {
    return left.state_->world_rank(in_left) == right.state_->world_rank(in_right);
  };
  return left.names() == right.names() && left.shape() == right.shape() &&
         std::ranges::equal(left.ranks(), right.ranks(), same_rank);
}

std::string to_string(const DeviceMesh& mesh) {
  return text("DeviceMesh(", mesh.state_->grid.describe(), ")");
}

std::ostream& operator<<(std::ostream& out, const DeviceMesh& mesh) {
  return out << to_string(mesh);
}

}  // namespace funcol
