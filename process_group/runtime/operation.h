#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/call.h"
#include "base/checks.h"
#include "base/small_blocks.h"
#include "diagnostics/call_record.h"
#include "funcol/process_group/detail/completion.h"
#include "funcol/process_group/message.h"
#include "runtime/message_shape.h"
#include "runtime/rank_error.h"
#include "transport/transfer.h"

namespace funcol::detail {

class Communicator;
class OpQueue;

// Which of a group's queues a call takes.
struct Route {
  enum class Kind : uint8_t { kCollective, kSend, kRecv };

  static Route send_to(int peer) { return {Kind::kSend, peer}; }
  static Route recv_from(int peer) { return {Kind::kRecv, peer}; }
  bool from_any_rank() const { return kind == Kind::kRecv && peer == kAnyRank; }
  absl::Status check(int size) const {
    if (kind == Kind::kCollective || from_any_rank()) return absl::OkStatus();
    return check_rank(kind == Kind::kSend ? "destination" : "source", peer, size);
  }
  friend auto operator<=>(const Route&, const Route&) = default;

  Kind kind = Kind::kCollective;
  int peer = 0;
};

// Refuses what only the host can do, for a call on a GPU.
absl::Status check_fit_for_gpu(const Call& call, Route route);

// Gives `transfer` the call's options, and the host as its device.
inline void pass_options(const Call& call, Transfer& transfer) {
  transfer.device = Device::cpu();
  transfer.check_first = call.check_first;
  transfer.reproducible = call.reproducible;
  transfer.native = call.native;
}

// What a call would do.
struct DryRunResult {
  // 0 if it depends on another rank.
  uint64_t fingerprint = 0;
  int64_t bytes_sent = 0;
};

// The work that a call queues: one or more transfers that take one place in a group's order. The
// engine uses an operation from one thread at a time, and destroys it before publishing the
// outcome.
class Operation : public InSmallBlock {
 public:
  enum class Role : uint8_t {
    kCall,
    kSetUp,  // A check or a preparation, which gives the caller no data.
    kRefusal,
    kEndMarker,  // Never begins, and finishes when the operations before it have.
  };

  explicit Operation(const Call& call, Role role = Role::kCall) : call_(call), role_(role) {}
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  const Call& call() const { return call_; }
  Role role() const { return role_; }
  // Such as "all_reduce(float32[100], sum) at train.cc:12".
  std::string describe(size_t most_argument_bytes = 400) const;
  // `arguments`, cut to `most_bytes` and followed by a digest if they were longer.
  std::string brief_arguments(size_t most_bytes = 400) const;

  // What stands in the brackets of `describe`.
  virtual std::string arguments() const = 0;

  // Summarises the operands for the flight recorder. Unlike `arguments`, it allocates nothing.
  virtual void input_meta(TensorMeta& /*operands*/) const {}
  // Plans without moving data. The operation has passed its checks, and is not yet queued.
  virtual DryRunResult dry_run(const Communicator& group);

  // Where the data is; empty while a pending operand leaves the device open.
  virtual std::optional<Device> device() const { return Device::cpu(); }
  virtual void for_each_pending_operand(absl::FunctionRef<void(Completion&)> /*visit*/) const {}
  // Visits the work that cannot finish before this queued operation has.
  virtual void for_each_result(absl::FunctionRef<void(const Completion&)> visit) const {
    if (queued.completion != nullptr) visit(*queued.completion);
  }
  // For the host's part of a call on a GPU, the call's Launch::sequence. Otherwise 0.
  virtual uint64_t device_sequence() const { return 0; }
  // Visits the storage of each operand that already has storage.
  virtual void for_each_operand_memory(absl::FunctionRef<void(Memory&)> /*visit*/) const {}
  // Lets go of the inputs' storage, after the last `resume`. `describe` still works.
  virtual void drop_operands() {}

