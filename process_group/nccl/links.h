#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <atomic>
#include <cstdint>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_set>
#include <utility>
#include <vector>

#include "nccl/gpu.h"
#include "nccl/program.h"
#include "runtime/route.h"

namespace funcol::detail::nccl {

// A communicator: a group's, or that of one pair's lane in a group that has none.
struct Link {
  // NCCL may write it from another thread, so it has a place of its own until that is over.
  ncclComm_t made = nullptr;
  // Under Links' launch mutex, and its table's mutex to change. Null once it is being torn down.
  ncclComm_t comm = nullptr;
  // The kinds of call that have run on it, so that NCCL has connected for them. The launcher's own.
  std::unordered_set<uint64_t> warm;
  // A copy is with each graph that captured a call; tearing down waits for those.
  std::shared_ptr<const void> graphs = std::make_shared<char>();
};

// All of one rank's use of NCCL. One mutex keeps launches and polls apart, as NCCL demands.
// Teardown can block on other ranks, so it runs on threads of its own. Any thread may call it, in a
// Gpu::Scope.
class Links {
 public:
  // The group's address, and the collective route or a pair's.
  using Key = std::pair<const void*, Route>;

  Links(const NcclApi& nccl, Gpu& gpu) : nccl_(nccl), gpu_(gpu) {}

  const NcclApi& nccl() const { return nccl_; }
  std::shared_ptr<Link> find(const Key& key) const;
  // A link with no communicator yet.
  std::shared_ptr<Link> add(const Key& key);

  // These three block for as long as NCCL does, and fail once `abort` has been asked for.
  absl::Status connect(Link& link, const ncclUniqueId& id, int rank, int size);
  // `child` is null on a rank that joins none. The parent has no work in flight.
  absl::Status split(Link& parent, Link* child, int color, int rank);
  // `compose` fills the program under the launch mutex, where Link::comm is good.
  absl::Status run(Program& program, CUstream stream, absl::FunctionRef<absl::Status()> compose);

  // Dooms the communicators if NCCL has met an error. False if a launch kept it from asking.
  bool look_for_errors();

  // Dooms all communicators: one abort can wait for another's stuck kernel, so they go together.
  void doom(const absl::Status& cause);
  bool doomed() const { return doomed_.load(); }
  absl::Status cause() const;
  // Aborts them, or else tries to free the thread that is inside NCCL. Call it again until it has.
  void abort_if_doomed();

  // The group has no work in flight.
  void close(const void* group, bool failed);
  // False if some teardown is still going on after `limit`.
  bool await_teardown(absl::Duration limit);

 private:
  // Its thread is joined if it has finished, and otherwise left to itself.
  struct Teardown {
    ~Teardown();
    bool ends_within(absl::Duration limit) const;

    std::future<void> done;
    std::thread thread;
    bool awaited = false;
  };

  absl::Status settle(ncclResult_t result, ncclComm_t comm, std::string_view action) const;
  absl::Status asynchronous_error() const;
  absl::Status adopt(Link& link, absl::Status outcome);
  // Needs the table's mutex.
  void tear_down(std::vector<ncclComm_t> comms, bool abort, bool awaited);

  const NcclApi& nccl_;
  Gpu& gpu_;
  // Taken before the table's.
  std::mutex launch_mutex_;
  mutable std::mutex table_mutex_;
  std::map<Key, std::shared_ptr<Link>> links_;
  absl::Status cause_;
  // seq_cst: work that is seen to have ended before this is set was not ended by an abort.
  std::atomic<bool> doomed_{false};
  absl::Duration doomed_at_;
  bool revoked_ = false;
  std::list<Teardown> teardowns_;
};

}  // namespace funcol::detail::nccl
