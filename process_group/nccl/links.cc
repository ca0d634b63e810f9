// Making communicators, watching them, and tearing them down.
#include "nccl/links.h"

#include <absl/time/clock.h>

#include <algorithm>

#include "base/deadline.h"
#include "base/status.h"
#include "base/thread.h"

namespace funcol::detail::nccl {
namespace {

// How long a launch may keep the mutex before it counts as stuck inside NCCL.
constexpr absl::Duration kLongestLaunch = absl::Milliseconds(100);

// Stopping one communicator can wait for another's stuck kernel.
template <class Stop>
void stop_together(const NcclApi& nccl, const std::vector<ncclComm_t>& comms, Stop stop) {
  const bool grouped = comms.size() > 1 && nccl.ncclGroupStart() == ncclSuccess;
  for (ncclComm_t comm : comms) stop(comm);
  if (grouped) nccl.ncclGroupEnd();
}

void finalize_and_destroy(const NcclApi& nccl, ncclComm_t comm) {
  ncclResult_t state = nccl.ncclCommFinalize(comm);
  while (state == ncclSuccess || state == ncclInProgress) {
    if (exiting()) return;
    if (nccl.ncclCommGetAsyncError(comm, &state) != ncclSuccess) break;
    if (state == ncclSuccess) {
      nccl.ncclCommDestroy(comm);
      return;
    }
    absl::SleepFor(absl::Microseconds(100));
  }
  // Destroying a communicator in any other state would free nothing.
  nccl.ncclCommAbort(comm);
}

}  // namespace

std::shared_ptr<Link> Links::find(const Key& key) const {
  const std::lock_guard lock(table_mutex_);
  const auto found = links_.find(key);
  return found == links_.end() ? nullptr : found->second;
}

std::shared_ptr<Link> Links::add(const Key& key) {
  const std::lock_guard lock(table_mutex_);
  return links_[key] = std::make_shared<Link>();
}

absl::Status Links::connect(Link& link, const ncclUniqueId& id, int rank, int size) {
  // Blocking, since a communicator that is not starts a thread for each launch.
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  const ncclResult_t started = nccl_.ncclCommInitRankConfig(&link.made, size, id, rank, &config);
  [[maybe_unused]] static const bool watching = (watch_for_exit(), true);
  return adopt(link, settle(started, link.made, "connecting the ranks' GPUs"));
}

absl::Status Links::split(Link& parent, Link* child, int color, int rank) {
  constexpr std::string_view kAction = "splitting a communicator";
  // With no colour NCCL writes null here, perhaps late.
  Link& target = child != nullptr ? *child : parent;
  const std::lock_guard lock(launch_mutex_);
  if (doomed()) return cause();
  const ncclResult_t started = nccl_.ncclCommSplit(
      parent.comm, child != nullptr ? color : NCCL_SPLIT_NOCOLOR, rank, &target.made, nullptr);
  absl::Status outcome = settle(started, parent.comm, kAction);
  if (child == nullptr || (started == ncclInProgress && !outcome.ok())) return outcome;
  if (outcome.ok()) outcome = settle(ncclInProgress, child->made, kAction);
  return adopt(*child, outcome);
}

// Even a failed set-up may leave a handle, which has to be aborted.
absl::Status Links::adopt(Link& link, absl::Status outcome) {
  const std::lock_guard lock(table_mutex_);
  const bool listed = std::any_of(links_.begin(), links_.end(),
                                  [&](const auto& entry) { return entry.second.get() == &link; });
  if (outcome.ok() && (doomed() || !listed)) {
    outcome = doomed() ? cause_ : absl::AbortedError("the group was destroyed");
  }
  if (outcome.ok()) {
    link.comm = link.made;
  } else if (link.made != nullptr) {
    tear_down({link.made}, true, true);
  }
  return outcome;
}

// NCCL_COMM_BLOCKING=0 can make any call return early.
absl::Status Links::settle(ncclResult_t result, ncclComm_t comm, std::string_view action) const {
  while (result == ncclInProgress) {
    if (doomed()) return cause();
    FUNCOL_RETURN_IF_ERROR(nccl_.check(nccl_.ncclCommGetAsyncError(comm, &result), action));
    if (result == ncclInProgress) std::this_thread::yield();
  }
  return nccl_.check(result, action);
}

bool Links::look_for_errors() {
  const std::unique_lock launching(launch_mutex_, std::try_to_lock);
  if (!launching) return false;
  if (const absl::Status error = asynchronous_error(); !error.ok()) doom(error);
  return true;
}

absl::Status Links::asynchronous_error() const {
  constexpr std::string_view kAction = "a collective failed";
  const std::lock_guard lock(table_mutex_);
  for (const auto& [key, link] : links_) {
    if (link->comm == nullptr) continue;
    ncclResult_t state = ncclSuccess;
    FUNCOL_RETURN_IF_ERROR(nccl_.check(nccl_.ncclCommGetAsyncError(link->comm, &state), kAction));
    if (state != ncclInProgress) FUNCOL_RETURN_IF_ERROR(nccl_.check(state, kAction));
  }
  return absl::OkStatus();
}

void Links::doom(const absl::Status& cause) {
  const std::lock_guard lock(table_mutex_);
  if (doomed()) return;
  cause_ = cause;
  doomed_at_ = monotonic_now();
  doomed_.store(true);
}

absl::Status Links::cause() const {
  const std::lock_guard lock(table_mutex_);
  return cause_;
}

void Links::abort_if_doomed() {
  if (!doomed()) return;
  const std::unique_lock launching(launch_mutex_, std::try_to_lock);
  const std::lock_guard lock(table_mutex_);
  if (launching) {
    std::vector<ncclComm_t> comms;
    bool in_graph = false;
    for (const auto& [key, link] : links_) {
      if (link->comm != nullptr) comms.push_back(std::exchange(link->comm, nullptr));
      in_graph |= link->graphs.use_count() > 1;
    }
    tear_down(std::move(comms), true, !in_graph);
  } else if (nccl_.revoke != nullptr && monotonic_now() - doomed_at_ > kLongestLaunch &&
             !std::exchange(revoked_, true)) {
    std::vector<ncclComm_t> comms;
    for (const auto& [key, link] : links_) {
      if (link->comm != nullptr) comms.push_back(link->comm);
    }
    stop_together(nccl_, comms, [&](ncclComm_t comm) { nccl_.revoke(comm, 0); });
  }
}

void Links::close(const void* group, bool failed) {
  const std::lock_guard lock(table_mutex_);
  // A doomed communicator goes with the others.
  if (doomed()) return;
  std::erase_if(links_, [&](const auto& entry) {
    const auto& [key, link] = entry;
    if (key.first != group) return false;
    if (link->comm != nullptr) tear_down({link->comm}, failed, link->graphs.use_count() == 1);
    return true;
  });
}

// Each has its own thread, since ranks may destroy their groups in different orders.
void Links::tear_down(std::vector<ncclComm_t> comms, bool abort, bool awaited) {
  if (comms.empty()) return;
  std::promise<void> done;
  std::erase_if(teardowns_,
                [](const Teardown& old) { return old.ends_within(absl::ZeroDuration()); });
  Teardown& teardown = teardowns_.emplace_back();
  teardown.done = done.get_future();
  teardown.awaited = awaited;
  absl::StatusOr<std::thread> thread = start_background_thread(
      "funcol-teardown", [&nccl = nccl_, &gpu = gpu_, comms = std::move(comms), abort,
                          done = std::move(done)]() mutable {
        if (!exiting()) {
          const Gpu::Scope scope(gpu);
          if (abort) {
            stop_together(nccl, comms, nccl.ncclCommAbort);
          } else {
            finalize_and_destroy(nccl, comms.front());
          }
        }
        done.set_value();
      });
  if (thread.ok()) teardown.thread = *std::move(thread);
}

bool Links::await_teardown(absl::Duration limit) {
  std::list<Teardown> teardowns;
  {
    const std::lock_guard lock(table_mutex_);
    teardowns.swap(teardowns_);
  }
  const Deadline deadline(limit);
  return std::all_of(teardowns.begin(), teardowns.end(), [&](const Teardown& teardown) {
    return !teardown.awaited || teardown.ends_within(deadline.remaining());
  });
}

Links::Teardown::~Teardown() {
  if (!thread.joinable()) return;
  if (ends_within(absl::ZeroDuration())) {
    thread.join();
  } else {
    thread.detach();
  }
}

bool Links::Teardown::ends_within(absl::Duration limit) const {
  return done.wait_for(absl::ToChronoMicroseconds(limit)) == std::future_status::ready;
}

}  // namespace funcol::detail::nccl
