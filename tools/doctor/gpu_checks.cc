#include <array>
#include <filesystem>
#include <system_error>

#include "base/status.h"
#include "common/platform.h"
#include "doctor/checks.h"
#include "nccl/cuda_api.h"
#include "nccl/nccl_api.h"

namespace funcol::tools {
namespace {

using detail::text;
using detail::nccl::CudaApi;
using detail::nccl::NcclApi;
using Status = Finding::Status;

// Well above a container's usual 64 MiB, which NCCL can exhaust.
constexpr uintmax_t kAmpleDevShm = uintmax_t{512} << 20;

std::string cuda_version_text(int version) {
  return text(version / 1000, ".", version % 1000 / 10);
}

absl::StatusOr<std::string> describe_gpu(const CudaApi& cuda, int index) {
  CUdevice device = 0;
  std::array<char, 256> name{};
  size_t bytes = 0;
  int major = 0;
  int minor = 0;
  FUNCOL_RETURN_IF_ERROR(cuda.check(cuda.cuDeviceGet(&device, index), "cannot open it"));
  for (const CUresult result :
       {cuda.cuDeviceGetName(name.data(), name.size() - 1, device),
        cuda.cuDeviceTotalMem(&bytes, device),
        cuda.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
        cuda.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)}) {
    FUNCOL_RETURN_IF_ERROR(cuda.check(result, "cannot query it"));
  }
  return text(name.data(), ", ", bytes >> 20, " MiB, compute capability ", major, ".", minor);
}

void check_driver_and_gpus(Status if_missing, GpuSurvey& survey) {
  const absl::StatusOr<const CudaApi*> loaded = CudaApi::load();
  if (!loaded.ok()) {
    survey.findings.push_back(
        {"driver", if_missing, std::string(loaded.status().message()),
         text("For GPUs, nvidia-smi must list one and show CUDA ", CUDA_VERSION / 1000,
              " or later; a container must be given them (docker run --gpus all).")});
    return;
  }
  const CudaApi& cuda = **loaded;
  survey.findings.push_back(
      {"driver", Status::kOk, text("for CUDA ", cuda_version_text(cuda.driver_version))});
  for (int index = 0; index < cuda.device_count; ++index) {
    const absl::StatusOr<std::string> gpu = describe_gpu(cuda, index);
    if (!gpu.ok() || !is_simulated(*gpu)) ++survey.gpu_count;
    const std::string subject = text("cuda:", index);
    survey.findings.push_back(
        gpu.ok() ? Finding{subject, Status::kOk, *gpu}
                 : Finding{subject, Status::kProblem, std::string(gpu.status().message()),
                           "Look at it with nvidia-smi, or hide it with CUDA_VISIBLE_DEVICES."});
  }
}

Finding check_nccl(Status if_missing) {
  const absl::StatusOr<const NcclApi*> nccl = NcclApi::load();
  if (nccl.ok()) {
    return {"nccl", Status::kOk,
            text(detail::nccl::nccl_version_text((*nccl)->version), " at ", (*nccl)->path)};
  }
  return {"nccl", if_missing, std::string(nccl.status().message()),
          text("pip's nvidia-nccl-cu", CUDA_VERSION / 1000,
               " has one for FUNCOL_NCCL_LIBRARY, at site-packages/nvidia/nccl/lib/libnccl.so.2.")};
}

// NCCL keeps its buffers in /dev/shm, though funcol does not.
Finding check_dev_shm() {
  constexpr char kAdvice[] =
      "If NCCL fails to allocate shared memory, enlarge it (docker run --shm-size=1g).";
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space("/dev/shm", error);
  if (error) return {"/dev/shm", Status::kNote, error.message(), kAdvice};
  const std::string found = text(space.available >> 20, " of ", space.capacity >> 20, " MiB free");
  if (space.available < kAmpleDevShm) return {"/dev/shm", Status::kNote, found, kAdvice};
  return {"/dev/shm", Status::kOk, found};
}

}  // namespace

GpuSurvey survey_gpus(Finding::Status if_missing) {
  GpuSurvey survey;
  survey.findings.push_back(
      {"build", Status::kOk,
       text("with the NCCL backend, for CUDA ", cuda_version_text(CUDA_VERSION))});
  check_driver_and_gpus(if_missing, survey);
  survey.findings.push_back(check_nccl(if_missing));
  if (survey.gpu_count > 1) survey.findings.push_back(check_dev_shm());
  return survey;
}

}  // namespace funcol::tools
