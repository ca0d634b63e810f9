#include "mesh_call.h"

#include <atomic>
#include <utility>
#include <vector>

#include "access.h"
#include "base/status.h"
#include "cuts.h"
#include "ops/composite.h"

namespace funcol::detail {
namespace {

// Every non-empty set of the mesh dims whose size is above 1.
std::vector<MeshDims> dim_sets(const DeviceMesh& mesh) {
  std::vector<MeshDims> sets(1);
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    const size_t extended = mesh.shape()[dim] > 1 ? sets.size() : 0;
    for (size_t index = 0; index < extended; ++index) {
      sets.push_back(sets[index]);
      sets.back().push_back(dim);
    }
  }
  sets.erase(sets.begin());
  return sets;
}

}  // namespace

// Only the name, the place and the timeout apply to checks and refusals, which run on the host.
MeshCall::MeshCall(const Call& call) : call_(call.name, BufferOptions{call.timeout}, call.where) {}

MeshCall::~MeshCall() = default;

void MeshCall::enter(const DeviceMesh& mesh) {
  std::atomic<uint64_t>& count = MeshAccess::call_count(mesh);
  for (const Entry& entry : entries_) {
    if (&MeshAccess::call_count(entry.mesh) == &count) return;
  }
  // A continuation runs at another point on each rank, so its calls have no place in the order.
  // Relaxed: the count orders no memory.
  const uint64_t number = in_continuation() ? 0 : count.fetch_add(1, std::memory_order_relaxed) + 1;
  entries_.push_back({mesh, number});
}

void MeshCall::enter(const DTensorOperand& operand) {
  const absl::StatusOr<DTensor>& tensor = DTensorAccess::described(operand);
  if (tensor.ok()) enter(tensor->mesh());
}

absl::Status MeshCall::enter(const DTensorOperandList& list) {
  const void* latest = nullptr;
  for (size_t index = 0; index < DTensorAccess::size(list); ++index) {
    const DTensor* tensor = DTensorAccess::described(list, index);
    if (tensor == nullptr || MeshAccess::identity(tensor->mesh()) == latest) continue;
    latest = MeshAccess::identity(tensor->mesh());
    enter(tensor->mesh());
  }
  return DTensorAccess::first_error(list);
}

void MeshCall::compare(std::string arguments) {
  const DeviceMesh& mesh = entries_.front().mesh;
  if (mesh.size() == 1 || !mesh.contains_this_rank()) return;
  const absl::StatusOr<ProcessGroup> group = mesh.group(mesh.names());
  comparison_ = group.ok() ? compare_arguments(*group, call_, std::move(arguments))
                           : finished_work(group.status());
}

absl::Status MeshCall::await_agreement() const {
  return comparison_ ? comparison_->wait() : absl::OkStatus();
}

absl::Status MeshCall::refuse(const absl::Status& error) const {
  constexpr CallName kMeshRefusal("refusal on a mesh");
  for (const auto& [mesh, number] : entries_) {
    // Calls that move no data leave no mark in a group. Without the number, two ranks that refused
    // different calls would match, and then each skip another collective.
    const uint64_t fingerprint = Hash(kMeshRefusal.hash).add_all(mesh.ranks()).add(number).value();
    const std::string arguments = text("call ", number, " on its mesh");
    for (const MeshDims& dims : dim_sets(mesh)) {
      const absl::StatusOr<ProcessGroup> group = MeshAccess::group_along(mesh, dims);
      if (group.ok()) submit_refusal(*group, call_, fingerprint, arguments, error);
    }
  }
  return error;
}

}  // namespace funcol::detail
