#include "common/platform.h"

#include <cstdlib>

#include "base/status.h"
#include "common/gpu.h"
#include "funcol/process_group/init.h"

namespace funcol::tools {
namespace {

constexpr char kGpuBackend[] = "nccl";

}  // namespace

absl::StatusOr<Platform> platform_of(const ProcessGroup& world) {
  if (world.device().is_cpu()) {
    return Platform{std::string(world.backend()), to_string(world.device())};
  }
  FUNCOL_ASSIGN_OR_RETURN(const std::string name, gpu::name_of(world.device()));
  return Platform{kGpuBackend, name};
}

std::string describe(const Platform& platform) {
  return detail::text("backend ", platform.backend, ", device ", platform.device);
}

bool is_simulated(std::string_view device_name) {
  return device_name.find("simulat") != std::string_view::npos;
}

absl::Status check_backend(std::string_view backend) {
  const char* preset = std::getenv("FUNCOL_BACKEND");
  if (backend.empty() && preset != nullptr) backend = preset;
  // A world made as a probe would keep a context on a GPU that may allow only one process.
  if (backend == kGpuBackend) return gpu::check_available();
  return init({.rank = 0, .size = 1, .store = make_memory_store(), .backend = backend}).status();
}

}  // namespace funcol::tools
