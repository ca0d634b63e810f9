#include "mesh_call.h"

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "base/status.h"
#include "cuts.h"
#include "dtensor_access.h"
#include "mesh_access.h"
#include "runtime/callback_scope.h"
#include "runtime/observer.h"
#include "runtime/submit.h"

namespace funcol::detail {
namespace {

// Moves no data, and fails the group unless all ranks give the same `digest`. It is a refusal if
// `reason` is an error.
class DigestCheck final : public Operation {
 public:
  DigestCheck(const Call& call, uint64_t digest, std::string arguments, absl::Status reason)
      : Operation(call),
        digest_(digest),
        arguments_(std::move(arguments)),
        reason_(std::move(reason)) {}

  Role role() const override { return reason_.ok() ? Role::kSetUp : Role::kRefusal; }
  absl::Status reason_refused() const override { return reason_; }
  absl::Status begin(Transfer& transfer) override {
    transfer.reset(Pattern::kBarrier);
    transfer.fingerprint = digest_;
    return absl::OkStatus();
  }

 private:
  std::string arguments() const override { return arguments_; }

  uint64_t digest_;
  std::string arguments_;
  absl::Status reason_;
};

// Every set of the dims whose size is above 1, except the empty one.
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

MeshCall::MeshCall(const char* name, std::optional<absl::Duration> timeout, SourceLocation where)
    : name_(name), timeout_(timeout), where_(where) {}

MeshCall::~MeshCall() = default;

void MeshCall::enter(const DeviceMesh& mesh) {
  std::atomic<uint64_t>& count = MeshAccess::call_count(mesh);
  for (const Entry& entry : entries_) {
    if (&MeshAccess::call_count(entry.mesh) == &count) return;
  }
  // A continuation runs at another point on each rank, so its calls have no place in the order.
  // Relaxed: the count orders no memory.
  const uint64_t number =
      CallbackScope::active() ? 0 : count.fetch_add(1, std::memory_order_relaxed) + 1;
  entries_.push_back({mesh, number});
}

void MeshCall::enter(const DTensorOperand& operand) {
  const absl::StatusOr<DTensor>& tensor = DTensorAccess::described(operand);
  if (tensor.ok()) enter(tensor->mesh());
}

void MeshCall::compare(std::string arguments) {
  const DeviceMesh& mesh = entries_.front().mesh;
  if (mesh.size() == 1) return;
  const absl::StatusOr<ProcessGroup> group = mesh.group(mesh.names());
  if (!group.ok()) {
    comparison_ = finished_work(group.status(), std::make_unique<Completion>());
    return;
  }
  const Call call(CallName(name_), BufferOptions{timeout_}, where_);
  const uint64_t digest = call.hash().add_all(arguments).value();
  comparison_ =
      submit(*group,
             {std::make_unique<DigestCheck>(call, digest, std::move(arguments), absl::OkStatus())});
}

absl::Status MeshCall::await_agreement() const {
  return comparison_ ? comparison_->wait() : absl::OkStatus();
}

absl::Status MeshCall::refuse(const absl::Status& error) const {
  constexpr CallName kMeshRefusal("refusal on a mesh");
  // The timeout may be what was refused.
  const bool timed = timeout_ && *timeout_ > absl::ZeroDuration();
  const Call call(CallName(name_), BufferOptions{timed ? timeout_ : std::nullopt}, where_);
  // Traces hold no refused calls.
  const Observer::Pause unobserved;
  for (const auto& [mesh, number] : entries_) {
    // Calls that move no data leave no mark in a group. Without the number, two ranks that refused
    // different ones would match, and then each skip another collective.
    const uint64_t digest = Hash(kMeshRefusal.hash).add_all(mesh.ranks()).add(number).value();
    const std::string arguments = text("call ", number, " on its mesh");
    for (const MeshDims& dims : dim_sets(mesh)) {
      const absl::StatusOr<ProcessGroup> group = MeshAccess::group_along(mesh, dims);
      if (!group.ok()) continue;
      keep_place(*group, std::make_unique<DigestCheck>(call, digest, arguments, error));
    }
  }
  return error;
}

}  // namespace funcol::detail
