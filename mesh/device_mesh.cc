#include "funcol/mesh/device_mesh.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstdint>
#include <ostream>
#include <utility>

#include "access.h"
#include "base/checks.h"
#include "base/lists.h"
#include "base/status.h"
#include "cuts.h"
#include "ops/group_cache.h"
#include "transport/transfer.h"

namespace funcol {
namespace detail {

// Distinct ranks, laid out row-major on named dims.
struct RankGrid {
  std::vector<MeshDim> dims() const {
    std::vector<MeshDim> all(names.size());
    for (size_t dim = 0; dim < all.size(); ++dim) all[dim] = {names[dim], shape.mesh[dim]};
    return all;
  }

  std::optional<std::vector<int>> coordinate_of(int rank) const {
    const auto found = std::ranges::find(ranks, rank);
    if (found == ranks.end()) return std::nullopt;
    const Coordinate coordinate = shape.coordinate_of(static_cast<int>(found - ranks.begin()));
    return std::vector(coordinate.begin(), coordinate.end());
  }

  // Keeps the dims `kept`, in that order, and fixes the others at `coordinate`.
  RankGrid slice(absl::Span<const int> kept, absl::Span<const int> coordinate) const {
    RankGrid part;
    for (const int dim : kept) {
      part.names.push_back(names[dim]);
      part.shape.mesh.push_back(shape.mesh[dim]);
    }
    Coordinate place(coordinate.begin(), coordinate.end());
    for (int index = 0; index < shape.ranks_along(kept); ++index) {
      shape.move_to(index, kept, place);
      part.ranks.push_back(ranks[shape.place_of(place)]);
    }
    return part;
  }

  std::vector<std::string> names;
  MeshShape shape;
  std::vector<int> ranks;
};

namespace {

// Such as "dp=2, tp=2".
std::string describe_dims(absl::Span<const MeshDim> dims) {
  return absl::StrJoin(dims, ", ", [](std::string* out, const MeshDim& dim) {
    out->append(text(dim.name, "=", dim.size));
  });
}

std::string nested_list(absl::Span<const int> ranks, absl::Span<const int> shape) {
  if (shape.size() == 1) return bracketed(ranks);
  const size_t row_length = ranks.size() / shape.front();
  std::vector<std::string> rows;
  for (size_t start = 0; start < ranks.size(); start += row_length) {
    rows.push_back(nested_list(ranks.subspan(start, row_length), shape.subspan(1)));
  }
  return bracketed(rows);
}

// Such as "dp=2, tp=2, ranks=[[0, 1], [2, 3]]".
std::string describe_grid(const RankGrid& grid) {
  return text(describe_dims(grid.dims()), ", ranks=", nested_list(grid.ranks, grid.shape.mesh));
}

// `dims` with any inferred size filled in, so that they hold exactly `rank_count` ranks.
absl::StatusOr<std::vector<MeshDim>> fit_sizes(absl::Span<const MeshDim> dims, int rank_count) {
  if (dims.empty()) return invalid("at least one dim is needed");
  std::vector<MeshDim> fitted(dims.begin(), dims.end());
  MeshDim* inferred = nullptr;
  int64_t product = 1;
  for (MeshDim& dim : fitted) {
    if (dim.size == kInferSize) {
      if (inferred != nullptr)
        return invalid("only one size can be inferred: ", describe_dims(dims));
      inferred = &dim;
    } else if (dim.size < 1) {
      return invalid("dim \"", dim.name, "\" has size ", dim.size, ", which is not positive");
    } else {
      // Saturates, so that the product cannot overflow back into range.
      product = std::min(product * dim.size, int64_t{rank_count} + 1);
    }
  }
  if (inferred != nullptr ? rank_count % product != 0 : rank_count != product) {
    return invalid("dims (", describe_dims(dims), ") do not fit ", rank_count, " ranks");
  }
  if (inferred != nullptr) inferred->size = static_cast<int>(rank_count / product);
  return fitted;
}

absl::StatusOr<RankGrid> make_grid(absl::Span<const MeshDim> dims, const std::vector<int>& ranks) {
  FUNCOL_ASSIGN_OR_RETURN(const auto fitted, fit_sizes(dims, static_cast<int>(ranks.size())));
  RankGrid grid;
  for (const MeshDim& dim : fitted) {
    if (dim.name.empty()) return invalid("a dim's name cannot be empty");
    if (std::ranges::count(grid.names, dim.name) > 0) {
      return invalid("two dims are named \"", dim.name, "\"");
    }
    grid.names.emplace_back(dim.name);
    grid.shape.mesh.push_back(dim.size);
  }
  grid.ranks = ranks;
  return grid;
}

// The grid that the arguments of DeviceMesh::create ask for.
absl::StatusOr<RankGrid> requested_grid(absl::Span<const MeshDim> dims, const MeshOptions& options,
                                        int parent_size) {
  FUNCOL_RETURN_IF_ERROR(check_timeout(options.timeout));
  std::vector<bool> seen(parent_size);
  for (const int rank : options.ranks) {
    if (rank < 0 || rank >= parent_size) {
      return invalid("rank ", rank, " is not in the parent group of ", parent_size, " ranks");
    }
    if (seen[rank]) return invalid("rank ", rank, " is listed twice");
    seen[rank] = true;
  }
  return make_grid(dims, options.ranks.empty() ? all_ranks(parent_size) : options.ranks);
}

// `grid` with `parts` in the place of its dims [first, first + count).
absl::StatusOr<RankGrid> replace_dims(const RankGrid& grid, int first, size_t count,
                                      absl::Span<const MeshDim> parts) {
  std::vector<MeshDim> dims = grid.dims();
  const auto gap = dims.erase(dims.begin() + first, dims.begin() + first + count);
  dims.insert(gap, parts.begin(), parts.end());
  return make_grid(dims, grid.ranks);
}

absl::StatusOr<MeshDims> dim_indices(const DeviceMesh& mesh,
                                     absl::Span<const std::string_view> names) {
  if (names.empty()) return invalid("at least one dim is needed");
  MeshDims indices;
  for (const std::string_view name : names) {
    FUNCOL_ASSIGN_OR_RETURN(const int index, mesh.dim_index(name));
    if (lists(indices, index)) return invalid("dim \"", name, "\" is given twice");
    indices.push_back(index);
  }
  return indices;
}

}  // namespace
}  // namespace detail

using detail::describe_dims;
using detail::describe_grid;
using detail::GroupCache;
using detail::invalid;
using detail::MeshDims;
using detail::RankGrid;
using detail::text;

struct DeviceMesh::State {
  static absl::StatusOr<DeviceMesh> make_mesh(absl::StatusOr<RankGrid> grid,
                                              std::shared_ptr<GroupCache> cache) {
    if (!grid.ok()) return grid.status();
    auto state = std::make_shared<State>(*std::move(grid), std::move(cache));
    for (int dim = 0; state->coordinate && dim < std::ssize(state->names); ++dim) {
      FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, state->find_group({dim}));
      state->dim_groups.push_back(group);
    }
    return DeviceMesh(std::move(state));
  }

