#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/time/time.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "nccl/comm.h"
#include "nccl/gpu.h"
#include "nccl/program.h"
#include "nccl/teardown.h"

namespace funcol::detail::nccl {

// One rank's NCCL communicators, and all calls on them. Thread-safe. Only `connect`, `split` and
// `run` call CUDA, so only they need a Gpu::Scope.
class CommCache {
 public:
  // The group's address and, for a pair's communicator, the other rank.
  using Key = std::pair<const void*, std::optional<int>>;

  CommCache(const NcclApi& nccl, Gpu& gpu) : nccl_(nccl), gpu_(gpu), teardowns_(nccl, gpu) {}

  const NcclApi& nccl() const { return nccl_; }
  std::shared_ptr<Comm> find(const Key& key) const;
  // Adds a communicator that is not connected yet.
  std::shared_ptr<Comm> add(const Key& key);

  // `connect`, `split` and `run` block for as long as NCCL does, and fail once an abort is
  // requested. After an error the caller must request an abort, since even a failed set-up may
  // leave a communicator behind.
  absl::Status connect(Comm& comm, const ncclUniqueId& id, int rank, int size);
  // The parent must have no work in flight.
  absl::Status split(const Comm& parent, Comm& child, int color, int rank);
  absl::Status run(const Program& program, CUstream stream);

  // The communicator's asynchronous error, or OK. Empty while a launch prevents the query.
  std::optional<absl::Status> poll(const Comm& comm) const;
  // Requests an abort if a communicator captured in a graph has an error. Replays have no task
  // through which the watchdog would notice.
  void poll_graphs();

  // Marks all communicators for abort, since aborting only one can wait for another's stuck kernel.
  void request_abort(const absl::Status& cause);
  bool aborting() const { return aborting_.load(); }
  absl::Status cause() const;
  // Starts the abort, if requested. The abort also frees a thread that is blocked inside NCCL.
  void start_requested_abort();

  // Ends the group's communicators. The group must have no work in flight.
  void close(Communicator& group);
  // Destroys a communicator of one rank.
  void discard(const Key& key);
  // False if some teardown is still going on after `limit`.
  bool await_teardown(absl::Duration limit) { return teardowns_.await(limit); }

 private:
  // Runs `call` under the launch mutex, unless an abort was requested.
  absl::Status call_nccl(absl::FunctionRef<absl::Status()> call);
  // As `call_nccl`, for a call that creates `comm`.
  absl::Status set_up(Comm& comm, absl::FunctionRef<absl::Status()> call);
  absl::Status settle(ncclResult_t result, ncclComm_t handle, std::string_view action);

  const NcclApi& nccl_;
  Gpu& gpu_;
  // The launch mutex is taken before `table_mutex_`.
  std::shared_ptr<LaunchLock> launches_ = std::make_shared<LaunchLock>();
  mutable std::mutex table_mutex_;
  std::map<Key, std::shared_ptr<Comm>> comms_;
  absl::Status cause_;
  // seq_cst: work that is seen to have ended before the flag is set was not ended by an abort.
  std::atomic<bool> aborting_{false};
  Teardowns teardowns_;
};

}  // namespace funcol::detail::nccl
