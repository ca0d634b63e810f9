#pragma once

#include <absl/container/fixed_array.h>
#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>
#include <absl/time/time.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "nccl/comm_cache.h"
#include "nccl/device_cache.h"
#include "nccl/task_outcome.h"
#include "runtime/device_queue.h"
#include "runtime/rank_error.h"
#include "runtime/uncollected_errors.h"

namespace funcol::detail::nccl {

class Watchdog;

// One DeviceRequest in flight. The dispatcher plans and enqueues a task, the host's queues check it
// meanwhile, and the watchdog ends it. The check compares the ranks' calls on the host. The atomics
// are seq_cst, since the engine tests them before sleeping; each publishes the fields that its
// comment names.
struct GpuTask final : Launch {
  // What a message's ends tell each other in the check. A collective uses only rank 0's `id`.
  struct Header {
    // If the message is a separate call that needs only the peer to finish: how many messages the
    // two ranks launch first. Otherwise -1.
    int64_t alone_after = -1;
    // Of a message. A receiver that awaits the shape does not know it yet.
    uint64_t fingerprint = 0;
    // As wide as the rest, so that no padding travels.
    uint64_t awaits_shape = 0;
    // The communicator's id, from its rank 0.
    ncclUniqueId id{};
  };

  struct Headers : InSmallBlock {
    Header own;
    // Indexed by rank in the host queue, where a message's sender is 0. Published by `checked`.
    std::array<Header, 2> gathered;
  };

  struct Part {
    bool is_message() const { return route.kind != Route::Kind::kCollective; }
    // For the dispatcher: whether no message has yet been launched between these ranks.
    bool is_first_contact() const { return is_message_to_peer() && comm->messages[peer] == 0; }
    // For a planned part. A rank's message to itself needs no communicator.
    bool is_message_to_peer() const { return is_message() && comm != nullptr; }
    // Valid once `checked` is set, if the part connects or its task `reads_headers`.
    const Header& peer_header() const {
      return headers->gathered[route.kind == Route::Kind::kSend ? 1 : 0];
    }

    std::unique_ptr<Operation> operation;
    Route route;
    // The call's next transfer, from its planning until its launch.
    std::unique_ptr<Transfer> transfer;
    // Published by `planned`. A receive that awaits its shape is planned again during its check.
    uint64_t fingerprint = 0;
    // The host queue runs the call's first transfers: the exchange of sizes, or every transfer if
    // the tensors are on the host.
    bool starts_on_host = false;
    // Null if the part needs no communicator. `rank`, `size` and `peer` refer to this communicator.
    std::shared_ptr<Comm> comm;
    int rank = 0;
    int size = 1;
    int peer = 0;
    // The communicator is new, and the host queue brings its id.
    bool connects = false;
    // Null unless the part connects or is a message on a GPU.
    std::unique_ptr<Headers> headers;
    // The part's check has passed.
    std::atomic<bool> checked{false};
    // Only the dispatcher uses this flag.
    bool launched = false;
  };

  // The communicator that a subgroup gets from its parent's.
  struct Split {
    // Null on a rank that needs no communicator.
    const void* child = nullptr;
    int color = 0;
    int rank = 0;
  };

  enum class End : uint8_t {
    kNone,
    kRefused,  // The arguments or operands were bad; a refusal takes the call's place.
    kFailed,   // The task's group fails too.
  };

  enum class OnDevice : uint8_t {
    kPending,
    kFinished,
    kUnknowable,  // CUDA has failed, so the task's memory may be in use for ever.
  };

  using Results = absl::InlinedVector<Completion*, 1>;

  GpuTask(size_t part_count, std::shared_ptr<TaskOutcome> shared_outcome)
      : outcome(std::move(shared_outcome)), parts(part_count) {}

  const Call& call() const { return parts.front().operation->call(); }
  bool enqueued() const override { return on_stream.load(); }
  absl::StatusOr<bool> order(Stream waiting) const override;
  void poll() const override;
  bool awaits_ranks() const override { return !outcome->checked(); }
  uint64_t sequence() const override { return number; }

