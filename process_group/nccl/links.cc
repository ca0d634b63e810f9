// Making communicators and watching them.
#include "nccl/links.h"

#include <thread>
#include <vector>

#include "base/file_descriptor.h"
#include "base/status.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {

std::shared_ptr<Link> Links::find(const Key& key) const {
  const std::lock_guard lock(table_mutex_);
  const auto found = links_.find(key);
  return found == links_.end() ? nullptr : found->second;
}

std::shared_ptr<Link> Links::add(const Key& key) {
  const std::lock_guard lock(table_mutex_);
  return links_[key] = std::make_shared<Link>();
}

absl::Status Links::call_nccl(absl::FunctionRef<absl::Status()> call) {
  const std::lock_guard lock(launches_->mutex);
  return doomed() ? cause() : call();
}

absl::Status Links::connect(Link& link, const ncclUniqueId& id, int rank, int size) {
  reserve_standard_streams();
  return call_nccl([&] {
    // Blocking, since a communicator that is not starts a thread for each launch.
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    const ncclResult_t started = nccl_.ncclCommInitRankConfig(&link.comm, size, id, rank, &config);
    [[maybe_unused]] static const bool watching = (watch_for_exit(), true);
    FUNCOL_RETURN_IF_ERROR(settle(started, link.comm, "connecting the ranks' GPUs"));
    mark_connected(link);
    return absl::OkStatus();
  });
}

absl::Status Links::split(const Link& parent, Link& child, int color, int rank) {
  constexpr std::string_view kAction = "splitting a communicator";
  reserve_standard_streams();
  return call_nccl([&] {
    ncclResult_t state = nccl_.ncclCommSplit(parent.comm, color, rank, &child.comm, nullptr);
    // A split that is not blocking reports success at once. Only the parent's state tells.
    if (state == ncclSuccess) {
      FUNCOL_RETURN_IF_ERROR(
          nccl_.check(nccl_.ncclCommGetAsyncError(parent.comm, &state), kAction));
    }
    FUNCOL_RETURN_IF_ERROR(settle(state, parent.comm, kAction));
    mark_connected(child);
    return absl::OkStatus();
  });
}

void Links::mark_connected(Link& link) {
  const std::lock_guard lock(table_mutex_);
  link.connected = true;
}

// NCCL_COMM_BLOCKING=0 can make any call return early.
absl::Status Links::settle(ncclResult_t result, ncclComm_t comm, std::string_view action) {
  if (result == ncclInProgress) launches_->non_blocking.store(true);
  while (result == ncclInProgress) {
    if (doomed()) return cause();
    FUNCOL_RETURN_IF_ERROR(nccl_.check(nccl_.ncclCommGetAsyncError(comm, &result), action));
    if (result == ncclInProgress) std::this_thread::yield();
  }
  return nccl_.check(result, action);
}

std::optional<absl::Status> Links::poll(const Link& link) const {
  constexpr std::string_view kAction = "a collective failed";
  // Polling a communicator that is not blocking ends its last launch; otherwise it only reads.
  std::unique_lock launching(launches_->mutex, std::defer_lock);
  if (launches_->non_blocking.load() && !launching.try_lock()) return std::nullopt;
  // No teardown starts while this is held.
  const std::lock_guard lock(table_mutex_);
  if (doomed()) return cause_;
  if (!link.connected) return absl::OkStatus();
  ncclResult_t state = ncclSuccess;
  FUNCOL_RETURN_IF_ERROR(nccl_.check(nccl_.ncclCommGetAsyncError(link.comm, &state), kAction));
  return state == ncclInProgress ? absl::OkStatus() : nccl_.check(state, kAction);
}

void Links::poll_graphs() {
  std::vector<std::shared_ptr<Link>> captured;
  {
    const std::lock_guard lock(table_mutex_);
    for (const auto& [key, link] : links_) {
      if (link->in_graph()) captured.push_back(link);
    }
  }
  for (const std::shared_ptr<Link>& link : captured) {
    if (const absl::Status error = poll(*link).value_or(absl::OkStatus()); !error.ok()) doom(error);
  }
}

void Links::doom(const absl::Status& cause) {
  const std::lock_guard lock(table_mutex_);
  if (doomed()) return;
  cause_ = cause;
  doomed_.store(true);
}

absl::Status Links::cause() const {
  const std::lock_guard lock(table_mutex_);
  return cause_;
}

void Links::abort_if_doomed() {
  if (!doomed()) return;
  const std::lock_guard lock(table_mutex_);
  std::vector<std::shared_ptr<Link>> all;
  all.reserve(links_.size());
  for (const auto& [key, link] : links_) all.push_back(link);
  if (!all.empty() && teardowns_.abort(std::move(all), launches_)) links_.clear();
}

void Links::close(Communicator& group) {
  const std::lock_guard lock(table_mutex_);
  // A doomed communicator goes with the others.
  if (doomed()) return;
  std::erase_if(links_, [&](const auto& entry) {
    const auto& [key, link] = entry;
    if (key.first != &group) return false;
    if (!std::exchange(link->connected, false)) return true;
    if (group.health().failed()) {
      // No launch is for this link any more, so the abort has none to wait for.
      teardowns_.abort({link}, std::make_shared<LaunchLock>());
    } else {
      teardowns_.destroy(link, HostBarrier(group, key.second));
    }
    return true;
  });
}

void Links::discard(const Key& key) {
  const std::lock_guard lock(table_mutex_);
  if (!doomed()) teardowns_.destroy(links_.extract(key).mapped(), HostBarrier());
}

}  // namespace funcol::detail::nccl
