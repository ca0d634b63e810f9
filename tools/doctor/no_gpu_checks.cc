#include "doctor/checks.h"

namespace funcol::tools {

GpuSurvey survey_gpus(int required_gpus) {
  return {
      .findings = {{"build", status_of_missing(required_gpus),
                    "this funcol was built without the NCCL backend, so it cannot use GPUs",
                    "Install the CUDA toolkit and nccl.h, and rebuild with -DFUNCOL_NCCL=ON."}}};
}

}  // namespace funcol::tools
