#include "bootstrap/settings.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "base/checks.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/status.h"
#include "base/variable.h"
#include "bootstrap/launchers.h"
#include "store/secret.h"

namespace funcol::detail {
namespace {

// Heartbeats come ten times in the limit, and a scheduler may hold a thread up for tens of ms.
constexpr absl::Duration kShortestHeartbeatLimit = absl::Milliseconds(100);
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

absl::Status read_timeout(const InitOptions& options, absl::Duration& timeout) {
  const std::string words = variable("FUNCOL_TIMEOUT");
  timeout = options.timeout.value_or(timeout);
  if (options.timeout || words.empty()) return check_timeout(timeout);
  if (absl::ParseDuration(words, &timeout) && timeout > absl::ZeroDuration())
    return absl::OkStatus();
  return invalid("FUNCOL_TIMEOUT=\"", words, "\" is not a positive duration such as 30s or 5m");
}

absl::Status read_heartbeat_limit(const InitOptions& options, absl::Duration& limit) {
  const std::string words = variable("FUNCOL_HEARTBEAT_LIMIT");
  limit = options.heartbeat_limit.value_or(limit);
  const bool parsed =
      options.heartbeat_limit || words.empty() || absl::ParseDuration(words, &limit);
  if (parsed && limit >= kShortestHeartbeatLimit && limit != absl::InfiniteDuration()) {
    return absl::OkStatus();
  }
  return invalid(options.heartbeat_limit ? text("the heartbeat limit, ", limit, ",")
                                         : text("FUNCOL_HEARTBEAT_LIMIT=\"", words, '"'),
                 " is not a finite duration of ", kShortestHeartbeatLimit, " or more, such as 30s");
}

absl::Status read_network(const InitOptions& options, Settings& settings) {
  FUNCOL_RETURN_IF_ERROR(read_heartbeat_limit(options, settings.heartbeat_limit));
  const std::string ranks = variable("FUNCOL_RANKS_PER_HOST");
  if (!ranks.empty() &&
      (!absl::SimpleAtoi(ranks, &settings.ranks_per_host) || settings.ranks_per_host < 1)) {
    return invalid("FUNCOL_RANKS_PER_HOST=\"", ranks, "\" is not a positive whole number");
  }
  settings.interface = variable("FUNCOL_SOCKET_IFNAME");
  const std::string rdma = variable("FUNCOL_RDMA");
  if (!rdma.empty() && !absl::SimpleAtob(rdma, &settings.rdma)) {
    return invalid("FUNCOL_RDMA=", quote(rdma), " is neither 0 nor 1");
  }
  FUNCOL_ASSIGN_OR_RETURN(settings.family, socket_family());
  return absl::OkStatus();
}

// "A is not set" or "A, B are not set", for the unset variables among `names`; otherwise empty.
std::string list_unset(const std::vector<const char*>& names) {
  std::vector<std::string> unset;
  for (const char* name : names) {
    if (*name != '\0' && !has_variable(name)) unset.emplace_back(name);
  }
  if (unset.empty()) return "";
  return text(absl::StrJoin(unset, ", "), unset.size() == 1 ? " is" : " are", " not set");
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
  const bool plain = launcher.kind == Launcher::Kind::kPlain;
  std::vector<const char*> needed = {options.rank ? "" : launcher.rank,
                                     options.size ? "" : launcher.size};
  if (plain && options.store == nullptr && options.size != 1) {
    needed.insert(needed.end(), {"MASTER_ADDR", "MASTER_PORT"});
  }
  const std::string unset = list_unset(needed);
  if (unset.empty()) return false;
  if (found || options.rank || options.size || std::ranges::any_of(needed, has_variable)) {
    const std::string set =
        list_variables({launcher.rank, launcher.size, launcher.local_rank, launcher.local_size});
    return invalid(unset, set.empty() ? "" : text(", though a launcher gave ", set), "; set ",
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
  // Empty if unknown.
  std::string size;
  std::optional<bool> spans_hosts = {};
  std::optional<int> local_rank = {};
};

// Sets the size and the rank.
absl::StatusOr<JobLayout> read_ranks(const InitOptions& options, const Launcher& launcher,
                                     Settings& settings) {
  JobLayout layout{variable(launcher.size)};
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
    layout.local_rank = job->local_rank;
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

absl::Status meet_at_master(const Launcher& launcher, const JobLayout& layout, Settings& settings) {
  if (const std::string unset = list_unset({"MASTER_ADDR", "MASTER_PORT"}); !unset.empty()) {
    return invalid(unset, ", and ", launcher.name,
                   layout.spans_hosts == true ? " has started" : " may have started",
                   " ranks on several hosts; give every rank MASTER_ADDR (rank 0's host), "
                   "MASTER_PORT (a free ",
                   "port there) and ", store::kSecretVariable, " (the same random text)");
  }
  settings.host = variable("MASTER_ADDR");
  FUNCOL_ASSIGN_OR_RETURN(settings.port, integer_setting("MASTER_PORT", std::nullopt, 1, 65535));
  if (launcher.kind == Launcher::Kind::kPlain) {
    // `funcol run` sets torchrun's variable too, for PyTorch programs, but drops the run's id.
    const bool under_funcol_run =
        has_variable("FUNCOL_LAUNCHER_STORE") && !has_variable("TORCHELASTIC_RUN_ID");
    settings.agent_serves_store =
        !under_funcol_run && variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
    // Variables are inherited, so a launcher's word counts only for the launcher's own address.
    settings.launcher_serves_store =
        settings.agent_serves_store ||
        variable("FUNCOL_LAUNCHER_STORE") == text(settings.host, ':', variable("MASTER_PORT"));
  }
  if (settings.agent_serves_store) {
    settings.restarts = Restarts::kAllRanks;
  } else if (settings.launcher_serves_store && has_variable(kMaxRestartsVariable) &&
             variable(kMaxRestartsVariable) != "0") {
    settings.restarts = Restarts::kSingleRanks;
  }
  const std::string id = variable(kJobIdVariable);
  if (id.empty()) settings.job = launchers_job_name(launcher);
  if (settings.job.empty()) settings.job = job_name(id, layout.size);
  // Every rank reports a missing secret at once, in place of waiting for a store that rank 0 cannot
  // serve.
  if (settings.secret.empty() && !settings.launcher_serves_store && layout.spans_hosts == true &&
      !is_loopback_everywhere(settings.host)) {
    return store::secret_needed(endpoint_text(settings.host, settings.port));
  }
  return absl::OkStatus();
}

absl::Status choose_store(const InitOptions& options, const Launcher& launcher,
                          const JobLayout& layout, Settings& settings) {
  const std::string run = variable("TORCHELASTIC_RUN_ID");
  settings.key_prefix = job_key_prefix(variable(kJobIdVariable), run);
  // The caller's store may be a client of the agent's.
  if (options.store != nullptr && !run.empty()) settings.restarts = Restarts::kAllRanks;
  const bool plain = launcher.kind == Launcher::Kind::kPlain;
  settings.secret = variable(store::kSecretVariable);
  if (options.store != nullptr) settings.given_store_host = variable("MASTER_ADDR");
  if (options.store != nullptr || options.size == 1 || (!plain && settings.size == 1)) {
    return absl::OkStatus();
  }

  // Options may make another job of the launcher's ranks, which would have the same name.
  const bool on_one_host = !plain && launcher.kind != Launcher::Kind::kOther &&
                           layout.spans_hosts == false && text(settings.size) == layout.size;
  if (!on_one_host) return meet_at_master(launcher, layout, settings);
  // MASTER_ADDR and MASTER_PORT are ignored: a shell may have them set for all of its jobs.
  FUNCOL_ASSIGN_OR_RETURN(settings.job, local_job_name(launcher));
  settings.host = "127.0.0.1";
  settings.announces_port = true;
  return absl::OkStatus();
}

}  // namespace

std::string job_key_prefix(const std::string& job_id, const std::string& run_id) {
  return text("funcol/", job_id, '/', run_id, '/');
}

absl::StatusOr<Settings> read_settings(const InitOptions& options) {
  FUNCOL_RETURN_IF_ERROR(check_log_setting());
  Settings settings;
  FUNCOL_RETURN_IF_ERROR(read_timeout(options, settings.timeout));
  const std::optional<Launcher> found = find_launcher();
  const Launcher launcher = found.value_or(kPlainLauncher);
  FUNCOL_ASSIGN_OR_RETURN(const bool alone, is_alone(options, found));
  JobLayout layout;
  if (!alone) {
    FUNCOL_ASSIGN_OR_RETURN(layout, read_ranks(options, launcher, settings));
    FUNCOL_RETURN_IF_ERROR(choose_store(options, launcher, layout, settings));
  }
  settings.local_rank = options.rank.value_or(layout.local_rank.value_or(settings.rank));
  if (!options.rank && has_variable(launcher.local_rank)) {
    settings.local_rank = integer_setting(launcher.local_rank, std::nullopt, 0, kMostRanks);
  }
  FUNCOL_RETURN_IF_ERROR(read_network(options, settings));
  return settings;
}

}  // namespace funcol::detail
