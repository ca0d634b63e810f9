#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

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
};

}  // namespace funcol::detail::net
