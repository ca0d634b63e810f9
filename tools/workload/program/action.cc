#include "workload/program/action.h"

#include "base/status.h"

namespace funcol::tools {

absl::StatusOr<CallStreams> get_call_streams(Device device, int stream, int result_stream) {
  CallStreams streams;
  FUNCOL_ASSIGN_OR_RETURN(streams.call, get_device_stream(device, stream));
  FUNCOL_ASSIGN_OR_RETURN(streams.result, get_device_stream(device, result_stream));
  return streams;
}

absl::StatusOr<std::unique_ptr<Action>> make_action(const Plan& plan, Reference& reference,
                                                    int step, int rank, Device device) {
  const Step& call = plan.program().steps[step];
  const Part& part = call.parts[rank];
  FUNCOL_ASSIGN_OR_RETURN(const CallStreams streams,
                          get_call_streams(device, part.stream, part.result_stream));
  return (call.buffers ? make_buffer_action : make_tensor_action)(plan, reference, step, rank,
                                                                  streams);
}

}  // namespace funcol::tools
