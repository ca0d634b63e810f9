#include "common/platform.h"

#include "base/status.h"
#include "base/variable.h"
#include "common/gpu.h"

namespace funcol::tools {

absl::StatusOr<Platform> platform_of(const ProcessGroup& world) {
  if (world.device().is_cpu()) {
    return Platform{std::string(world.backend()), to_string(world.device())};
  }
  FUNCOL_ASSIGN_OR_RETURN(const std::string name, gpu::name_of(world.device()));
  return Platform{"nccl", name};
}

std::string describe(const Platform& platform) {
  return detail::text("backend ", platform.backend, ", device ", platform.device);
}

bool is_simulated(std::string_view device_name) {
  return device_name.find("simulat") != std::string_view::npos;
}

std::string chosen_backend(const std::string& flag) {
  return flag.empty() ? detail::variable("FUNCOL_BACKEND") : flag;
}

}  // namespace funcol::tools
