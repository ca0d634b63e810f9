#include "workload/program/action.h"

#include "base/status.h"

namespace funcol::tools {

absl::StatusOr<Sites> sites_on(Device device, int stream, int result_stream) {
  Sites sites;
  FUNCOL_ASSIGN_OR_RETURN(sites.call, site_on(device, stream));
  FUNCOL_ASSIGN_OR_RETURN(sites.result, site_on(device, result_stream));
  return sites;
}

absl::StatusOr<std::unique_ptr<Action>> make_action(const Plan& plan, Reference& reference,
                                                    int step, int rank, Device device) {
  const Step& call = plan.program().steps[step];
  const Part& part = call.parts[rank];
  FUNCOL_ASSIGN_OR_RETURN(const Sites sites, sites_on(device, part.stream, part.result_stream));
  return (call.buffers ? make_buffer_action : make_tensor_action)(plan, reference, step, rank,
                                                                  sites);
}

}  // namespace funcol::tools
