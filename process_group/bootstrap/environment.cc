#include "bootstrap/environment.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <optional>
#include <vector>

#include "base/job_name.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/status.h"
#include "base/variable.h"
#include "bootstrap/launchers.h"
#include "gloo/start_up.h"
#include "runtime/checks.h"
#include "runtime/device_queue.h"
#include "store/secret.h"

namespace funcol::detail {
namespace {

constexpr absl::Duration kDefaultTimeout = absl::Minutes(10);
// Ranks of one host are numbered in 16 bits.
constexpr int kMostRanks = 65535;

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
  int local_rank = options.rank ? settings.rank : settings.local_rank.value_or(settings.rank);
  const char* local_name = find_launcher().value_or(kPlainLauncher).local_rank;
  if (!options.rank && !variable(local_name).empty()) {
    FUNCOL_ASSIGN_OR_RETURN(local_rank, integer_setting(local_name, std::nullopt, 0, kMostRanks));
  }
  // A launcher may show each rank only its own GPU.
  settings.device = Device::cuda(local_rank % gpus);
  return absl::OkStatus();
}

// `problem` follows the rank's variable and its value.
absl::Status cannot_join(const std::string& rank, const std::string& problem) {
  return invalid(rank, "=\"", variable(rank.c_str()), "\" ", problem,
                 "; have a wrapper script set ", "RANK=$", rank,
                 ", WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or for a world of ",
                 "one use `funcol run -n 1`");
}

// True if the caller asks for a world of one, or nothing says that there are other ranks.
absl::StatusOr<bool> is_alone(const InitOptions& options, const std::optional<Launcher>& found) {
  if (options.size == 1 && !options.rank) return true;
  const Launcher launcher = found.value_or(kPlainLauncher);
  bool any_set = found || options.rank || options.size;
  std::vector<std::string> missing;
  const auto need = [&](const char* name) {
    if (!variable(name).empty()) {
      any_set = true;
    } else if (*name != '\0') {
      missing.emplace_back(name);
    }
  };
  if (!options.rank) need(launcher.rank);
  if (!options.size) need(launcher.size);
  const bool plain = launcher.kind == Launcher::Kind::kPlain;
  if (plain && options.store == nullptr && options.size != 1) {
    need("MASTER_ADDR");
    need("MASTER_PORT");
  }
  if (missing.empty()) return false;
  if (any_set) {
    const std::string set =
        list_variables({launcher.rank, launcher.size, launcher.local_rank, launcher.local_size});
    return invalid(absl::StrJoin(missing, ", "), missing.size() == 1 ? " is" : " are", " not set",
                   set.empty() ? "" : text(", though a launcher gave ", set), "; set ",
                   plain ? "what is missing" : "RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT",
                   ", or start the program with `funcol run`");
  }
  if (const std::optional<std::string> rank = unlisted_rank_variable()) {
    return cannot_join(*rank, "shows that an unknown launcher started this process among others");
  }
  return true;
}

// How the launcher has laid out its own job, which options may overrule.
struct JobLayout {
  // Empty if it is not known.
  std::string size;
  std::optional<bool> spans_hosts;
};

// Sets the size, the rank and the local rank.
absl::StatusOr<JobLayout> read_ranks(const InitOptions& options, const Launcher& launcher,
                                     Settings& settings) {
  JobLayout layout{variable(launcher.size), std::nullopt};
  if (*launcher.size != '\0' || options.size) {
    const char* name = *launcher.size != '\0' ? launcher.size : kPlainLauncher.size;
    FUNCOL_ASSIGN_OR_RETURN(settings.size, integer_setting(name, options.size, 1, kMostRanks));
  } else {
    absl::StatusOr<JobSize> job = ask_for_job_size(launcher, settings.timeout);
    if (job.ok() && (job->size < 1 || job->size > kMostRanks)) {
      job = invalid(job->size, " is not from 1 to ", kMostRanks);
    }
    if (!job.ok()) {
      return cannot_join(launcher.rank,
                         text("shows that ", launcher.name, " started this process, but the job's ",
                              "size is unknown (", job.status().message(), ")"));
    }
    settings.size = job->size;
    settings.local_rank = job->local_rank;
    layout.size = text(job->size);
    if (job->local_size) layout.spans_hosts = job->local_size != job->size;
  }
  if (!layout.spans_hosts.has_value() && !layout.size.empty()) {
    layout.spans_hosts = spans_hosts(launcher, layout.size);
  }
  FUNCOL_ASSIGN_OR_RETURN(settings.rank,
                          integer_setting(launcher.rank, options.rank, 0, settings.size - 1));
  return layout;
}

// MASTER_ADDR and MASTER_PORT are ignored: a shell may have them set for all of its jobs.
absl::Status meet_on_this_host(const Launcher& launcher, Settings& settings) {
  FUNCOL_ASSIGN_OR_RETURN(settings.job, local_job_name(launcher));
  settings.host = "127.0.0.1";
  settings.announces_port = true;
  settings.serves_store = settings.rank == 0;
  return absl::OkStatus();
}

absl::Status check_master_is_set(const Launcher& launcher, const JobLayout& layout) {
  std::vector<std::string> missing;
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT"}) {
    if (variable(name).empty()) missing.emplace_back(name);
  }
  if (missing.empty()) return absl::OkStatus();
  return invalid(
      absl::StrJoin(missing, ", "), missing.size() == 1 ? " is" : " are", " not set, and ",
      launcher.name, layout.spans_hosts == true ? " has started" : " may have started",
      " ranks on several hosts; give every rank MASTER_ADDR (rank 0's host), MASTER_PORT (a free ",
      "port there) and ", store::kSecretVariable, " (the same random text)");
}

