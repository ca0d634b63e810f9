#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "funcol/mesh/device_mesh.h"
#include "funcol/mesh/placement.h"
#include "funcol/tensor.h"

namespace funcol {
namespace detail {
struct LayoutState;
struct LayoutAccess;
}  // namespace detail

// The part of a global tensor that one rank holds.
struct ShardExtent {
  friend bool operator==(const ShardExtent&, const ShardExtent&) = default;

  // The global index of the piece's first element, and the piece's shape.
  std::vector<int64_t> offset;
  std::vector<int64_t> shape;
  // Empty if the piece is one block of the global tensor. Otherwise, as under a SectionShard, the
  // blocks that it joins, in row-major order.
  std::vector<ShardExtent> parts = {};
};

// A global shape and its placements on a mesh's dims. It is an immutable value that any thread may
// use, and pure arithmetic, so it can describe a mesh that does not exist. Bad arguments give
// kInvalidArgument.
class Layout {
 public:
  // Refuses a wrong number of placements, a dim out of range, Partials with different ops, and a
  // shard whose split factor, sections or sizes do not fit.
  static absl::StatusOr<Layout> create(const DeviceMesh& mesh, Placements placements, Dims shape);
  static absl::StatusOr<Layout> create(absl::Span<const MeshDim> mesh_dims, Placements placements,
                                       Dims shape);

  // There is no move, so that no layout is ever empty.
  Layout(const Layout&) = default;
  Layout& operator=(const Layout&) = default;
  ~Layout() = default;

  // Spans are good as long as this layout is.
  absl::Span<const MeshDim> mesh_dims() const;
  // With every negative dim counted from the start.
  Placements placements() const;
  // The global shape.
  Dims shape() const;

  // What the rank at `coordinate` of the mesh holds.
  absl::StatusOr<ShardExtent> shard(absl::Span<const int> coordinate) const;
  // The same shape on the same mesh, placed otherwise.
  absl::StatusOr<Layout> with_placements(Placements placements) const;

  // Whether the mesh dims, placements and shapes are equal.
  friend bool operator==(const Layout& left, const Layout& right);

 private:
  friend struct detail::LayoutAccess;
  explicit Layout(std::shared_ptr<const detail::LayoutState> state);

  std::shared_ptr<const detail::LayoutState> state_;
};

// Such as "[8, 4] as {dp=2: S(0), tp=2: R}".
std::string to_string(const Layout& layout);
std::ostream& operator<<(std::ostream& out, const Layout& layout);

}  // namespace funcol