  // Does nothing if the task has already ended.
  void end(End how, const absl::Status& why);
  bool ended() const { return ending.load() != End::kNone; }
  // Called when the task is published: settles the outcome, and hands over the error's handle.
  ErrorHandle conclude();
  // Whether all ranks are known to have made this call, and the calls that it depends on.
  bool verified() const { return outcome->checked() && !ended(); }
  // Whether every call that the inputs come from is verified, or is ahead in the same host queue,
  // and so will be before this one. Only the engine's driver calls it.
  bool inputs_verified();
  // For a launched task, once the GPU is done with it or that can no longer be known.
  void leave_device(Gpu& gpu, OnDevice how);
  // Releases the operands once they are no longer needed. May run the user's code.
  void drop_operands();

  // Fixed from the start. `group` and `watchdog` are valid until the task is published.
  Communicator* group = nullptr;
  Watchdog* watchdog = nullptr;
  int world_rank = 0;
  uint64_t number = 0;
  RankError::Epoch epoch = 0;
  // `releases` is read before `inputs_ready` is recorded.
  StreamPoint caller;
  bool captured = false;
  // If false, whether the task needs a GPU is known only once the operands are ready.
  bool known_to_need_gpu = false;
  // Whether the task runs on the caller's stream: it is captured, or it asked to and its caller
  // launches it. Fixed, like `inputs_ready`, before the task is launched or left to another thread.
  bool on_callers_stream = false;
  // For a task that asked to, that stream's identity, if it has one. A handle can be reused.
  std::shared_ptr<HomeStream> home;
  // Recorded on the caller's stream at the call, unless the task runs there.
  EventRef inputs_ready;
  std::optional<Split> split;
  // Calls in flight whose results are operands. Weak, so that a long chain is not kept alive. An
  // expired call has been published, and its outcome has already reached this task.
  absl::InlinedVector<std::weak_ptr<const GpuTask>, 1> upstream;
  // Calls in flight whose results `wait_on` handed out early, and which are now tensor operands.
  TaskOutcomes sources;
  const std::shared_ptr<TaskOutcome> outcome;
  // How many of `upstream`, and then of `sources`, `inputs_verified` has got past.
  size_t verified_inputs = 0;

  // Held while an operation plans or writes its result, and to publish the task.
  mutable std::mutex mutex;
  absl::FixedArray<Part, 1> parts;
  Results results;
  // Set under the watchdog's mutex too. Publishes `outcome`.
  std::atomic<bool> published{false};
  // Held while an operation begins, describes itself or drops its operands.
  mutable std::mutex describe_mutex;
  bool operands_dropped = false;

  std::mutex ending_mutex;
  std::atomic<End> ending{End::kNone};
  absl::Status cause;
  // Keeps `cause` counted as uncollected until the results carry the error.
  ErrorHandle unpublished_error;

  // Publishes the next five fields, and the parts' plans.
  std::atomic<bool> planned{false};
  bool host_only = false;
  bool checks_first = false;
  bool may_connect = false;
  // The launch may depend on what the other ends of its messages say.
  bool reads_headers = false;
  // The check waits until the GPU has finished the task named here.
  std::weak_ptr<const GpuTask> check_after;

  // `launching` and `launched`: the dispatcher has begun, and has finished, giving the task to the
  // GPU. `on_stream`: the launch succeeded.
  std::atomic<bool> launching{false};
  std::atomic<bool> launched{false};
  std::atomic<bool> on_stream{false};
  // Published by `launched`: the memory that the task must hold, and its end event, if recorded.
  absl::InlinedVector<std::shared_ptr<Allocation>, 2> pinned;
  EventRef done;

  // Leaves kPending only after `done` is set, and `pinned` has been released.
  std::atomic<OnDevice> on_device{OnDevice::kPending};
  // `slow`: the task has been running for a while. `awaits_inputs`: the caller's stream was last
  // seen not to have reached a slow task. Neither publishes anything.
  std::atomic<bool> slow{false};
  std::atomic<bool> awaits_inputs{false};

  // Only the watchdog uses the fields below. `error_free` means that the GPU has finished the task,
  // and that NCCL has reported no error since.
  bool error_free = false;
  bool failure_spread = false;
  std::optional<absl::Duration> running_since;
  std::optional<absl::Duration> death_seen;
  // The error from CUDA or NCCL, kept while the watchdog looks for its cause.
  absl::Status error;
  absl::Duration error_seen;
};

// Whether the GPU is done with `task`, which must have been launched or be empty.
bool has_left_device(const std::weak_ptr<const GpuTask>& task);

// Makes the operation that stands for part `index` in its host queue.
std::unique_ptr<Operation> make_host_part(const std::shared_ptr<GpuTask>& task, size_t index);

}  // namespace funcol::detail::nccl
