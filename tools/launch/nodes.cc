#include "launch/nodes.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <filesystem>
#include <memory>
#include <sstream>

#include "base/deadline.h"
#include "base/lists.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/status.h"
#include "base/variable.h"
#include "bootstrap/launchers.h"
#include "bootstrap/store_all_gather.h"
#include "store/secret.h"
#include "store/serve_once_resolved.h"

namespace funcol::tools {
namespace {

using detail::Deadline;
using detail::invalid;
using detail::text;

// Each node needs a rank, and ranks are numbered in 16 bits.
constexpr int kMostNodes = 65535;
// For a new store to show its number of nodes, and for the other nodes to read an error.
constexpr absl::Duration kNodeReplyLimit = absl::Seconds(2);
constexpr absl::Duration kNextStorePause = absl::Milliseconds(100);

// Holds node 0's --nnodes, and then kLauncherProtocol. The key is the same in every release.
constexpr char kNodeCountKey[] = "funcol/nodes/count";
// Change the number with any other key that launchers share. A launcher of 0.1.0 takes these words
// for a part of --nnodes, and shows them in its refusal.
constexpr char kLauncherProtocol[] = " (launcher protocol 3; all nodes need one release of funcol)";
// Holds node 0's --max-restarts, which decides how the ranks meet.
constexpr char kMaxRestartsKey[] = "funcol/nodes/max_restarts";

std::string claim_key(int node) { return text("funcol/nodes/claim/", node); }

// Each node gives its number of ranks, and node 0 gives the job's id before that.
absl::StatusOr<NodeShare> exchange_sizes(Store& store, const LaunchOptions& options,
                                         const Deadline& deadline, const std::string& job_id = "") {
  const auto name = [&](absl::Span<const int> nodes) {
    return text(name_nodes(nodes), " of ", options.nodes);
  };
  detail::StoreAllGather peers(store,
                               {.prefix = "funcol/nodes/sizes/",
                                .rank = options.node,
                                .size = options.nodes,
                                .name = name,
                                .advice = "; start each with its own --node-rank"},
                               deadline);
  FUNCOL_ASSIGN_OR_RETURN(const std::string entries,
                          peers.all_gather(text(job_id, ' ', options.ranks)));
  NodeShare share{.store_port = options.port};
  std::istringstream parser(entries);
  parser >> share.job_id;
  for (int node = 0, ranks = 0; parser >> ranks; ++node) {
    if (node == options.node) share.first_rank = share.world_size;
    share.world_size += ranks;
  }
  return share;
}

// For the nodes that have started their ranks.
void publish_node_failure(Store& store, const absl::Status& failure) {
  if (store.add(kNodeFailuresKey, 1).value_or(0) == 1) {
    store.set(kFirstNodeFailureKey, text(failure.message())).IgnoreError();
  }
}

// How many clients a store that is started now could accept.
int64_t room_for_clients() {
  constexpr int64_t kServersOwn = 8;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  std::error_code ignored;
  const int64_t open =
      std::distance(std::filesystem::directory_iterator("/proc/self/fd", ignored), {});
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT_MAX)) - open - kServersOwn;
}

// A rank that the store could not accept would time out, and be blamed for not arriving.
absl::Status check_room(int64_t room, int clients) {
  if (clients <= room) return absl::OkStatus();
  return detail::system_error(
      text("node 0's launcher cannot open the ", clients, " descriptors that its store needs"),
      EMFILE);
}

