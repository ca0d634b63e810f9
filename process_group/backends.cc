#include "backends.h"

#include <absl/strings/str_join.h>

#include "base/socket.h"
#include "base/variable.h"
#include "net/start_up.h"
#include "runtime/device_queue.h"
#include "shm/rendezvous.h"

namespace funcol::detail {
namespace {

struct BackendInfo {
  // Which ranks count as one host. Ranks share memory within a host, and use the network beyond.
  enum class Hosts { kAllRanks, kDetected, kEachRank };
  enum class Gpu { kRefused, kAllowed, kRequired };

  // Without NCCL, the error from count_devices says more than "no such backend" would.
  bool is_available() const { return hosts != Hosts::kEachRank || net::is_built(); }

  const char* name;
  Hosts hosts;
  Gpu gpu;
};

// The first row is the default.
constexpr BackendInfo kBackends[] = {
    {"auto", BackendInfo::Hosts::kDetected, BackendInfo::Gpu::kAllowed},
    {"shm", BackendInfo::Hosts::kAllRanks, BackendInfo::Gpu::kRefused},
    {"net", BackendInfo::Hosts::kEachRank, BackendInfo::Gpu::kRefused},
    {"nccl", BackendInfo::Hosts::kDetected, BackendInfo::Gpu::kRequired},
};

absl::StatusOr<BackendInfo> find_backend(const InitOptions& options) {
  const bool given = !options.backend.empty();
  const std::string name = given ? std::string(options.backend) : variable("FUNCOL_BACKEND");
  std::vector<std::string> choices;
  for (const BackendInfo& backend : kBackends) {
    if (!backend.is_available()) continue;
    if (name.empty() || name == backend.name) return backend;
    choices.emplace_back(backend.name);
  }
  return invalid("this build of funcol has no backend \"", name, "\"",
                 given ? "" : " (from FUNCOL_BACKEND)", "; the choices are ",
                 absl::StrJoin(choices.begin(), choices.end() - 1, ", "), " and ", choices.back());
}

absl::StatusOr<Device> choose_device(const BackendInfo& backend, std::optional<Device> given,
                                     const absl::StatusOr<int>& local_rank) {
  using enum BackendInfo::Gpu;
  if (given && backend.gpu == (given->is_cpu() ? kRequired : kRefused)) {
    return invalid("the backend ", backend.name, " cannot work on ", *given);
  }
  if (given ? given->is_cpu() : backend.gpu != kRequired) return Device::cpu();
  FUNCOL_ASSIGN_OR_RETURN(const int gpus, count_devices());
  if (given) {
    if (given->index() >= 0 && given->index() < gpus) return *given;
    return absl::FailedPreconditionError(
        text("there is no ", *given, ": the driver shows ", gpus, " GPUs"));
  }
  FUNCOL_RETURN_IF_ERROR(local_rank.status());
  // A launcher may show each rank only its own GPU.
  return Device::cuda(*local_rank % gpus);
}

// A store that only this host can reach settles the question without a search for hosts.
bool needs_network(const Settings& settings) {
  return settings.size > 1 && settings.may_span_hosts &&
         (settings.ranks_per_host != 0 || !is_loopback_everywhere(settings.host));
}

}  // namespace

std::vector<std::string> backend_names() {
  std::vector<std::string> names;
  for (const BackendInfo& backend : kBackends) names.emplace_back(backend.name);
  return names;
}

absl::StatusOr<Settings> configure(const InitOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(Settings settings, read_settings(options));
  FUNCOL_ASSIGN_OR_RETURN(const BackendInfo backend, find_backend(options));
  settings.may_span_hosts = backend.hosts != BackendInfo::Hosts::kAllRanks && net::is_built();
  if (!settings.may_span_hosts) settings.ranks_per_host = 0;
  if (backend.hosts == BackendInfo::Hosts::kEachRank) settings.ranks_per_host = 1;
  settings.host_only = backend.gpu == BackendInfo::Gpu::kRefused;
  FUNCOL_ASSIGN_OR_RETURN(settings.device,
                          choose_device(backend, options.device, settings.local_rank));
  return settings;
}

// The other ranks follow rank 0's choice, so that a rank with other settings can tell all ranks so.
absl::StatusOr<std::unique_ptr<Backend>> start_backend(Bootstrap& bootstrap) {
  const bool network = bootstrap.settings().rank == 0
                           ? needs_network(bootstrap.settings())
                           : bootstrap.received_id().starts_with(net::kUniqueIdMark);
  return network ? net::start_backend(bootstrap) : shm::start_backend(bootstrap);
}

}  // namespace funcol::detail
