#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "funcol/process_group/detail/unique_function.h"
#include "nccl/comm.h"
#include "nccl/gpu.h"
#include "nccl/host_barrier.h"

namespace funcol::detail::nccl {

// Held by the one thread that is creating a communicator or launching NCCL work.
struct LaunchLock {
  std::mutex mutex;
  // Set once NCCL has returned early, as under NCCL_COMM_BLOCKING=0. The flag orders nothing.
  std::atomic<bool> non_blocking{false};
};

// Ends communicators. A teardown can block on other ranks, and ranks may destroy their groups in
// different orders, so each teardown has a thread. Thread-safe.
class Teardowns {
 public:
  Teardowns(const NcclApi& nccl, Gpu& gpu) : nccl_(nccl), gpu_(gpu) {}

  // For a healthy communicator with no work in flight.
  void destroy(const std::shared_ptr<Comm>& comm, HostBarrier finalized);
  // No new launch may begin under `launches`. Returns false if no thread could be started.
  bool abort(std::vector<std::shared_ptr<Comm>> comms, std::shared_ptr<LaunchLock> launches);
  // Waits for `limit`, then aborts the teardowns that still wait for other ranks. Returns false if
  // a teardown continues even so, unless a graph is holding it up. Start no teardown after this
  // call.
  bool await(absl::Duration limit);

 private:
  // The destructor joins the thread if it has finished, and otherwise detaches it.
  struct Teardown {
    ~Teardown();
    bool ends_within(absl::Duration limit) const;

    std::vector<std::shared_ptr<Comm>> comms;
    std::future<void> done;
    std::thread thread;
  };

  bool start(std::vector<std::shared_ptr<Comm>> comms, UniqueFunction<void()> body);

  const NcclApi& nccl_;
  Gpu& gpu_;
  std::mutex mutex_;
  std::list<Teardown> started_;
  // Shared with the threads. The flag orders nothing.
  std::shared_ptr<std::atomic<bool>> out_of_time_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace funcol::detail::nccl
