#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "nccl/gpu.h"
#include "nccl/link.h"
#include "nccl/program.h"
#include "nccl/teardown.h"

namespace funcol::detail::nccl {

// All of one rank's use of NCCL. Any thread may call it. Only `connect`, `split` and `run` call
// CUDA, and they need a Gpu::Scope.
class Links {
 public:
  // The group's address and, for a pair's link, the other rank.
  using Key = std::pair<const void*, std::optional<int>>;

  Links(const NcclApi& nccl, Gpu& gpu) : nccl_(nccl), gpu_(gpu), teardowns_(nccl, gpu) {}

  const NcclApi& nccl() const { return nccl_; }
  std::shared_ptr<Link> find(const Key& key) const;
  // A link with no communicator yet.
  std::shared_ptr<Link> add(const Key& key);

  // These three block for as long as NCCL does, and fail once the links are doomed. After an error
  // the caller dooms them, since even a failed set-up may leave a communicator to abort.
  absl::Status connect(Link& link, const ncclUniqueId& id, int rank, int size);
  // The parent has no work in flight.
  absl::Status split(const Link& parent, Link& child, int color, int rank);
  absl::Status run(const Program& program, CUstream stream);

  // The error that NCCL has met in the background, or OK. Empty if a launch kept it from asking.
  std::optional<absl::Status> poll(const Link& link) const;
  // Dooms the links if one that a graph uses has met an error, since no job stands for a replay.
  void poll_graphs();

  // Dooms all communicators: one abort can wait for another's stuck kernel, so they go together.
  void doom(const absl::Status& cause);
  bool doomed() const { return doomed_.load(); }
  absl::Status cause() const;
  // Starts their abort, which also frees a thread that is blocked inside NCCL.
  void abort_if_doomed();

  // The group has no work in flight.
  void close(Communicator& group);
  // The same for a communicator of one rank, with this key.
  void discard(const Key& key);
  // False if some teardown is still going on after `limit`.
  bool await_teardown(absl::Duration limit) { return teardowns_.await(limit); }

 private:
  // Runs `call` under the launch mutex, unless the links are doomed.
  absl::Status call_nccl(absl::FunctionRef<absl::Status()> call);
  absl::Status settle(ncclResult_t result, ncclComm_t comm, std::string_view action);
  void mark_connected(Link& link);

  const NcclApi& nccl_;
  Gpu& gpu_;
  // Its mutex is taken before the table's.
  std::shared_ptr<LaunchLock> launches_ = std::make_shared<LaunchLock>();
  mutable std::mutex table_mutex_;
  std::map<Key, std::shared_ptr<Link>> links_;
  absl::Status cause_;
  // seq_cst: work that is seen to have ended before this is set was not ended by an abort.
  std::atomic<bool> doomed_{false};
  Teardowns teardowns_;
};

}  // namespace funcol::detail::nccl
