#include <absl/time/time.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "backends.h"
#include "base/lists.h"
#include "base/status.h"
#include "base/variable.h"
#include "common/output.h"
#include "doctor/checks.h"
#include "funcol/process_group/init.h"
#include "net/start_up.h"
#include "runtime/group_handle.h"

namespace funcol::tools {
namespace {

using detail::text;

// The timeout unless FUNCOL_TIMEOUT is set. It is short, since no rank has a model to load first.
constexpr absl::Duration kJoinLimit = absl::Seconds(30);
constexpr int kMostHostsShown = 8;

using HostName = std::array<uint8_t, HOST_NAME_MAX + 1>;

std::vector<int> ranks_on(const std::vector<int>& hosts, int host) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(hosts); ++rank) {
    if (hosts[rank] == host) ranks.push_back(rank);
  }
  return ranks;
}

std::string describe_hosts(const std::vector<int>& hosts, const std::vector<HostName>& names) {
  const int count = std::ranges::max(hosts) + 1;
  std::string words = counted(count, "host");
  for (int host = 0; host < std::min(count, kMostHostsShown); ++host) {
    const std::vector<int> ranks = ranks_on(hosts, host);
    const HostName& name = names[ranks.front()];
    words += text(host == 0 ? ": " : "; ", std::string(name.begin(), std::ranges::find(name, 0)),
                  " has ", detail::name_ranks(ranks));
  }
  return count > kMostHostsShown ? text(words, "; and so on") : words;
}

std::string describe_routes(const std::vector<int>& hosts, int rank) {
  std::vector<int> neighbours = ranks_on(hosts, hosts[rank]);
  const int64_t remote = std::ssize(hosts) - std::ssize(neighbours);
  std::erase(neighbours, rank);
  const std::string near = text("shared memory with ", detail::name_ranks(neighbours));
  const std::string far = text("the network with ", counted(remote, "other rank"));
  return text("rank ", rank, " uses ",
              remote == 0          ? near
              : neighbours.empty() ? far
                                   : text(near, ", and ", far));
}

absl::StatusOr<std::vector<Finding>> join_and_look(const InitOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init(options));
  HostName own{};
  gethostname(reinterpret_cast<char*>(own.data()), own.size() - 1);
  std::vector<HostName> names(world.size());
  const Buffer all{names.data(), std::ssize(own) * world.size(), DType::kUInt8};
  FUNCOL_RETURN_IF_ERROR(world.all_gather(as_buffer(own), all).wait());
  const std::vector<int> hosts = world.hosts();
  std::vector<Finding> findings{
      {"hosts", Finding::Status::kOk, describe_hosts(hosts, names)},
      {"routes", Finding::Status::kOk, describe_routes(hosts, world.rank())}};
  const std::string network = detail::communicator_of(world).engine().backend().describe_network();
  if (!network.empty()) findings.push_back({"network", Finding::Status::kOk, network});
  return findings;
}

// With no job to join, this host's first interface stands for the one that would lead to the store.
Finding survey_network(const detail::Settings& settings, bool needed) {
  const absl::StatusOr<std::string> found = detail::net::survey_network(settings);
  if (found.ok()) return {"network", Finding::Status::kOk, *found};
  return {"network", needed ? Finding::Status::kProblem : Finding::Status::kNote,
          std::string(found.status().message()),
          "A job on several hosts needs this, and so does the backend net."};
}

}  // namespace

std::vector<Finding> check_routes(const std::string& backend) {
  // Host tensors take the same routes under nccl, and the GPUs have their own checks.
  InitOptions options{.backend = backend == "nccl" ? std::string_view("auto") : backend};
  if (detail::variable("FUNCOL_TIMEOUT").empty()) options.timeout = kJoinLimit;
  const absl::StatusOr<detail::Settings> settings = detail::configure(options);
  // The launcher's check reports variables that are wrong whatever the backend.
  if (!settings.ok() && !detail::configure({}).ok()) return {};
  if (settings.ok() && settings->size == 1) return {survey_network(*settings, backend == "net")};
  const absl::StatusOr<std::vector<Finding>> findings = join_and_look(options);
  if (findings.ok()) return *findings;
  return {{"routes", Finding::Status::kProblem, std::string(findings.status().message()),
           "Run doctor on every rank of the job. Each host needs libfabric, and must reach the "
           "others on any TCP port."}};
}

}  // namespace funcol::tools
