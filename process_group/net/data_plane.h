#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "net/endpoint.h"
#include "net/socket_watcher.h"

namespace funcol::detail::net {

// The endpoint that all of a rank's channels share. The thread that drives the engine moves its
// messages.
class DataPlane {
 public:
  DataPlane(std::unique_ptr<Endpoint> endpoint, std::unique_ptr<SocketWatcher> watcher)
      : endpoint_(std::move(endpoint)), watcher_(std::move(watcher)) {}

  // Guards the endpoint and its connections, since any thread may destroy a channel.
  std::mutex& mutex() { return mutex_; }
  Endpoint& endpoint() const { return *endpoint_; }

  // As Endpoint's `progress`, or `progress_connections`, for a caller that holds the mutex and may
  // look at every peer in turn. Each looks at all peers, so it is skipped for as long as it took.
  void progress_if_due(bool connections) {
    absl::Duration& due = connections ? connections_due_ : messages_due_;
    const absl::Duration start = monotonic_now();
    if (start < due) return;
    connections ? endpoint_->progress_connections() : endpoint_->progress();
    const absl::Duration end = monotonic_now();
    due = end + std::min(end - start, absl::Milliseconds(1));
  }

  // As Backend::prepare_to_sleep.
  bool prepare_to_sleep() {
    const std::lock_guard lock(mutex_);
    awaited_.clear();
    if (!endpoint_->prepare_to_wait(/*listens=*/false, awaited_)) return false;
    watcher_->arm(awaited_);
    return true;
  }

 private:
  std::mutex mutex_;
  std::unique_ptr<Endpoint> endpoint_;
  std::unique_ptr<SocketWatcher> watcher_;
  std::vector<pollfd> awaited_;
  absl::Duration messages_due_;
  absl::Duration connections_due_;
};

}  // namespace funcol::detail::net
