#include "launch/node_watch.h"

#include <absl/time/clock.h>

#include <chrono>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "base/socket.h"
#include "base/status.h"
#include "base/thread.h"
#include "bootstrap/launchers.h"
#include "bootstrap/restart_rounds.h"
#include "launch/messages.h"
#include "launch/nodes.h"
#include "store/protocol.h"

namespace funcol::tools {
namespace {

using detail::Deadline;
using detail::text;

constexpr std::chrono::milliseconds kBeatInterval(500);
constexpr absl::Duration kExchangeLimit = absl::Seconds(2);
// How long node 0 stays for launchers that have fallen silent, in a healthy job and in a failed
// job.
constexpr absl::Duration kSilenceLimit = absl::Seconds(10);
constexpr absl::Duration kSilenceLimitAfterFailure = absl::Seconds(2);
constexpr absl::Duration kOutlastPause = absl::Milliseconds(20);

// Every node except node 0 raises this counter.
constexpr char kBeatsKey[] = "funcol/nodes/beats";

}  // namespace

absl::Status NodeWatch::start() {
  if (options_.nodes == 1) return absl::OkStatus();
  FUNCOL_ASSIGN_OR_RETURN(thread_,
                          detail::start_background_thread("funcol-nodes", [this] { watch(); }));
  return absl::OkStatus();
}

void NodeWatch::report_failure(const std::string& description) {
  const std::lock_guard lock(mutex_);
  if (own_failure_.empty()) own_failure_ = text("on node ", options_.node, ", ", description);
  changed_.notify_one();
}

void NodeWatch::report_exit(int rank) {
  if (options_.nodes > 1) {
    const std::lock_guard lock(mutex_);
    own_exit_ = rank;
    changed_.notify_one();
  } else if (options_.ranks > 1) {
    LaunchOptions served = options_;
    served.port = share_.store_port;
    const absl::StatusOr<std::shared_ptr<Store>> store = reach_node_zero(served, kExchangeLimit);
    if (store.ok()) exchange_exits(**store, rank).IgnoreError();
  }
}

std::string NodeWatch::finish(const SignalForwarding& signals) {
  stop();
  if (options_.node == 0 && store_ != nullptr) outlast_others(signals);
  return others_failure_;
}

void NodeWatch::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
}

void NodeWatch::watch() {
  std::string own_failure;
  int own_exit = -1;
  for (bool leaving = false; !leaving;) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, kBeatInterval, [&] {
        return stopping_ || own_failure != own_failure_ || own_exit != own_exit_;
      });
      own_failure = own_failure_;
      own_exit = own_exit_;
      leaving = stopping_;
    }
    const absl::Status exchanged = exchange(own_failure, own_exit, leaving);
    if (exchanged.ok()) continue;
    store_ = nullptr;
    // A store that is merely silent is left to the ranks, which have a time limit of their own.
    if (!absl::IsAborted(exchanged) && !absl::IsPermissionDenied(exchanged)) continue;
    if (!leaving && !failure_known_ && own_failure.empty()) {
      note_failure("node 0's launcher has gone");
    }
    return;
  }
}

absl::Status NodeWatch::exchange(const std::string& own_failure, int own_exit, bool leaving) {
  if (store_ == nullptr) {
    if (store_has_closed()) return absl::AbortedError("the store has closed");
    FUNCOL_ASSIGN_OR_RETURN(store_, reach_node_zero(options_, kExchangeLimit));
    // Whatever answers on that port later may be the next job's store.
    FUNCOL_ASSIGN_OR_RETURN(const std::string job,
                            store_->get(detail::store::kJobKey, kExchangeLimit));
    if (job != detail::job_name(text(share_.job_id), "")) return absl::AbortedError(job);
  }
  if (!own_failure.empty() && !reported_) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t failures, store_->add(kNodeFailuresKey, 1));
    reported_ = true;
    if (failures == 1) {
      failure_known_ = true;
      FUNCOL_RETURN_IF_ERROR(store_->set(kFirstNodeFailureKey, own_failure));
    }
  }
  FUNCOL_RETURN_IF_ERROR(learn_first_failure());
  FUNCOL_RETURN_IF_ERROR(exchange_exits(*store_, own_exit));
  if (options_.node == 0) return absl::OkStatus();
  if (!leaving) return store_->add(kBeatsKey, 1).status();
  return store_->set(node_left_key(options_.node), "1");
}