  State(RankGrid layout, std::shared_ptr<GroupCache> groups)
      : grid(std::move(layout)),
        cache(std::move(groups)),
        names(grid.names.begin(), grid.names.end()),
        coordinate(grid.coordinate_of(cache->parent().rank())),
        call_count(cache->call_count(grid.ranks)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  absl::Status left_out() const {
    return absl::FailedPreconditionError(
        text("rank ", cache->parent().rank(), " is not in the mesh (", describe_grid(grid), ")"));
  }

  // For a rank that is in the mesh.
  absl::StatusOr<ProcessGroup> find_group(absl::Span<const int> dims) const {
    const RankGrid members = grid.slice(dims, *coordinate);
    return cache->group_of(members.ranks, members.names);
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
  absl::StatusOr<RankGrid> grid = detail::requested_grid(dims, options, parent.size());
  const std::string call =
      text("DeviceMesh::create(", grid.ok() ? describe_grid(*grid) : describe_dims(dims), ")");
  using Ranks = absl::StatusOr<absl::Span<const int>>;
  const Ranks ranks = grid.ok() ? Ranks(grid->ranks) : grid.status();
  FUNCOL_ASSIGN_OR_RETURN(const auto cache,
                          GroupCache::create(parent, call, ranks, options.timeout, where));
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, State::make_mesh(std::move(grid), cache));
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    const absl::StatusOr<ProcessGroup> group = mesh.group(dim);
    FUNCOL_RETURN_IF_ERROR(cache->split_for_device(group.ok() ? &*group : nullptr, where));
  }
  return mesh;
}

int DeviceMesh::ndim() const { return static_cast<int>(names().size()); }
int DeviceMesh::size() const { return static_cast<int>(ranks().size()); }
absl::Span<const int> DeviceMesh::shape() const { return state_->grid.shape.mesh; }
absl::Span<const std::string_view> DeviceMesh::names() const { return state_->names; }
absl::Span<const int> DeviceMesh::ranks() const { return state_->grid.ranks; }
bool DeviceMesh::contains_this_rank() const { return state_->coordinate.has_value(); }

