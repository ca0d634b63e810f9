#include "launch/nodes.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "base/deadline.h"
#include "base/job_name.h"
#include "base/lists.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/status.h"
#include "base/variable.h"
#include "store/secret.h"

namespace funcol::tools {
namespace {

using detail::Deadline;
using detail::invalid;
using detail::text;

// Each node needs a rank, and ranks are numbered in 16 bits.
constexpr int kMostNodes = 65535;
// For node 0 to say who is missing, and then for the other nodes to read its message.
constexpr absl::Duration kNodeVerdictLimit = absl::Seconds(2);
constexpr absl::Duration kNextStorePause = absl::Milliseconds(100);

constexpr char kNodeCountKey[] = "funcol/nodes/count";
constexpr char kArrivalsKey[] = "funcol/nodes/arrivals";
// Wakes node 0: all nodes have come, or a node can wait no longer.
constexpr char kBellKey[] = "funcol/nodes/bell";

std::string claim_key(int node) { return text("funcol/nodes/claim/", node); }
std::string ranks_key(int node) { return text("funcol/nodes/ranks/", node); }
// "JOB_ID FIRST_RANK WORLD_SIZE", or else which nodes are missing.
std::string share_key(int node) { return text("funcol/nodes/share/", node); }

// Empty if the key is not set within `timeout`.
absl::StatusOr<std::string> value_if_set(Store& store, const std::string& key,
                                         absl::Duration timeout = absl::ZeroDuration()) {
  absl::StatusOr<std::string> value = store.get(key, timeout);
  if (absl::IsDeadlineExceeded(value.status())) return std::string();
  return value;
}

// Each node's number of ranks, or 0 for a node that has not come.
absl::StatusOr<std::vector<int>> collect_sizes(Store& store, const LaunchOptions& options) {
  FUNCOL_RETURN_IF_ERROR(store.set(kNodeCountKey, text(options.nodes)));
  FUNCOL_RETURN_IF_ERROR(value_if_set(store, kBellKey, options.join_timeout).status());
  std::vector<int> sizes = {options.ranks};
  for (int node = 1; node < options.nodes; ++node) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t ranks, store.add(ranks_key(node), 0));
    sizes.push_back(static_cast<int>(ranks));
  }
  return sizes;
}

absl::Status report_missing(Store& store, const std::vector<int>& sizes,
                            const std::vector<int>& missing) {
  const std::string message = text(name_nodes(missing), " of ", sizes.size(),
                                   " did not arrive in time; start each with its own --node-rank");
  for (int node = 1; node < std::ssize(sizes); ++node) {
    store.set(share_key(node), message).IgnoreError();
  }
  const Deadline stay(kNodeVerdictLimit);
  for (int node = 1; node < std::ssize(sizes); ++node) {
    if (sizes[node] > 0) store.get(node_left_key(node), stay.remaining()).IgnoreError();
  }
  return absl::DeadlineExceededError(message);
}

absl::StatusOr<NodeShare> lead_nodes(const LaunchOptions& options) {
  NodeShare share{.job_id = detail::random_id(), .world_size = options.ranks};
  const std::string job = detail::job_name(text(share.job_id), "");
  const std::string secret = detail::variable(detail::store::kSecretVariable);
  FUNCOL_ASSIGN_OR_RETURN(
      share.server,
      TcpStoreServer::listen(
          {.host = options.host, .port = options.port, .job = job, .secret = secret}));
  share.store_port = share.server->port();
  if (options.nodes == 1) return share;

  FUNCOL_ASSIGN_OR_RETURN(const std::shared_ptr<Store> store,
                          reach_node_zero(options, options.join_timeout));
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int> sizes, collect_sizes(*store, options));
  std::vector<int> missing;
  for (int node = 1; node < options.nodes; ++node) {
    if (sizes[node] == 0) missing.push_back(node);
    share.world_size += sizes[node];
  }
  if (!missing.empty()) return report_missing(*store, sizes, missing);
  for (int node = 1, first = options.ranks; node < options.nodes; first += sizes[node++]) {
    FUNCOL_RETURN_IF_ERROR(
        store->set(share_key(node), text(share.job_id, ' ', first, ' ', share.world_size)));
  }
  return share;
}

// Returns false for a store that awaits no nodes, or for the store of an earlier job that this node
// has left.
absl::StatusOr<bool> claim_node(Store& store, const LaunchOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(const std::string left, value_if_set(store, node_left_key(options.node)));
  if (!left.empty()) return false;
  FUNCOL_ASSIGN_OR_RETURN(const std::string nodes,
                          value_if_set(store, kNodeCountKey, kNodeVerdictLimit));
  if (nodes.empty()) return false;
  if (nodes != text(options.nodes)) {
    return absl::FailedPreconditionError(text("node 0 has --nnodes ", nodes, ", and node ",
                                              options.node, " has --nnodes ", options.nodes));
  }
  FUNCOL_ASSIGN_OR_RETURN(const int64_t claims, store.add(claim_key(options.node), 1));
  if (claims == 1) return true;
  return absl::FailedPreconditionError(
      text("node ", options.node, " has joined this job already; give each launcher its own ",
           "--node-rank, or start node 0 again"));
}