absl::Status meet_at_master(const Launcher& launcher, const JobLayout& layout, Settings& settings) {
  FUNCOL_RETURN_IF_ERROR(check_master_is_set(launcher, layout));
  settings.host = variable("MASTER_ADDR");
  FUNCOL_ASSIGN_OR_RETURN(settings.port, integer_setting("MASTER_PORT", std::nullopt, 1, 65535));
  if (launcher.kind == Launcher::Kind::kPlain) {
    settings.agent_serves_store = variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
    // Variables are inherited, so a launcher's word counts only for the address that it gave.
    settings.launcher_serves_store =
        settings.agent_serves_store ||
        variable("FUNCOL_LAUNCHER_STORE") == text(settings.host, ':', variable("MASTER_PORT"));
  }
  settings.restartable = settings.agent_serves_store;
  settings.serves_store = settings.rank == 0 && !settings.launcher_serves_store;
  const std::string id = variable(kJobIdVariable);
  if (id.empty()) settings.job = launchers_job_name(launcher);
  if (settings.job.empty()) settings.job = job_name(id, layout.size);
  // Every rank says so at once, in place of waiting for a store that rank 0 cannot serve.
  if (settings.secret.empty() && !settings.launcher_serves_store && layout.spans_hosts == true &&
      !is_loopback_everywhere(settings.host)) {
    return store::secret_needed(endpoint_text(settings.host, settings.port));
  }
  return absl::OkStatus();
}

absl::StatusOr<Settings> read_job(const InitOptions& options) {
  Settings settings;
  FUNCOL_ASSIGN_OR_RETURN(settings.timeout, read_timeout(options));
  const std::optional<Launcher> found = find_launcher();
  FUNCOL_ASSIGN_OR_RETURN(const bool alone, is_alone(options, found));
  if (alone) return settings;

  const Launcher launcher = found.value_or(kPlainLauncher);
  FUNCOL_ASSIGN_OR_RETURN(const JobLayout layout, read_ranks(options, launcher, settings));
  const std::string run = variable("TORCHELASTIC_RUN_ID");
  settings.key_prefix = text("funcol/", variable(kJobIdVariable), "/", run, "/");
  // The caller's store may be a client of the agent's.
  settings.restartable = options.store != nullptr && !run.empty();
  const bool plain = launcher.kind == Launcher::Kind::kPlain;
  if (options.store != nullptr || options.size == 1 || (!plain && settings.size == 1)) {
    return settings;
  }

  settings.secret = variable(store::kSecretVariable);
  // Options may make another job of the launcher's ranks, which its name would not tell apart.
  const bool on_one_host = !plain && launcher.kind != Launcher::Kind::kOther &&
                           layout.spans_hosts == false && text(settings.size) == layout.size;
  FUNCOL_RETURN_IF_ERROR(on_one_host ? meet_on_this_host(launcher, settings)
                                     : meet_at_master(launcher, layout, settings));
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
