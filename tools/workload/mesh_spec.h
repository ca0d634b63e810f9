#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "funcol/mesh/device_mesh.h"

namespace funcol::tools {

inline constexpr int kMaxCaseRanks = 256;

// A case's mesh. MeshSpec works out groups without DeviceMesh, so that each checks the other.
struct MeshSpec {
  std::vector<std::string> names = {};
  std::vector<int> shape = {};
  // Row-major.
  std::vector<int> ranks = {};

  // Checks its arguments. Empty `ranks` stands for every rank in ascending order.
  static absl::StatusOr<MeshSpec> make(std::vector<std::string> names, std::vector<int> shape,
                                       std::vector<int> ranks = {});
  // As `make`, for a mesh of some of a case's `world` ranks.
  static absl::StatusOr<MeshSpec> make_within(int world, std::vector<std::string> names,
                                              std::vector<int> shape, std::vector<int> ranks);

  int size() const { return static_cast<int>(ranks.size()); }
  bool contains(int rank) const { return std::ranges::find(ranks, rank) != ranks.end(); }
  std::vector<int> coordinate(int rank) const;
  // The ranks that differ from `rank` only along `dims`, row-major in the order of `dims`.
  std::vector<int> ranks_along(int rank, const std::vector<int>& dims) const;
  // As ranks_along, for dims that are given by name and have yet to be checked.
  absl::StatusOr<std::vector<int>> members(int rank, const std::vector<std::string>& dims) const;

  friend auto operator<=>(const MeshSpec&, const MeshSpec&) = default;
};

// Reads "dp=2,tp=4".
absl::StatusOr<MeshSpec> parse_mesh(std::string_view text);
// The reverse of parse_mesh, without the order of the ranks.
std::string mesh_text(const MeshSpec& mesh);

// The dims refer to `names`, which is as long as `sizes`.
std::vector<MeshDim> mesh_dims(const std::vector<std::string>& names,
                               const std::vector<int>& sizes);

absl::StatusOr<DeviceMesh> create_mesh(const ProcessGroup& world, const MeshSpec& spec,
                                       std::optional<absl::Duration> timeout = {});

// The first index of `value` in `values`, or the size of `values` if there is no such index.
template <class T>
int index_of(const std::vector<T>& values, const T& value) {
  return static_cast<int>(std::find(values.begin(), values.end(), value) - values.begin());
}

}  // namespace funcol::tools
