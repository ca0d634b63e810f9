#include "runtime/environment.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <cstdlib>
#include <optional>
#include <vector>

#include "base/job_name.h"
#include "base/log.h"
#include "base/status.h"
#include "gloo/start_up.h"
#include "runtime/checks.h"
#include "runtime/device_queue.h"

namespace funcol::detail {
namespace {

constexpr absl::Duration kDefaultTimeout = absl::Minutes(10);
// Ranks of one host are numbered in 16 bits.
constexpr int kMostRanks = 65535;

// Empty counts as not set.
std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::StatusOr<int> integer_setting(const char* name, std::optional<int> given, int least,
                                    int most) {
  int value = given.value_or(0);
  const bool parsed = given || absl::SimpleAtoi(variable(name), &value);
  if (parsed && value >= least && value <= most) return value;
  return invalid(given ? text("the option given for ", name, ", ", value, ",")
                       : text(name, "=\"", variable(name), "\""),
                 " is not a whole number from ", least, " to ", most);
}

absl::StatusOr<absl::Duration> read_timeout(const InitOptions& options) {
  FUNCOL_RETURN_IF_ERROR(check_timeout(options.timeout));
  if (options.timeout) return *options.timeout;
  const std::string setting = variable("FUNCOL_TIMEOUT");
  if (setting.empty()) return kDefaultTimeout;
  absl::Duration timeout;
  if (absl::ParseDuration(setting, &timeout) && timeout > absl::ZeroDuration()) return timeout;
  return invalid("FUNCOL_TIMEOUT=\"", setting, "\" is not a positive duration such as 30s or 5m");
}

absl::StatusOr<std::string> read_backend(const InitOptions& options) {
  const bool given = !options.backend.empty();
  const std::string name = given ? std::string(options.backend) : variable("FUNCOL_BACKEND");
  if (name.empty() || name == "auto" || name == "shm" || name == "nccl") return name;
  if (name == "gloo" && net::is_built()) return name;
  return invalid("this build of funcol has no backend \"", name, "\"",
                 given ? "" : " (from FUNCOL_BACKEND)", "; the choices are auto, shm",
                 net::is_built() ? ", gloo" : "", " and nccl");
}

// Needs the rank.
absl::Status choose_device(const InitOptions& options, Settings& settings) {
  FUNCOL_ASSIGN_OR_RETURN(const std::string backend, read_backend(options));
  FUNCOL_ASSIGN_OR_RETURN(settings.network, read_network_settings(options, backend));
  settings.host_only = backend == "shm" || backend == "gloo";
  settings.device = options.device.value_or(Device::cpu());
  const bool contradictory = settings.host_only
                                 ? !settings.device.is_cpu()
                                 : backend == "nccl" && options.device == Device::cpu();
  if (contradictory) return invalid("the backend ", backend, " cannot work on ", settings.device);
  if (backend != "nccl" && settings.device.is_cpu()) return absl::OkStatus();

  FUNCOL_ASSIGN_OR_RETURN(const int gpus, count_devices());
  if (options.device) {
    if (settings.device.index() >= 0 && settings.device.index() < gpus) return absl::OkStatus();
    return absl::FailedPreconditionError(
        text("there is no ", settings.device, ": the driver shows ", gpus, " GPUs"));
  }
  int local_rank = settings.rank;
  if (!options.rank && !variable("LOCAL_RANK").empty()) {
    FUNCOL_ASSIGN_OR_RETURN(local_rank, integer_setting("LOCAL_RANK", std::nullopt, 0, kMostRanks));
  }
  // A launcher may show each rank only its own GPU.
  settings.device = Device::cuda(local_rank % gpus);
  return absl::OkStatus();
}

// True if nothing says that there are other ranks.
absl::StatusOr<bool> is_alone(const InitOptions& options) {
  std::vector<std::string> set;
  std::vector<std::string> missing;
  const auto need = [&](const char* name) {
    (variable(name).empty() ? missing : set).emplace_back(name);
  };
  if (!options.rank) need("RANK");
  if (!options.size) need("WORLD_SIZE");
  if (options.store == nullptr && options.size != 1) {
    need("MASTER_ADDR");
    need("MASTER_PORT");
  }
  if (missing.empty()) return false;
  if (set.empty() && !options.rank && !options.size) return true;
  if (options.size == 1 && !options.rank) return true;
  return invalid(absl::StrJoin(missing, ", "), missing.size() == 1 ? " is" : " are",
                 " not set; set what is missing, or start the program with `funcol run`");
}

bool launcher_serves_store() {
  // Variables are inherited, so a launcher's word counts only for the address that it gave.
  return variable("TORCHELASTIC_USE_AGENT_STORE") == "True" ||
         variable("FUNCOL_LAUNCHER_STORE") ==
             variable("MASTER_ADDR") + ":" + variable("MASTER_PORT");
}

absl::StatusOr<Settings> read_job(const InitOptions& options) {
  Settings settings;
  FUNCOL_ASSIGN_OR_RETURN(settings.timeout, read_timeout(options));
  FUNCOL_ASSIGN_OR_RETURN(const bool alone, is_alone(options));
  if (alone) return settings;

  FUNCOL_ASSIGN_OR_RETURN(settings.size,
                          integer_setting("WORLD_SIZE", options.size, 1, kMostRanks));
  FUNCOL_ASSIGN_OR_RETURN(settings.rank,
                          integer_setting("RANK", options.rank, 0, settings.size - 1));
  settings.key_prefix =
      text("funcol/", variable(kJobIdVariable), "/", variable("TORCHELASTIC_RUN_ID"), "/",
           variable("TORCHELASTIC_RESTART_COUNT"), "/");
  if (options.store != nullptr || options.size == 1) return settings;

  settings.host = variable("MASTER_ADDR");
  FUNCOL_ASSIGN_OR_RETURN(settings.port, integer_setting("MASTER_PORT", std::nullopt, 1, 65535));
  settings.launcher_serves_store = launcher_serves_store();
  settings.serves_store = settings.rank == 0 && !settings.launcher_serves_store;
  settings.job = job_name(variable(kJobIdVariable), variable("WORLD_SIZE"));
  return settings;
}

}  // namespace

absl::StatusOr<Settings> read_settings(const InitOptions& options) {
  FUNCOL_RETURN_IF_ERROR(check_log_setting());
  FUNCOL_ASSIGN_OR_RETURN(Settings settings, read_job(options));
  FUNCOL_RETURN_IF_ERROR(choose_device(options, settings));
  return settings;
}

}  // namespace funcol::detail