absl::StatusOr<NodeShare> lead_nodes(const LaunchOptions& options,
                                     std::optional<TcpStoreServer>& server) {
  const uint64_t job_id = detail::random_id();
  const std::string job = detail::job_name(text(job_id), "");
  const std::string secret = detail::variable(detail::store::kSecretVariable);
  // Counted first, since other nodes' ranks connect as soon as the sizes are known.
  const int64_t room = room_for_clients();
  const auto serve = [&] {
    return TcpStoreServer::listen({options.host, options.port, job, secret});
  };
  FUNCOL_ASSIGN_OR_RETURN(
      server, detail::store::serve_once_resolved(Deadline(options.join_timeout), serve));
  if (options.nodes == 1) {
    FUNCOL_RETURN_IF_ERROR(check_room(room, options.ranks));
    return NodeShare{.job_id = job_id, .store_port = server->port(), .world_size = options.ranks};
  }

  FUNCOL_ASSIGN_OR_RETURN(const std::shared_ptr<Store> store,
                          reach_node_zero(options, options.join_timeout));
  FUNCOL_RETURN_IF_ERROR(store->set(kMaxRestartsKey, text(options.max_restarts)));
  FUNCOL_RETURN_IF_ERROR(store->set(kNodeCountKey, text(options.nodes, kLauncherProtocol)));
  absl::StatusOr<NodeShare> share =
      exchange_sizes(*store, options, Deadline(options.join_timeout), text(job_id));
  if (share.ok()) {
    // Each launcher is a client too, and both ends of node 0's connection are here.
    const absl::Status fits = check_room(room, share->world_size + options.nodes + 1);
    if (fits.ok()) return share;
    publish_node_failure(*store, fits);
    share = fits;
  }
  // The nodes that came have yet to read the error, and the store ends with this launcher.
  const Deadline stay(kNodeReplyLimit);
  for (int node = 1; node < options.nodes; ++node) {
    if (store->add(claim_key(node), 0).value_or(0) == 0) continue;
    store->get(node_left_key(node), stay.remaining()).IgnoreError();
  }
  return share;
}

// Comes before the all-gather, so that a launcher that does not fit is refused without failing the
// job. Returns false for a store that awaits no nodes, or for the store of an earlier job that this
// node has left.
absl::StatusOr<bool> claim_node(Store& store, const LaunchOptions& options) {
  const absl::StatusOr<std::string> count = store.get(kNodeCountKey, kNodeReplyLimit);
  if (absl::IsDeadlineExceeded(count.status())) return false;
  FUNCOL_RETURN_IF_ERROR(count.status());
  if (node_has_left(store, options.node)) return false;
  absl::string_view nodes = *count;
  if (!absl::ConsumeSuffix(&nodes, kLauncherProtocol)) {
    return absl::FailedPreconditionError(
        text("node 0 runs another release of funcol than node ", options.node, kLauncherProtocol));
  }
  if (nodes != text(options.nodes)) {
    return absl::FailedPreconditionError(text("node 0 has --nnodes ", nodes, ", and node ",
                                              options.node, " has --nnodes ", options.nodes));
  }
  FUNCOL_ASSIGN_OR_RETURN(const int64_t restarts, store.add(kMaxRestartsKey, 0));
  if (restarts != options.max_restarts) {
    return absl::FailedPreconditionError(text("node 0 has --max-restarts ", restarts, ", and node ",
                                              options.node, " has --max-restarts ",
                                              options.max_restarts));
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

absl::StatusOr<NodeShare> follow_node_zero(const LaunchOptions& options) {
  const Deadline deadline(options.join_timeout);
  FUNCOL_ASSIGN_OR_RETURN(const std::shared_ptr<Store> store, enter_job(options, deadline));
  absl::StatusOr<NodeShare> share = exchange_sizes(*store, options, deadline);
  if (share.ok()) return share;
  // The last node may have come just as this node gave up, so that the others have started.
  publish_node_failure(*store, share.status());
  store->set(node_left_key(options.node), "1").IgnoreError();
  if (!absl::IsUnavailable(share.status())) return share;
  return detail::with_context(share.status(), "node 0 left or stalled before all nodes had come");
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

absl::StatusOr<NodeShare> gather_nodes(const LaunchOptions& options,
                                       std::optional<TcpStoreServer>& server) {
  return options.node == 0 ? lead_nodes(options, server) : follow_node_zero(options);
}

absl::StatusOr<std::shared_ptr<Store>> reach_node_zero(const LaunchOptions& options,
                                                       absl::Duration timeout) {
  const std::string secret = detail::variable(detail::store::kSecretVariable);
  return connect_tcp_store(options.host, options.port, {.timeout = timeout, .secret = secret});
}

std::string name_nodes(absl::Span<const int> nodes) {
  return absl::StrReplaceAll(detail::name_ranks(nodes), {{"rank", "node"}});
}

std::string node_left_key(int node) { return text("funcol/nodes/left/", node); }

bool node_has_left(Store& store, int node) {
  return store.get(node_left_key(node), absl::ZeroDuration()).ok();
}

}  // namespace funcol::tools
