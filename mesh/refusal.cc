#include "refusal.h"

#include <memory>
#include <string>
#include <vector>

#include "cuts.h"
#include "mesh_access.h"
#include "runtime/launch.h"

namespace funcol::detail {
namespace {

// A call that was refused before it had a plan.
class Unplanned final : public Operation {
 public:
  using Operation::Operation;

  absl::Status begin(Transfer& /*transfer*/) override { return absl::InternalError("no plan"); }
  std::string arguments() const override { return "..."; }
};

}  // namespace

absl::Status refuse_throughout(const DeviceMesh& mesh, const Call& call,
                               const absl::Status& error) {
  // Beyond this many dims, only each of them and all of them.
  constexpr size_t kMostCombinedDims = 4;
  MeshDims dims;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    if (mesh.shape()[dim] > 1) dims.push_back(dim);
  }
  std::vector<MeshDims> sets(1);
  for (const int dim : dims) {
    const size_t extended = dims.size() <= kMostCombinedDims ? sets.size() : 1;
    for (size_t index = 0; index < extended; ++index) {
      sets.push_back(sets[index]);
      sets.back().push_back(dim);
    }
  }
  if (dims.size() > kMostCombinedDims) sets.push_back(dims);
  for (const MeshDims& set : absl::MakeSpan(sets).subspan(1)) {
    const absl::StatusOr<ProcessGroup> group = MeshAccess::group_along(mesh, set);
    if (group.ok()) static_cast<void>(launch(*group, {std::make_unique<Unplanned>(call), error}));
  }
  return error;
}

}  // namespace funcol::detail