absl::StatusOr<int> DeviceMesh::dim_index(std::string_view name) const {
  const std::vector<std::string_view>& all = state_->names;
  const auto found = std::ranges::find(all, name);
  if (found != all.end()) return static_cast<int>(found - all.begin());
  return invalid("the mesh (", describe_dims(state_->grid.dims()), ") has no dim \"", name, "\"");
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
  const RankGrid& grid = state_->grid;
  if (grid.shape.check(coordinate).ok()) return grid.ranks[grid.shape.place_of(coordinate)];
  return invalid(detail::bracketed(coordinate), " is not a coordinate of the mesh (",
                 describe_dims(grid.dims()), ")");
}

absl::StatusOr<ProcessGroup> DeviceMesh::group(std::string_view name) const {
  FUNCOL_ASSIGN_OR_RETURN(const int dim, dim_index(name));
  return group(dim);
}

absl::StatusOr<ProcessGroup> DeviceMesh::group(int index) const {
  if (index < -ndim() || index >= ndim()) [[unlikely]] {
    return invalid("dim ", index, " is out of range for ", *this);
  }
  return detail::MeshAccess::group_along(*this, {index < 0 ? index + ndim() : index});
}

absl::StatusOr<ProcessGroup> DeviceMesh::group(absl::Span<const std::string_view> names) const {
  FUNCOL_ASSIGN_OR_RETURN(const MeshDims dims, detail::dim_indices(*this, names));
  return detail::MeshAccess::group_along(*this, dims);
}

absl::StatusOr<ProcessGroup> DeviceMesh::group(
    std::initializer_list<std::string_view> names) const {
  return group(absl::Span<const std::string_view>(names));
}

absl::StatusOr<DeviceMesh> DeviceMesh::slice(absl::Span<const std::string_view> names) const {
  FUNCOL_ASSIGN_OR_RETURN(const MeshDims dims, detail::dim_indices(*this, names));
  if (!contains_this_rank()) return state_->left_out();
  return State::make_mesh(state_->grid.slice(dims, *state_->coordinate), state_->cache);
}

absl::StatusOr<DeviceMesh> DeviceMesh::flatten(std::string_view name) const {
  return flatten(names(), name);
}

absl::StatusOr<DeviceMesh> DeviceMesh::flatten(absl::Span<const std::string_view> names,
                                               std::string_view name) const {
  const RankGrid& grid = state_->grid;
  FUNCOL_ASSIGN_OR_RETURN(const MeshDims dims, detail::dim_indices(*this, names));
  for (size_t turn = 1; turn < dims.size(); ++turn) {
    if (dims[turn] == dims[turn - 1] + 1) continue;
    return invalid("dims to flatten must be adjacent and in mesh order, but \"", names[turn],
                   "\" is out of place in (", describe_dims(grid.dims()), "); slice first");
  }
  return State::make_mesh(detail::replace_dims(grid, dims[0], dims.size(), {{name, kInferSize}}),
                          state_->cache);
}

absl::StatusOr<DeviceMesh> DeviceMesh::unflatten(std::string_view name,
                                                 absl::Span<const MeshDim> dims) const {
  FUNCOL_ASSIGN_OR_RETURN(const int dim, dim_index(name));
  FUNCOL_ASSIGN_OR_RETURN(const auto fitted, detail::fit_sizes(dims, shape()[dim]));
  return State::make_mesh(detail::replace_dims(state_->grid, dim, 1, fitted), state_->cache);
}

void DeviceMesh::abort(std::string_view reason) const { state_->cache->abort("the mesh", reason); }

absl::StatusOr<ProcessGroup> detail::MeshAccess::group_along(const DeviceMesh& mesh,
                                                             absl::Span<const int> dims) {
  const DeviceMesh::State& state = *mesh.state_;
  if (dims.empty()) return state.cache->group_of({state.cache->parent().rank()}, {});
  if (!state.coordinate) return state.left_out();
  if (dims.size() == 1) return state.dim_groups[dims[0]];
  return state.find_group(dims);
}

GroupCache& detail::MeshAccess::cache(const DeviceMesh& mesh) { return *mesh.state_->cache; }

const std::optional<std::vector<int>>& detail::MeshAccess::coordinate(const DeviceMesh& mesh) {
  return mesh.state_->coordinate;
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
  return text("DeviceMesh(", describe_grid(mesh.state_->grid), ")");
}

std::ostream& operator<<(std::ostream& out, const DeviceMesh& mesh) {
  return out << to_string(mesh);
}

}  // namespace funcol