  // The engine's doorbell must be rung when this becomes true.
  virtual bool operands_ready() const { return true; }
  struct Batched {
    uint64_t fingerprint = 0;
    // This rank needs the operation's own transfer. The other ranks need not.
    bool needs_transfer = false;
  };
  // Set if the operation, whose operands are ready, only has the ranks compare a fingerprint. Its
  // queue then does so in a BatchCheck, and calls `begin` only if some rank needs that.
  virtual std::optional<Batched> batched() const { return std::nullopt; }
  // Describes the first transfer and sets its fingerprint. An error refuses the call. A message
  // begins again if the first try met another message.
  virtual absl::Status begin(Transfer& transfer) = 0;
  // Takes a finished transfer, and returns true after describing another. An error fails the group;
  // kFailedPrecondition means that the ranks disagree, and that the others go on to another
  // transfer.
  virtual absl::StatusOr<bool> resume(Transfer& /*transfer*/) { return false; }
  // Takes the outcome of an operation that has no Completion, on any thread.
  virtual void conclude(const absl::Status& /*outcome*/) {}
  // The bytes of input that the operation keeps alive while it is queued.
  virtual int64_t held_bytes() const { return 0; }
  // Whether nothing waits for the outcome.
  virtual bool dropped() const {
    return queued.completion == nullptr || queued.completion->consumers() == 0;
  }
  // Whether the caller has let go of its input.
  virtual bool holds_input_alone() const { return false; }
  // OK unless the role is kRefusal.
  virtual absl::Status reason_refused() const { return absl::OkStatus(); }

  // For a send: its length, if a longer receive may take it.
  static constexpr int64_t kUnknownBytes = -1;
  virtual int64_t message_bytes() const { return kUnknownBytes; }
  // For a receive, whose `begin` follows: the rank that sends, and that send's `message_bytes`.
  virtual void accept(int /*source*/, int64_t /*bytes*/) {}
  // For a send of a tensor, whose operand is ready and has not failed.
  virtual std::optional<MessageShape> message_shape() const { return std::nullopt; }
  // Whether the result's shape and dtype must come from another rank. The transfer of such a
  // receive matches no send, until `accept_shape` has given it that send's `message_shape`.
  virtual bool awaits_shape() const { return false; }
  // For any receive, whose `begin` follows.
  virtual void accept_shape(const MessageShape& /*shape*/) {}

  // The runtime's own record of a queued call.
  struct Queued {
    OpQueue* queue = nullptr;
    Operation* next = nullptr;
    // Not valid for the oldest call.
    Operation* previous = nullptr;
    // The producer's share; null if the outcome is already out.
    Completion* completion = nullptr;
    absl::Status outcome;
    int64_t weight = 0;
    std::optional<absl::Duration> first_seen;
    // Set while a thread is known to be blocked in the call, or in something that needs it.
    std::optional<absl::Duration> awaited_since;
    // Empty unless a thread was seen blocked in the call while the queue was stalled.
    std::optional<WaitInterval> waited;
    RankError::Epoch epoch = 0;
    CallProgress progress;
  } queued;

 protected:
  // An operation may be copied, or moved to another stream, only before it is queued.
  Operation(const Operation&) = default;
  void set_stream(Stream stream) { call_.stream = stream; }

 private:
  friend class Refusal;

  Call call_;
  Role role_;
};

// An operation to submit. If `verdict` is an error, the error is the outcome at once, and a Refusal
// takes the operation's place.
struct Request {
  std::unique_ptr<Operation> operation;
  absl::Status verdict = {};
  Route route = {};
  std::unique_ptr<Completion> result = std::make_unique<Completion>();
  // Set when the request is submitted.
  OpQueue* queue = nullptr;
};

// A collective of the library's own. It fails the group unless all ranks give the same
// fingerprint, and is otherwise a barrier.
class ControlOp : public Operation {
 public:
  ControlOp(const Call& call, uint64_t fingerprint, std::string arguments, Role role = Role::kSetUp,
            Device device = Device::cpu())
      : Operation(call, role),
        fingerprint_(fingerprint),
        arguments_(std::move(arguments)),
        device_(device) {}

  // Makes the operation an all-gather, in place, of one record for each rank. This rank's record is
  // filled in, and `records` outlives the operation.
  void all_gather(void* records, size_t record_bytes, int rank) {
    records_ = View::parts(records, static_cast<int64_t>(record_bytes));
    rank_ = rank;
  }

  std::optional<Device> device() const override { return device_; }
  std::string arguments() const override { return arguments_; }
  absl::Status begin(Transfer& transfer) override;

 private:
  uint64_t fingerprint_;
  std::string arguments_;
  Device device_;
  std::optional<View> records_;
  int rank_ = 0;
};

// Takes the place of a refused call in its group's order, and matches only another refusal.
class Refusal final : public ControlOp {
 public:
  Refusal(const Operation& refused, absl::Status reason);
  // Matches only a refusal with the same `fingerprint`.
  Refusal(const Call& call, uint64_t fingerprint, std::string arguments, absl::Status reason);

  absl::Status reason_refused() const override { return reason_; }

 private:
  absl::Status reason_;
};

}  // namespace funcol::detail
