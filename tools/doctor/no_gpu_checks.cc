#include "doctor/checks.h"

namespace funcol::tools {

GpuSurvey survey_gpus(Finding::Status if_missing) {
  return {
      .findings = {{"build", if_missing,
                    "this funcol was built without the NCCL backend, so it cannot use GPUs",
                    "Install the CUDA toolkit and nccl.h, and rebuild with -DFUNCOL_NCCL=ON."}}};
}

}  // namespace funcol::tools
