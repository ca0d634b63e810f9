#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cuts.h"
#include "funcol/mesh/device_mesh.h"

namespace funcol::detail {

// The arithmetic of a mesh: distinct ranks laid out row-major on one or more named dims.
class RankGrid {
 public:
  // `ranks` lie in [0, parent_size); an empty list stands for that whole range, ascending.
  static absl::StatusOr<RankGrid> make(absl::Span<const MeshDim> dims, absl::Span<const int> ranks,
                                       int parent_size);

  int ndim() const { return static_cast<int>(names_.size()); }
  const std::vector<std::string>& names() const { return names_; }
  const std::vector<int>& shape() const { return shape_.mesh; }
  const std::vector<int>& ranks() const { return ranks_; }

  absl::StatusOr<int> dim_index(std::string_view name) const;
  // Refuses an empty list, and a dim that is named twice.
  absl::StatusOr<std::vector<int>> dim_indices(absl::Span<const std::string_view> names) const;
  std::optional<std::vector<int>> coordinate_of(int rank) const;
  absl::StatusOr<int> rank_at(absl::Span<const int> coordinate) const;

  // Keeps `dims`, in that order, and fixes the others at `coordinate`.
  RankGrid slice(absl::Span<const int> dims, absl::Span<const int> coordinate) const;
  absl::StatusOr<RankGrid> flatten(absl::Span<const std::string_view> names,
                                   std::string_view name) const;
  absl::StatusOr<RankGrid> unflatten(std::string_view name, absl::Span<const MeshDim> parts) const;

  // Such as "dp=2, tp=2, ranks=[[0, 1], [2, 3]]".
  std::string describe() const;

 private:
  RankGrid() = default;

  // The grid of `ranks` on `dims`, whose sizes are known to fit.
  static absl::StatusOr<RankGrid> assemble(absl::Span<const MeshDim> dims, std::vector<int> ranks);
  // This grid with `parts` in the place of dims [first, first + count).
  absl::StatusOr<RankGrid> replace_dims(int first, int count,
                                        absl::Span<const MeshDim> parts) const;
  std::vector<MeshDim> dims() const;

  std::vector<std::string> names_;
  MeshShape shape_;
  std::vector<int> ranks_;
};

// Such as "dp=2, tp=2".
std::string describe(absl::Span<const MeshDim> dims);

}  // namespace funcol::detail
