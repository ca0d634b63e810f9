#include "bootstrap/network_settings.h"

#include <absl/strings/numbers.h>

#include <optional>

#include "base/status.h"
#include "base/variable.h"

namespace funcol::detail {
namespace {

// Heartbeats come ten times in the limit, and a scheduler may hold a thread up for tens of ms.
constexpr absl::Duration kShortestHeartbeatLimit = absl::Milliseconds(100);

absl::Status read_heartbeat_limit(const InitOptions& options, absl::Duration& limit) {
  const std::string words = variable("FUNCOL_HEARTBEAT_LIMIT");
  if (!options.heartbeat_limit && words.empty()) return absl::OkStatus();
  if (options.heartbeat_limit) limit = *options.heartbeat_limit;
  const bool parsed = options.heartbeat_limit || absl::ParseDuration(words, &limit);
  if (parsed && limit >= kShortestHeartbeatLimit && limit != absl::InfiniteDuration()) {
    return absl::OkStatus();
  }
  return invalid(options.heartbeat_limit ? text("the heartbeat limit, ", limit, ",")
                                         : text("FUNCOL_HEARTBEAT_LIMIT=\"", words, '"'),
                 " is not a finite duration of ", kShortestHeartbeatLimit, " or more, such as 30s");
}

}  // namespace

absl::StatusOr<NetworkSettings> read_network_settings(const InitOptions& options,
                                                      const std::string& backend) {
  NetworkSettings network;
  FUNCOL_RETURN_IF_ERROR(read_heartbeat_limit(options, network.heartbeat_limit));

  const std::string ranks = variable("FUNCOL_RANKS_PER_HOST");
  if (!ranks.empty() &&
      (!absl::SimpleAtoi(ranks, &network.ranks_per_host) || network.ranks_per_host < 1)) {
    return invalid("FUNCOL_RANKS_PER_HOST=\"", ranks, "\" is not a positive whole number");
  }
  network.allowed = backend != "shm";
  if (!network.allowed) network.ranks_per_host = 0;
  if (backend == "gloo") network.ranks_per_host = 1;

  network.interface = variable("FUNCOL_SOCKET_IFNAME");
  if (network.interface.empty()) {
    // PyTorch takes a list there.
    const std::string list = variable("GLOO_SOCKET_IFNAME");
    network.interface = list.substr(0, list.find(','));
  }
  const std::string family = variable("FUNCOL_SOCKET_FAMILY");
  network.ipv4 = family.empty() || family == "ipv4";
  network.ipv6 = family.empty() || family == "ipv6";
  if (!network.ipv4 && !network.ipv6) {
    return invalid("FUNCOL_SOCKET_FAMILY=\"", family, "\" is neither ipv4 nor ipv6");
  }
  return network;
}

}  // namespace funcol::detail
