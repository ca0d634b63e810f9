#include "nccl/gpu_task.h"

#include "base/status.h"
#include "nccl/watchdog.h"

namespace funcol::detail::nccl {

absl::StatusOr<bool> GpuTask::order(Stream waiting) const {
  if (captured && native(waiting) == caller_stream) return true;
  const Gpu::Scope scope(done->gpu);
  FUNCOL_ASSIGN_OR_RETURN(const bool capturing, done->gpu.is_capturing(native(waiting)));
  // No event can cross the edge of a capture.
  if (capturing != captured) return false;
  FUNCOL_RETURN_IF_ERROR(done->block(native(waiting)));
  return true;
}

void GpuTask::poll() const { watchdog->retire(); }

void GpuTask::end(End how, const absl::Status& why) {
  const std::lock_guard lock(ending_mutex);
  if (ended()) return;
  cause = why;
  unpublished_error = ErrorHandle(why);
  outcome->settle(why);
  ending.store(how);
}

ErrorHandle GpuTask::conclude() {
  const std::lock_guard lock(ending_mutex);
  outcome->settle(absl::OkStatus());
  return std::move(unpublished_error);
}

bool GpuTask::inputs_verified() {
  for (; verified_inputs < upstream.size(); ++verified_inputs) {
    const std::shared_ptr<const GpuTask> operand = upstream[verified_inputs].lock();
    if (operand != nullptr && !operand->verified()) return false;
  }
  for (; verified_inputs < upstream.size() + sources.size(); ++verified_inputs) {
    const TaskOutcome& source = *sources[verified_inputs - upstream.size()];
    if (!source.checked() || source.failed()) return false;
  }
  return true;
}

void GpuTask::drop_operands() {
  const std::lock_guard lock(describe_mutex);
  for (Part& part : parts) part.operation->drop_operands();
}

bool has_left_device(const std::weak_ptr<const GpuTask>& task) {
  const std::shared_ptr<const GpuTask> known = task.lock();
  return known == nullptr || known->on_device.load() != GpuTask::OnDevice::kPending;
}

}  // namespace funcol::detail::nccl
