#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/hash.h"
#include "base/small_blocks.h"
#include "diagnostics/call_record.h"
#include "funcol/process_group/detail/completion.h"
#include "funcol/process_group/source_location.h"
#include "runtime/rank_error.h"
#include "transport/transfer.h"

namespace funcol::detail {

class Communicator;
class OpQueue;

struct CallName {
  // Calls match if they have the same `matches`, as send and recv do.
  constexpr explicit CallName(const char* name, std::string_view matches = {})
      : text(name), hash(Hash().add_all(matches.empty() ? name : matches).value()) {}

  // Another form of the call, which does not match this one.
  constexpr CallName variant() const {
    CallName other = *this;
    other.hash = Hash(hash).add(1).value();
    return other;
  }

  const char* text;
  uint64_t hash;
};

// What all calls have in common.
struct Call {
  template <class Options>
  Call(CallName call_name, const Options& options, SourceLocation location)
      : name(call_name),
        where(location),
        timeout(options.timeout),
        stream(options.stream),
        check_first(options.check_first) {
    if constexpr (requires { options.reproducible; }) reproducible = options.reproducible;
    if constexpr (requires { options.native; }) native = options.native;
  }

  void pass_options(Transfer& transfer) const {
    transfer.device = Device::cpu();
    transfer.check_first = check_first;
    transfer.reproducible = reproducible;
    transfer.native = native;
  }

  // The start of the call's fingerprint.
  Hash hash() const { return Hash(name.hash).add(reproducible + 2 * native); }

  CallName name;
  SourceLocation where;
  std::optional<absl::Duration> timeout;
  Stream stream;
  bool check_first;
  bool reproducible = false;
  bool native = false;
};

// What a call would do.
struct DryRunResult {
  uint64_t fingerprint = 0;
  int64_t bytes_sent = 0;
};

// A queued call: one or more transfers that take one place in a group's order. The engine calls it
// from one thread at a time, and destroys it before its outcome is published.
class Operation : public InSmallBlock {
 public:
  explicit Operation(const Call& call) : call_(call) {}
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  const Call& call() const { return call_; }
  // Such as "all_reduce(float32[100], sum) at train.cc:12".
  std::string describe(size_t most_argument_bytes = 400) const;
  // `arguments`, which end in a digest if they are longer.
  std::string brief_arguments(size_t most_bytes = 400) const;

  // What stands in the brackets of `describe`.
  virtual std::string arguments() const = 0;

  // Cheap enough for every call, where `arguments` is not.
  virtual void sketch(TensorMeta& /*operands*/) const {}
  // For a call that has passed its checks, and is not yet queued.
  virtual DryRunResult dry_run(const Communicator& group);

  // Where its data is; empty while an operand leaves that open.
  virtual std::optional<Device> device() const { return Device::cpu(); }
  virtual void for_each_pending_operand(absl::FunctionRef<void(Completion&)> /*visit*/) const {}
  // The work that cannot finish before this queued call has.
  virtual void for_each_result(absl::FunctionRef<void(const Completion&)> visit) const {
    if (queued.completion != nullptr) visit(*queued.completion);
  }
  // As Launch::sequence, if it stands in its lane for a call on a GPU, and otherwise 0.
  virtual uint64_t device_sequence() const { return 0; }
  // The storage of those operands that have it already.
  virtual void for_each_operand_memory(absl::FunctionRef<void(Memory&)> /*visit*/) const {}
  // Lets go of the inputs' storage, after the last `resume`. `describe` still works.
  virtual void drop_operands() {}

  // The engine's doorbell must be rung when this becomes true.
  virtual bool operands_ready() const { return true; }
  // Describes the first transfer and sets its fingerprint. An error refuses the call.
  virtual absl::Status begin(Transfer& transfer) = 0;
  // Takes a finished transfer, and returns true after describing another. An error fails the group;
  // kFailedPrecondition means that the ranks disagree, and that the others go on to another
  // transfer.
  virtual absl::StatusOr<bool> resume(Transfer& /*transfer*/) { return false; }
  // The input that the call keeps alive while it is queued.
  virtual int64_t held_bytes() const { return 0; }
  // Whether nothing waits for its outcome.
  virtual bool dropped() const {
    return queued.completion == nullptr || queued.completion->consumers() == 0;
  }
  // Whether the caller has let go of its input.
  virtual bool holds_input_alone() const { return false; }

  enum class Role : uint8_t {
    kCall,
    kSetUp,  // A check or a preparation, which gives the caller no data.
    kRefusal,
    kEndMarker,  // Only waits its turn.
  };
  virtual Role role() const { return Role::kCall; }
  // OK unless it is a refusal.
  virtual absl::Status reason_refused() const { return absl::OkStatus(); }

  // The runtime's own record of a queued call.
  struct Queued {
    OpQueue* queue = nullptr;
    Operation* next = nullptr;
    // The producer's share; null if the outcome is already out.
    Completion* completion = nullptr;
    absl::Status outcome;
    int64_t weight = 0;
    std::optional<absl::Duration> first_seen;
    // Empty unless a thread was seen blocked in it while it stood still.
    std::optional<WaitInterval> waited;
    RankError::Epoch epoch = 0;
    CallProgress progress;
  } queued;

 protected:
  // Both only before it is queued.
  Operation(const Operation&) = default;
  void set_stream(Stream stream) { call_.stream = stream; }

 private:
  friend class Refusal;

  Call call_;
};

// Takes the place of a refused call. It matches any other refusal, and nothing else.
class Refusal final : public Operation {
 public:
  Refusal(const Operation& refused, absl::Status reason);

  Role role() const override { return Role::kRefusal; }
  absl::Status reason_refused() const override { return reason_; }
  absl::Status begin(Transfer& transfer) override;

 private:
  std::string arguments() const override { return arguments_; }

  std::string arguments_;
  absl::Status reason_;
};

}  // namespace funcol::detail
