#include "nccl/gpu_task.h"

#include "base/status.h"
#include "nccl/watchdog.h"

namespace funcol::detail::nccl {

absl::StatusOr<bool> GpuTask::order(Stream waiting) const {
  const bool already_ordered = on_callers_stream && native(waiting) == caller.stream;
  if (already_ordered && captured) return true;
  const Gpu::Scope scope(done->gpu);
  FUNCOL_ASSIGN_OR_RETURN(const bool capturing, done->gpu.is_capturing(native(waiting)));
  // No event can cross the edge of a capture.
  if (capturing != captured) return false;
  if (!already_ordered) FUNCOL_RETURN_IF_ERROR(done->block(native(waiting)));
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
  const auto vouched_for = [&](const TaskOutcome& source) {
    const bool ahead = source.queue != nullptr && source.queue == outcome->queue;
    return (ahead || source.checked()) && !source.failed();
  };
  for (; verified_inputs < upstream.size(); ++verified_inputs) {
    const std::shared_ptr<const GpuTask> operand = upstream[verified_inputs].lock();
    if (operand != nullptr && !vouched_for(*operand->outcome)) return false;
  }
  for (; verified_inputs < upstream.size() + sources.size(); ++verified_inputs) {
    if (!vouched_for(*sources[verified_inputs - upstream.size()])) return false;
  }
  return true;
}

void GpuTask::leave_device(Gpu& gpu, OnDevice how) {
  if (how == OnDevice::kUnknowable) {
    for (const std::shared_ptr<Allocation>& memory : pinned) gpu.cache().keep_for_ever(memory);
  }
  pinned.clear();
  gpu.cache().note_collective_over();
  on_device.store(how);
}

void GpuTask::drop_operands() {
  const std::lock_guard lock(describe_mutex);
  if (std::exchange(operands_dropped, true)) return;
  for (Part& part : parts) part.operation->drop_operands();
}

bool has_left_device(const std::weak_ptr<const GpuTask>& task) {
  const std::shared_ptr<const GpuTask> known = task.lock();
  return known == nullptr || known->on_device.load() != GpuTask::OnDevice::kPending;
}

}  // namespace funcol::detail::nccl
