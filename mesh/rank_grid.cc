#include "rank_grid.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

#include "base/status.h"

namespace funcol::detail {
namespace {

absl::Status check_ranks(absl::Span<const int> ranks, int parent_size) {
  std::vector<bool> seen(parent_size);
  for (const int rank : ranks) {
    if (rank < 0 || rank >= parent_size) {
      return invalid("rank ", rank, " is not in the parent group of ", parent_size, " ranks");
    }
    if (seen[rank]) return invalid("rank ", rank, " is listed twice");
    seen[rank] = true;
  }
  return absl::OkStatus();
}

// `dims` with any inferred size filled in, so that they hold exactly `rank_count` ranks.
absl::StatusOr<std::vector<MeshDim>> fit_sizes(absl::Span<const MeshDim> dims, int rank_count) {
  if (dims.empty()) return invalid("at least one dim is needed");
  std::vector<MeshDim> fitted(dims.begin(), dims.end());
  MeshDim* inferred = nullptr;
  int64_t product = 1;
  for (MeshDim& dim : fitted) {
    if (dim.size == kInferSize) {
      if (inferred != nullptr) return invalid("only one size can be inferred: ", describe(dims));
      inferred = &dim;
    } else if (dim.size < 1) {
      return invalid("dim \"", dim.name, "\" has size ", dim.size, ", which is not positive");
    } else {
      // Saturates, so that the product cannot overflow back into range.
      product = std::min(product * dim.size, int64_t{rank_count} + 1);
    }
  }
  if (inferred != nullptr ? rank_count % product != 0 : rank_count != product) {
    return invalid("dims (", describe(dims), ") do not fit ", rank_count, " ranks");
  }
  if (inferred != nullptr) inferred->size = static_cast<int>(rank_count / product);
  return fitted;
}

std::string nested_list(absl::Span<const int> ranks, absl::Span<const int> shape) {
  if (shape.size() == 1) return text("[", absl::StrJoin(ranks, ", "), "]");
  const size_t row_length = ranks.size() / shape.front();
  std::vector<std::string> rows;
  for (size_t start = 0; start < ranks.size(); start += row_length) {
    rows.push_back(nested_list(ranks.subspan(start, row_length), shape.subspan(1)));
  }
  return text("[", absl::StrJoin(rows, ", "), "]");
}

}  // namespace

absl::StatusOr<RankGrid> RankGrid::make(absl::Span<const MeshDim> dims, absl::Span<const int> ranks,
                                        int parent_size) {
  FUNCOL_RETURN_IF_ERROR(check_ranks(ranks, parent_size));
  std::vector<int> members(ranks.begin(), ranks.end());
  if (members.empty()) {
    members.resize(parent_size);
    std::iota(members.begin(), members.end(), 0);
  }
  FUNCOL_ASSIGN_OR_RETURN(const auto fitted, fit_sizes(dims, static_cast<int>(members.size())));
  return assemble(fitted, std::move(members));
}

absl::StatusOr<RankGrid> RankGrid::assemble(absl::Span<const MeshDim> dims,
                                            std::vector<int> ranks) {
  RankGrid grid;
  for (const MeshDim& dim : dims) {
    if (dim.name.empty()) return invalid("a dim's name cannot be empty");
    if (std::ranges::count(grid.names_, dim.name) > 0) {
      return invalid("two dims are named \"", dim.name, "\"");
    }
    grid.names_.emplace_back(dim.name);
    grid.shape_.mesh.push_back(dim.size);
  }
  grid.ranks_ = std::move(ranks);
  return grid;
}

absl::StatusOr<int> RankGrid::dim_index(std::string_view name) const {
  const auto found = std::ranges::find(names_, name);
  if (found == names_.end()) [[unlikely]] {
    return invalid("the mesh (", detail::describe(dims()), ") has no dim \"", name, "\"");
  }
  return static_cast<int>(found - names_.begin());
}

absl::StatusOr<std::vector<int>> RankGrid::dim_indices(
    absl::Span<const std::string_view> names) const {
  if (names.empty()) return invalid("at least one dim is needed");
  std::vector<int> indices;
  for (const std::string_view name : names) {
    FUNCOL_ASSIGN_OR_RETURN(const int index, dim_index(name));
    if (std::ranges::count(indices, index) > 0) return invalid("dim \"", name, "\" is given twice");
    indices.push_back(index);
  }
  return indices;
}

std::optional<std::vector<int>> RankGrid::coordinate_of(int rank) const {
  const auto found = std::ranges::find(ranks_, rank);
  if (found == ranks_.end()) return std::nullopt;
  const Coordinate coordinate = shape_.coordinate_of(static_cast<int>(found - ranks_.begin()));
  return std::vector(coordinate.begin(), coordinate.end());
}

absl::StatusOr<int> RankGrid::rank_at(absl::Span<const int> coordinate) const {
  if (!shape_.check(coordinate).ok()) {
    return invalid("[", absl::StrJoin(coordinate, ", "), "] is not a coordinate of the mesh (",
                   detail::describe(dims()), ")");
  }
  return ranks_[shape_.place_of(coordinate)];
}

RankGrid RankGrid::slice(absl::Span<const int> dims, absl::Span<const int> coordinate) const {
  RankGrid part;
  for (const int dim : dims) {
    part.names_.push_back(names_[dim]);
    part.shape_.mesh.push_back(shape()[dim]);
  }
  Coordinate place(coordinate.begin(), coordinate.end());
  for (int index = 0; index < shape_.ranks_along(dims); ++index) {
    shape_.move_to(index, dims, place);
    part.ranks_.push_back(ranks_[shape_.place_of(place)]);
  }
  return part;
}

absl::StatusOr<RankGrid> RankGrid::flatten(absl::Span<const std::string_view> names,
                                           std::string_view name) const {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int> indices, dim_indices(names));
  MeshDim merged{name, 1};
  int next = indices.front();
  for (const int index : indices) {
    if (index != next++) {
      return invalid("dims to flatten must be adjacent and in mesh order, but \"", names_[index],
                     "\" is out of place in (", detail::describe(dims()), "); slice first");
    }
    merged.size *= shape()[index];
  }
  return replace_dims(indices.front(), static_cast<int>(indices.size()), {merged});
}

absl::StatusOr<RankGrid> RankGrid::unflatten(std::string_view name,
                                             absl::Span<const MeshDim> parts) const {
  FUNCOL_ASSIGN_OR_RETURN(const int index, dim_index(name));
  FUNCOL_ASSIGN_OR_RETURN(const auto fitted, fit_sizes(parts, shape()[index]));
  return replace_dims(index, 1, fitted);
}

absl::StatusOr<RankGrid> RankGrid::replace_dims(int first, int count,
                                                absl::Span<const MeshDim> parts) const {
  std::vector<MeshDim> all = dims();
  const auto gap = all.erase(all.begin() + first, all.begin() + first + count);
  all.insert(gap, parts.begin(), parts.end());
  return assemble(all, ranks_);
}

std::vector<MeshDim> RankGrid::dims() const {
  std::vector<MeshDim> all(ndim());
  for (int dim = 0; dim < ndim(); ++dim) all[dim] = {names_[dim], shape()[dim]};
  return all;
}

std::string RankGrid::describe() const {
  return text(detail::describe(dims()), ", ranks=", nested_list(ranks_, shape()));
}

std::string describe(absl::Span<const MeshDim> dims) {
  return absl::StrJoin(dims, ", ", [](std::string* out, const MeshDim& dim) {
    out->append(text(dim.name, "=", dim.size));
  });
}

}  // namespace funcol::detail