absl::Status NodeWatch::exchange_exits(Store& store, int own_exit) {
  if (exit_known_) return absl::OkStatus();
  const std::string prefix = detail::job_key_prefix(text(share_.job_id));
  if (own_exit >= 0) {
    FUNCOL_RETURN_IF_ERROR(detail::announce_exit(store, prefix, share_.world_size, own_exit));
    exit_known_ = true;
  } else if (options_.max_restarts > 0) {
    const absl::StatusOr<int> rank = detail::announced_exit(store, prefix, share_.world_size);
    if (!rank.ok()) return absl::IsNotFound(rank.status()) ? absl::OkStatus() : rank.status();
    send_message(socket_, Order{.exited_rank = *rank}, MSG_DONTWAIT);
    exit_known_ = true;
  }
  return absl::OkStatus();
}

absl::Status NodeWatch::learn_first_failure() {
  if (failure_known_) return absl::OkStatus();
  FUNCOL_ASSIGN_OR_RETURN(const int64_t failures, store_->add(kNodeFailuresKey, 0));
  if (failures == 0) return absl::OkStatus();
  note_failure(store_->get(kFirstNodeFailureKey, kExchangeLimit).value_or("another node failed"));
  return absl::OkStatus();
}

bool NodeWatch::store_has_closed() const {
  const auto addresses = detail::resolve(options_.host, options_.port);
  if (!addresses.ok()) return false;
  bool refused = false;
  for (const detail::SocketAddress& address : *addresses) {
    const absl::Status answer = detail::connect_to(address, Deadline(kExchangeLimit)).status();
    // The store may be behind an address that is silent for now.
    if (answer.ok() || absl::IsDeadlineExceeded(answer)) return false;
    refused = refused || absl::IsNotFound(answer);
  }
  return refused;
}

void NodeWatch::note_failure(std::string description) {
  failure_known_ = true;
  others_failure_ = std::move(description);
  send_message(socket_, Order{.other_node_failed = true}, MSG_DONTWAIT);
}

void NodeWatch::outlast_others(const SignalForwarding& signals) {
  std::vector<int> running(options_.nodes - 1);
  std::iota(running.begin(), running.end(), 1);
  // The other nodes may have had the same signal, and be using their grace.
  std::optional<Deadline> after_signal;
  int64_t beats = 0;
  absl::Duration last_beat = detail::monotonic_now();
  while (true) {
    // A node reports its failure before it leaves, so departures are read first.
    while (!running.empty() && node_has_left(*store_, running.back())) running.pop_back();
    const absl::StatusOr<int64_t> latest = store_->add(kBeatsKey, 0);
    if (!latest.ok() || !learn_first_failure().ok() || running.empty()) return;
    if (std::exchange(beats, *latest) != *latest) last_beat = detail::monotonic_now();
    const absl::Duration limit = failure_known_ ? kSilenceLimitAfterFailure : kSilenceLimit;
    if (!after_signal && signals.stop_signal() != 0) after_signal.emplace(options_.stop_grace);
    if (detail::monotonic_now() - last_beat > limit || (after_signal && after_signal->passed()))
      break;
    absl::SleepFor(kOutlastPause);
  }
  if (failure_known_) return;
  std::erase_if(running, [&](int node) { return node_has_left(*store_, node); });
  if (!running.empty()) others_failure_ = text(name_nodes(running), " fell silent");
}

}  // namespace funcol::tools
