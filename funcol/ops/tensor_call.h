#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "funcol/future.h"
#include "funcol/group.h"
#include "ops/inputs.h"
#include "runtime/checks.h"
#include "runtime/submit.h"

namespace funcol::detail {

class CallNotes;

// A call on tensors. Its shape rules run at the call if the operands' shapes are known by then, so
// that the future knows its shape and a bad call is refused at once, and otherwise when its turn
// comes. The result is built in place, in the future's state.
class TensorCall : public Operation {
 public:
  TensorCall(const Call& call, Inputs inputs) : Operation(call), inputs_(std::move(inputs)) {}

  // Ties the call to its group and its future, and says whether to refuse it at once.
  template <class T>
  absl::Status prepare(const ProcessGroup& group, FutureState<T>& state) {
    if constexpr (std::is_same_v<T, Tensor>) {
      one_result_ = &state.value;
    } else if constexpr (!std::is_void_v<T>) {
      many_results_ = &state.value;
    }
    absl::Status verdict = check_at_call(group);
    if constexpr (!std::is_void_v<T>) {
      if (!verdict.ok()) return verdict;
      state.shapes_known = state.value.has_value();
      if (!state.shapes_known) state.dtype = inputs_.dtype();
    }
    return verdict;
  }

  // For a call that has not been prepared: the same call on other inputs and another stream.
  std::unique_ptr<TensorCall> with_inputs(Inputs inputs, Stream stream = {}) const;

  const Inputs& inputs() const { return inputs_; }
  // Null unless a trace has seen the call.
  const std::shared_ptr<CallNotes>& notes() const { return notes_; }

  void sketch(TensorMeta& operands) const final;
  // In place of `prepare`, for inputs whose shapes are known.
  DryRunResult dry_run(const Communicator& group) final;
  std::optional<Device> device() const final { return inferred_ ? device_ : inputs_.device(); }
  void for_each_pending_operand(absl::FunctionRef<void(Completion&)> visit) const final {
    inputs_.for_each_pending(visit);
  }
  void for_each_operand_memory(absl::FunctionRef<void(Memory&)> visit) const final {
    inputs_.for_each_memory(visit);
  }
  void drop_operands() final { inputs_.drop_storage(); }
  bool operands_ready() const final { return inputs_.settled(); }
  absl::Status begin(Transfer& transfer) final;
  int64_t held_bytes() const final { return held_bytes_; }
  bool holds_input_alone() const final { return inputs_.held_alone(); }

 protected:
  virtual std::unique_ptr<TensorCall> copy() const = 0;
  // Checks what needs no shapes.
  virtual absl::Status check_arguments() const { return absl::OkStatus(); }
  // Checks the arguments against the inputs' shapes, and adds all results if that fixes theirs.
  virtual absl::Status infer() = 0;
  // Describes the first transfer, with the fingerprint.
  virtual void plan(Transfer& transfer) = 0;
  // If not, the inputs may be meta tensors.
  virtual bool reads_inputs() const { return true; }

  // If not, no other rank is there to be heard from.
  bool peers_are_real() const { return !in_dry_run_ && !group_->world().dry_run; }
  int rank() const { return group_->rank(); }
  int size() const { return group_->size(); }
  int world_rank(int rank) const { return group_->world_ranks()[rank]; }

  // A list of no results needs this; any other is made by `add_result`.
  void begin_results();
  // It takes the wrapper of `like`, which is by default the first input.
  absl::Status add_result(Dims shape, DType dtype, const TensorState* like = nullptr);
  // The same for a meta tensor that was just made.
  void add_result(Tensor result, const TensorState* like);
  absl::Span<Tensor> results();
  // For a list whose tensors must have one dtype and wrapper, and one tensor for each rank.
  absl::Status check_list_for_ranks() const;

  // Places result `index` next in the transfer's result, and gives its offset there.
  int64_t reserve(Transfer& transfer, size_t index);
  // Gives result `index` its storage, unless the transfer made none on this rank.
  void deliver(Transfer& transfer, size_t index, int64_t offset);
  // The same for a transfer's only result.
  void deliver(Transfer& transfer);

 private:
  absl::Status check_at_call(const ProcessGroup& group);
  absl::Status check(bool settled);

  Inputs inputs_;
  const Communicator* group_ = nullptr;
  std::optional<Tensor>* one_result_ = nullptr;
  std::optional<std::vector<Tensor>>* many_results_ = nullptr;
  Device device_;
  int64_t held_bytes_ = 0;
  bool wrapped_ = false;
  bool inferred_ = false;
  bool checked_ = false;
  bool in_dry_run_ = false;
  std::shared_ptr<CallNotes> notes_;
};

// Gives `Self`, which derives from `Base` through this, its `copy`.
template <class Self, class Base = TensorCall>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): it has only its base's constructors.
class CopyableCall : public Base {
 public:
  using Base::Base;

 protected:
  std::unique_ptr<TensorCall> copy() const override {
    return std::make_unique<Self>(static_cast<const Self&>(*this));
  }
};

// The request for a call whose future is of T.
template <class T>
Request make_request(const ProcessGroup& group, std::unique_ptr<TensorCall> call, Route route) {
  auto state = std::make_unique<FutureState<T>>();
  absl::Status verdict = call->prepare(group, *state);
  return {std::move(call), std::move(verdict), route, std::move(state)};
}

template <class T>
Future<T> start(const Group& group, std::unique_ptr<TensorCall> call, Route route = {}) {
  const absl::StatusOr<ProcessGroup>& ranks = group.process_group();
  if (!ranks.ok()) return Future<T>(refuse(call->call(), ranks.status()));
  return FutureAccess::make<T>(submit(*ranks, make_request<T>(*ranks, std::move(call), route)));
}

}  // namespace funcol::detail
