// Making communicators and watching them.
#include "nccl/comm_cache.h"

#include <thread>
#include <vector>

#include "base/file_descriptor.h"
#include "base/status.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {

std::shared_ptr<Comm> CommCache::find(const Key& key) const {
  const std::lock_guard lock(table_mutex_);
  const auto found = comms_.find(key);
  return found == comms_.end() ? nullptr : found->second;
}

std::shared_ptr<Comm> CommCache::add(const Key& key) {
  const std::lock_guard lock(table_mutex_);
  return comms_[key] = std::make_shared<Comm>();
}

absl::Status CommCache::call_nccl(absl::FunctionRef<absl::Status()> call) {
  const std::lock_guard lock(launches_->mutex);
  return aborting() ? cause() : call();
}

absl::Status CommCache::set_up(Comm& comm, absl::FunctionRef<absl::Status()> call) {
  reserve_standard_streams();
  return call_nccl([&] {
    FUNCOL_RETURN_IF_ERROR(call());
    const std::lock_guard lock(table_mutex_);
    comm.connected = true;
    return absl::OkStatus();
  });
}

absl::Status CommCache::connect(Comm& comm, const ncclUniqueId& id, int rank, int size) {
  return set_up(comm, [&] {
    // Blocking, since a non-blocking communicator starts a thread for each launch.
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    const ncclResult_t started =
        nccl_.ncclCommInitRankConfig(&comm.handle, size, id, rank, &config);
    [[maybe_unused]] static const bool watching = (watch_for_exit(), true);
    return settle(started, comm.handle, "connecting the ranks' GPUs");
  });
}

absl::Status CommCache::split(const Comm& parent, Comm& child, int color, int rank) {
  constexpr std::string_view kAction = "splitting a communicator";
  return set_up(child, [&] {
    ncclResult_t state = nccl_.ncclCommSplit(parent.handle, color, rank, &child.handle, nullptr);
    // A non-blocking split reports success at once; only the parent's state shows the outcome.
    if (state == ncclSuccess) {
      FUNCOL_RETURN_IF_ERROR(
          nccl_.check(nccl_.ncclCommGetAsyncError(parent.handle, &state), kAction));
    }
    return settle(state, parent.handle, kAction);
  });
}

// Polls until the call has finished, since NCCL_COMM_BLOCKING=0 can make any call return early.
absl::Status CommCache::settle(ncclResult_t result, ncclComm_t handle, std::string_view action) {
  if (result == ncclInProgress) launches_->non_blocking.store(true);
  while (result == ncclInProgress) {
    if (aborting()) return cause();
    FUNCOL_RETURN_IF_ERROR(nccl_.check(nccl_.ncclCommGetAsyncError(handle, &result), action));
    if (result == ncclInProgress) std::this_thread::yield();
  }
  return nccl_.check(result, action);
}

std::optional<absl::Status> CommCache::poll(const Comm& comm) const {
  constexpr std::string_view kAction = "a collective failed";
  // Polling a non-blocking communicator completes its last launch, and so needs the launch mutex.
  std::unique_lock launching(launches_->mutex, std::defer_lock);
  if (launches_->non_blocking.load() && !launching.try_lock()) return std::nullopt;
  // No teardown starts while the table mutex is held.
  const std::lock_guard lock(table_mutex_);
  if (aborting()) return cause_;
  if (!comm.connected) return absl::OkStatus();
  ncclResult_t state = ncclSuccess;
  FUNCOL_RETURN_IF_ERROR(nccl_.check(nccl_.ncclCommGetAsyncError(comm.handle, &state), kAction));
  return state == ncclInProgress ? absl::OkStatus() : nccl_.check(state, kAction);
}

void CommCache::poll_graphs() {
  std::vector<std::shared_ptr<Comm>> captured;
  {
    const std::lock_guard lock(table_mutex_);
    for (const auto& [key, comm] : comms_) {
      if (comm->in_graph()) captured.push_back(comm);
    }
  }
  for (const std::shared_ptr<Comm>& comm : captured) {
    if (const absl::Status error = poll(*comm).value_or(absl::OkStatus()); !error.ok())
      request_abort(error);
  }
}

void CommCache::request_abort(const absl::Status& cause) {
  const std::lock_guard lock(table_mutex_);
  if (aborting()) return;
  cause_ = cause;
  aborting_.store(true);
}

absl::Status CommCache::cause() const {
  const std::lock_guard lock(table_mutex_);
  return cause_;
}

void CommCache::start_requested_abort() {
  if (!aborting()) return;
  const std::lock_guard lock(table_mutex_);
  std::vector<std::shared_ptr<Comm>> all;
  all.reserve(comms_.size());
  for (const auto& [key, comm] : comms_) all.push_back(comm);
  if (!all.empty() && teardowns_.abort(std::move(all), launches_)) comms_.clear();
}

void CommCache::close(Communicator& group) {
  const std::lock_guard lock(table_mutex_);
  // The pending abort ends the group's communicators with all the others.
  if (aborting()) return;
  std::erase_if(comms_, [&](const auto& entry) {
    const auto& [key, comm] = entry;
    if (key.first != &group) return false;
    if (!std::exchange(comm->connected, false)) return true;
    if (group.health().failed()) {
      // Nothing launches on this communicator any more, so the abort needs no real launch lock.
      teardowns_.abort({comm}, std::make_shared<LaunchLock>());
    } else {
      teardowns_.destroy(comm, HostBarrier(group, key.second));
    }
    return true;
  });
}

void CommCache::discard(const Key& key) {
  const std::lock_guard lock(table_mutex_);
  if (!aborting()) teardowns_.destroy(comms_.extract(key).mapped(), HostBarrier());
}

}  // namespace funcol::detail::nccl
