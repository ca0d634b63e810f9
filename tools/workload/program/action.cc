#include "workload/program/action.h"

#include "base/status.h"

namespace funcol::tools {

absl::StatusOr<std::unique_ptr<Action>> make_action(const Plan& plan, Reference& reference,
                                                    int step_index, int rank, Device device) {
  const Step& step = plan.program().steps[step_index];
  const Part& part = step.parts[rank];
  const Role& role = plan.role(step_index, rank);
  FUNCOL_ASSIGN_OR_RETURN(const DeviceStream stream, get_device_stream(device, part.stream));
  FUNCOL_ASSIGN_OR_RETURN(const DeviceStream result, get_device_stream(device, part.result_stream));
  RankCall call = {step.call, part, role, plan.arguments(step_index, rank, stream), result.stream};
  for (int index = 0; (part.waits() || step.buffers) && index < std::ssize(role.results); ++index) {
    const bool meta = role.results[index].type.meta;
    call.expected.push_back(meta ? nullptr : &reference.result(step_index, rank, index));
  }
  return step.buffers ? make_buffer_action(std::move(call))
                      : make_tensor_action(std::move(call), plan, rank);
}

}  // namespace funcol::tools