absl::StatusOr<std::shared_ptr<Store>> enter_job(const LaunchOptions& options,
                                                 const Deadline& deadline) {
  while (true) {
    absl::StatusOr<std::shared_ptr<Store>> store =
        reach_node_zero(options, std::max(deadline.remaining(), kNextStorePause));
    if (absl::IsDeadlineExceeded(store.status())) {
      return detail::with_context(store.status(), "node 0 did not arrive");
    }
    FUNCOL_RETURN_IF_ERROR(store.status());
    const absl::StatusOr<bool> claimed = claim_node(**store, options);
    if (claimed.value_or(false)) return store;
    if (!absl::IsUnavailable(claimed.status())) FUNCOL_RETURN_IF_ERROR(claimed.status());
    absl::SleepFor(kNextStorePause);
    if (deadline.passed()) {
      return absl::DeadlineExceededError(text("node 0 did not arrive: the store at ",
                                              detail::endpoint_text(options.host, options.port),
                                              " is another job's"));
    }
  }
}

absl::StatusOr<std::string> await_share(Store& store, const LaunchOptions& options,
                                        const Deadline& deadline) {
  FUNCOL_RETURN_IF_ERROR(store.add(ranks_key(options.node), options.ranks).status());
  FUNCOL_ASSIGN_OR_RETURN(const int64_t arrivals, store.add(kArrivalsKey, 1));
  if (arrivals == options.nodes - 1) FUNCOL_RETURN_IF_ERROR(store.set(kBellKey, "1"));
  absl::StatusOr<std::string> words = store.get(share_key(options.node), deadline.remaining());
  if (!absl::IsDeadlineExceeded(words.status())) return words;
  FUNCOL_RETURN_IF_ERROR(store.set(kBellKey, "1"));
  return store.get(share_key(options.node), kNodeVerdictLimit);
}

absl::StatusOr<NodeShare> follow_node_zero(const LaunchOptions& options) {
  const Deadline deadline(options.join_timeout);
  FUNCOL_ASSIGN_OR_RETURN(const std::shared_ptr<Store> store, enter_job(options, deadline));
  const absl::StatusOr<std::string> words = await_share(*store, options, deadline);
  if (!words.ok()) {
    return detail::with_context(words.status(), "node 0 left or stalled before all nodes had come");
  }
  NodeShare share{.store_port = options.port};
  const std::vector<std::string> numbers = absl::StrSplit(*words, ' ');
  if (numbers.size() == 3 && absl::SimpleAtoi(numbers[0], &share.job_id) &&
      absl::SimpleAtoi(numbers[1], &share.first_rank) &&
      absl::SimpleAtoi(numbers[2], &share.world_size)) {
    return share;
  }
  store->set(node_left_key(options.node), "1").IgnoreError();
  return absl::DeadlineExceededError(*words);
}

}  // namespace

absl::Status check_node_options(const LaunchOptions& options) {
  if (options.nodes < 1 || options.nodes > kMostNodes) {
    return invalid("the number of nodes must be from 1 to ", kMostNodes, ", not ", options.nodes);
  }
  if (options.node < 0 || options.node >= options.nodes) {
    return invalid("the node's rank must be from 0 to ", options.nodes - 1, ", not ", options.node);
  }
  if (options.nodes == 1) return absl::OkStatus();
  if (options.port == 0) return invalid("a job on several nodes needs its store's port");
  if (detail::variable(detail::store::kSecretVariable).empty() &&
      !detail::is_loopback_everywhere(options.host)) {
    return detail::store::secret_needed(detail::endpoint_text(options.host, options.port));
  }
  return absl::OkStatus();
}

absl::StatusOr<NodeShare> gather_nodes(const LaunchOptions& options) {
  return options.node == 0 ? lead_nodes(options) : follow_node_zero(options);
}

absl::StatusOr<std::shared_ptr<Store>> reach_node_zero(const LaunchOptions& options,
                                                       absl::Duration timeout) {
  const std::string secret = detail::variable(detail::store::kSecretVariable);
  return connect_tcp_store(options.host, options.port, {.timeout = timeout, .secret = secret});
}

std::string name_nodes(const std::vector<int>& nodes) {
  return absl::StrReplaceAll(detail::name_ranks(nodes), {{"rank", "node"}});
}

std::string node_left_key(int node) { return text("funcol/nodes/left/", node); }

}  // namespace funcol::tools
