#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/time/time.h>

#include <atomic>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "nccl/comm.h"
#include "nccl/gpu.h"
#include "nccl/host_barrier.h"

namespace funcol::detail::nccl {

// How long shutting down, or exiting, waits for NCCL, which may itself be waiting for other ranks.
inline constexpr absl::Duration kLongestTeardown = absl::Seconds(10);

// Held by the one thread that is making a communicator or launching on one.
struct LaunchLock {
  std::mutex mutex;
  // NCCL has been seen to return early, as NCCL_COMM_BLOCKING=0 makes it. The flag orders
  // nothing.
  std::atomic<bool> non_blocking{false};
};

// Ends communicators. A teardown can block on other ranks, and ranks may destroy their groups in
// different orders, so each teardown has a thread. Thread-safe.
class Teardowns {
 public:
  Teardowns(const NcclApi& nccl, Gpu& gpu) : nccl_(nccl), gpu_(gpu) {}

  // For a healthy communicator with no work in flight.
  void destroy(const std::shared_ptr<Comm>& comm, HostBarrier finalized);
  // No launch may begin under `launches` any more. False if there was no thread to be had.
  bool abort(std::vector<std::shared_ptr<Comm>> comms, std::shared_ptr<LaunchLock> launches);
  // Aborts the teardowns that still wait for other ranks after `limit`. False if any goes on even
  // so, other than for a graph. No teardown follows this.
  bool await(absl::Duration limit);

 private:
  // The destructor joins a thread that has finished, and otherwise detaches it.
  struct Teardown {
    ~Teardown();
    bool ends_within(absl::Duration limit) const;

    std::vector<std::shared_ptr<Comm>> comms;
    std::future<void> done;
    std::thread thread;
  };

  bool start(std::vector<std::shared_ptr<Comm>> comms, absl::AnyInvocable<void()> body);

  const NcclApi& nccl_;
  Gpu& gpu_;
  std::mutex mutex_;
  std::list<Teardown> started_;
  // Shared with the threads. The flag orders nothing.
  std::shared_ptr<std::atomic<bool>> out_of_time_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace funcol::detail::nccl
