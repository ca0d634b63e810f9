#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "funcol/process_group/process_group.h"
#include "funcol/process_group/source_location.h"

namespace funcol {
namespace detail {
struct MeshAccess;
}  // namespace detail

// As one size of a mesh, stands for whatever the others leave.
inline constexpr int kInferSize = -1;

// A mesh copies the name.
struct MeshDim {
  std::string_view name;
  int size = kInferSize;
};

struct MeshOptions {
  // For the mesh's groups; the parent's if unset.
  std::optional<absl::Duration> timeout = {};
  // Ranks of the parent group in row-major order, kept as given; all of them, ascending, if empty.
  // They may leave ranks out.
  std::vector<int> ranks = {};
};

// Ranks laid out on named dims, with a process group for each dim. It is an immutable value, and
// any thread may use it. Only `create` communicates. Bad arguments give kInvalidArgument.
class DeviceMesh {
 public:
  // Every rank of `parent` calls with the same arguments, and blocks until all have. Ranks that
  // differ get kFailedPrecondition. Names must be distinct and not empty.
  static absl::StatusOr<DeviceMesh> create(const ProcessGroup& parent,
                                           absl::Span<const MeshDim> dims,
                                           const MeshOptions& options = {},
                                           SourceLocation where = SourceLocation::current());

  // There is no move, so that no mesh is ever empty.
  DeviceMesh(const DeviceMesh&) = default;
  DeviceMesh& operator=(const DeviceMesh&) = default;
  ~DeviceMesh() = default;

  // The number of dims.
  int ndim() const;
  // The number of ranks.
  int size() const;
  // Each dim's size and name. Spans are good as long as this mesh is.
  absl::Span<const int> shape() const;
  absl::Span<const std::string_view> names() const;
  // Ranks of the parent group, row-major.
  absl::Span<const int> ranks() const;
  // The index and the size of the dim with that name.
  absl::StatusOr<int> dim_index(std::string_view name) const;
  absl::StatusOr<int> size(std::string_view name) const;

  // False on a rank that MeshOptions::ranks left out. There, whatever needs this rank's position
  // (coordinate, group, slice) gives kFailedPrecondition.
  bool contains_this_rank() const;
  // This rank's index along each dim, and along the named dim.
  absl::StatusOr<std::vector<int>> coordinate() const;
  absl::StatusOr<int> coordinate(std::string_view name) const;
  // From a rank of the parent group to its coordinate in the mesh, and back.
  absl::StatusOr<std::vector<int>> coordinate_of(int rank) const;
  absl::StatusOr<int> rank_at(absl::Span<const int> coordinate) const;

  // The ranks that differ from this rank only along a dim, in the order of their coordinates. A
  // negative index counts from the end.
  absl::StatusOr<ProcessGroup> group(std::string_view name) const;
  absl::StatusOr<ProcessGroup> group(int index) const;
  // The ranks that differ from this rank only along several dims, row-major in the order given.
  absl::StatusOr<ProcessGroup> group(absl::Span<const std::string_view> names) const;
  absl::StatusOr<ProcessGroup> group(std::initializer_list<std::string_view> names) const;

  // Keeps the named dims, in the order given, and fixes the others at this rank's coordinate.
  absl::StatusOr<DeviceMesh> slice(absl::Span<const std::string_view> names) const;
  // Merges all dims into one, row-major.
  absl::StatusOr<DeviceMesh> flatten(std::string_view name) const;
  // Merges adjacent dims, named in mesh order, into one that replaces them.
  absl::StatusOr<DeviceMesh> flatten(absl::Span<const std::string_view> names,
                                     std::string_view name) const;
  // Splits one dim in place, row-major.
  absl::StatusOr<DeviceMesh> unflatten(std::string_view name, absl::Span<const MeshDim> dims) const;

  // As ProcessGroup::abort, on every rank, for all groups of the mesh that `create` made and of its
  // views. The parent group stays usable. A rank that the mesh leaves out aborts nothing.
  void abort(std::string_view reason = {}) const;

  // Equal meshes have the same names and shape, and the same world rank at each coordinate.
  friend bool operator==(const DeviceMesh& left, const DeviceMesh& right);

 private:
  friend std::string to_string(const DeviceMesh& mesh);
  friend struct detail::MeshAccess;
  struct State;
  explicit DeviceMesh(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

// Such as "DeviceMesh(dp=2, tp=2, ranks=[[0, 1], [2, 3]])".
std::string to_string(const DeviceMesh& mesh);
std::ostream& operator<<(std::ostream& out, const DeviceMesh& mesh);

}  // namespace funcol
