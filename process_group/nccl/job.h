#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "nccl/device_cache.h"
#include "nccl/links.h"
#include "runtime/device_queue.h"

namespace funcol::detail::nccl {

class Watchdog;

// One DeviceRequest on its way. Three parties share it: the launcher plans and enqueues it, its
// host lanes check it beside that, and the watchdog ends it. Its atomics are seq_cst, since the
// engine tests them before it sleeps, and each publishes the fields that are noted with it.
struct Job final : Launch {
  struct Part {
    std::unique_ptr<Operation> operation;
    Route route;
    // The call's next transfer.
    Transfer transfer;
    // Set by `planned`.
    uint64_t fingerprint = 0;
    // For Link::warm.
    uint64_t kind = 0;
    // The host lane runs the call's first transfers: its sizes, or all if its tensors are the
    // host's.
    bool starts_on_host = false;
    // Null if the part needs no communicator. The rest is this rank's place in it.
    std::shared_ptr<Link> link;
    int rank = 0;
    int size = 1;
    int peer = 0;
    // The link is new, and the host lane brings its id from its rank 0.
    bool connects = false;
    ncclUniqueId id{};
  };

  // The communicator that a subgroup gets from its parent's.
  struct Split {
    // Null on a rank that joins none.
    const void* child = nullptr;
    int color = 0;
    int rank = 0;
  };

  enum class End : uint8_t {
    kNone,
    kRefused,  // Its arguments or operands were bad; a refusal takes its place.
    kFailed,   // Its group fails.
  };

  bool enqueued() const override { return on_stream.load(); }
  absl::StatusOr<bool> order(Stream waiting) const override;
  void poll() const override;
  bool awaits_ranks() const override { return checks_pending.load() > 0; }

  // Keeps the first ending.
  void end(End how, const absl::Status& why);
  bool ended() const { return ending.load() != End::kNone; }
  // Whether all ranks are known to have made this call, and the calls that it depends on.
  bool certified() const { return checks_pending.load() == 0 && !ended(); }
  // Lets go of the operands, once they are no longer needed. It may run the user's code.
  void drop_operands();

  // Fixed from the start. The first two are good until the job is published.
  Communicator* group = nullptr;
  Watchdog* watchdog = nullptr;
  int rank = 0;
  int world_rank = 0;
  CUstream caller_stream = nullptr;
  bool captured = false;
  // The caller's stream at the call; null if captured.
  EventRef inputs_ready;
  std::optional<Split> split;
  // Calls in flight whose results are operands. Weak, so that a long chain is not kept whole: a
  // call
  // that has gone has been published, and its outcome has reached this one.
  std::vector<std::weak_ptr<const Job>> upstream;

  // Held while an operation plans or writes its result, and to publish the job.
  mutable std::mutex mutex;
  std::vector<Part> parts;
  std::vector<Completion*> results;
  bool published = false;
  // Held while an operation begins, describes itself or drops its operands.
  mutable std::mutex words_mutex;

  std::mutex ending_mutex;
  std::atomic<End> ending{End::kNone};
  absl::Status cause;
  std::atomic<int> checks_pending{0};

  std::atomic<bool> planned{false};
  bool host_only = false;
  bool checks_first = false;

  // The launcher has begun to give it to the GPU, and then has finished with it.
  std::atomic<bool> launching{false};
  std::atomic<bool> launched{false};
  std::atomic<bool> on_stream{false};
  // Set by `launched`: the memory that it touches, and the end of its work if that could be marked.
  std::vector<std::shared_ptr<Allocation>> pinned;
  EventRef done;

  // The watchdog's own.
  bool finished_on_device = false;
  bool failure_spread = false;
  std::optional<absl::Duration> running_since;
  std::optional<absl::Duration> death_seen;
};

// The operation that takes part `index`'s place in its host lane. `changed` is called when it ends.
std::unique_ptr<Operation> make_host_part(const std::shared_ptr<Job>& job, size_t index,
                                          std::function<void()> changed);

}  // namespace funcol::detail::nccl
