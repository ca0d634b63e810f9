#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "funcol/future.h"
#include "funcol/group.h"
#include "ops/inputs.h"
#include "runtime/collective.h"
#include "runtime/submit.h"

namespace funcol::detail {

class CallNotes;

// An operation on tensors. The shape rules run at the call if the operands' shapes are known by
// then, so that the future knows its shape and a bad call is refused at once. Otherwise they run
// when the operation's turn comes. The result is built in place, in the future's state.
class TensorOp : public Operation {
 public:
  TensorOp(const Call& call, Inputs inputs, const Collective& collective)
      : Operation(call), inputs_(std::move(inputs)), collective_(collective) {}

  // Ties the operation to its group and its future. An error refuses the call at once.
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
      if (state.shapes_known) return verdict;
      if (!awaits_shape()) state.dtype = inputs_.dtype();
      state.on_host = device() == Device::cpu();
    }
    return verdict;
  }

  // In place of `prepare`, for an inline call that has been checked and has made its result.
  void adopt_inline(const Communicator& group, FutureState<Tensor>& state) {
    group_ = &group;
    one_result_ = &state.value;
    held_bytes_ = inputs_[0].nbytes();
    inferred_ = checked_ = true;
  }

  // For an operation that has not been prepared: a copy on other inputs and another stream.
  std::unique_ptr<TensorOp> with_inputs(Inputs inputs, Stream stream = {}) const;

  const Inputs& inputs() const { return inputs_; }
  // Null unless a trace has seen the call.
  const std::shared_ptr<CallNotes>& notes() const { return notes_; }

  void input_meta(TensorMeta& operands) const final;
  // In place of `prepare`, for inputs whose shapes are known.
  DryRunResult dry_run(const Communicator& group) override;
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
  absl::StatusOr<bool> resume(Transfer& transfer) override {
    deliver(transfer);
    return false;
  }
  std::string arguments() const override { return inputs_.describe() + collective_.describe(); }
  int64_t held_bytes() const final { return held_bytes_; }
  bool holds_input_alone() const final { return inputs_.held_alone(); }

 protected:
  virtual std::unique_ptr<TensorOp> copy() const = 0;
  // Checks the arguments that do not depend on a shape.
  virtual absl::Status check_arguments() const { return collective_.check_root(size()); }
  // Checks the arguments against the inputs' shapes, and adds the results if their shapes follow.
  virtual absl::Status infer() = 0;
  // Describes the first transfer, with the fingerprint.
  virtual void plan(Transfer& transfer) = 0;
  // A rank that reads no input may pass meta tensors.
  virtual bool reads_inputs() const { return collective_.reads_input(rank()); }
  // Whether the ranks must give this input the same wrapper.
  virtual bool compares_wrapper(size_t /*index*/) const { return true; }

  const Collective& collective() const { return collective_; }
  bool in_dry_run() const { return in_dry_run_ || group_->world().dry_run; }
  int rank() const { return group_->rank(); }
  int size() const { return group_->size(); }
  absl::Span<const int> world_ranks() const { return group_->world_ranks(); }

  // Checks that the inputs are a list with a tensor for each rank, of one dtype and wrapper.
  absl::Status check_input_list() const;
  // For a receive that has learned its shape: `like` replaces the meta tensor that it was given.
  void replace_input(Tensor like) { inputs_ = Inputs(Operand(std::move(like))); }
  // In place of the inputs' description, for a call that `awaits_shape`.
  std::string describe_any_shape() const;

  // Makes the list of results, which `add_result` would not do for an empty list.
  void begin_results();
  // Adds a meta tensor with the wrapper of `like`, which is by default the first input.
  absl::Status add_result(Dims shape, DType dtype, const TensorState* like = nullptr);
  // Adds a meta tensor that was just made, and gives it the wrapper of `like`.
  void add_result(Tensor result, const TensorState* like);
  absl::Span<Tensor> results();
  // The shape in which the collective's dim is found. A gather takes a 0-d tensor for shape [1].
  DimVector shape_to_cut(const TensorState& input) const;

  // Begins the transfer of an uneven collective's data.
  void begin_uneven(Transfer& transfer) const;
  // All of `input`, divided by the number of ranks if the collective asks for that.
  View whole_input(const TensorState& input) const;
  // Places result `index` next in the memory that the transfer makes, and returns its offset there.
  int64_t reserve(Transfer& transfer, size_t index);
  // Gives the results of the transfer's dtype their storage, if the transfer made any on this rank.
  void deliver(Transfer& transfer);

 private:
  absl::Status check_at_call(const ProcessGroup& group);
  absl::Status check(bool settled);
  absl::Status check_data() const;

  Inputs inputs_;
  Collective collective_;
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

// Implements `copy` for `Self`, which derives from `Base` through this class. A trace replays
// copies.
template <class Self, class Base = TensorOp>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): it has only its base's constructors.
class Copyable : public Base {
 public:
  using Base::Base;

 protected:
  std::unique_ptr<TensorOp> copy() const override {
    return std::make_unique<Self>(static_cast<const Self&>(*this));
  }
};

// The request for an operation whose future is of T.
template <class T>
Request make_request(const ProcessGroup& group, std::unique_ptr<TensorOp> op, Route route) {
  auto state = std::make_unique<FutureState<T>>();
  absl::Status verdict = op->prepare(group, *state);
  return {std::move(op), std::move(verdict), route, std::move(state)};
}

template <class T>
Future<T> start(const Group& group, std::unique_ptr<TensorOp> op, Route route = {}) {
  const absl::StatusOr<ProcessGroup>& ranks = group.process_group();
  if (!ranks.ok()) return Future<T>(refuse(op->call(), ranks.status()));
  return FutureAccess::make<T>(submit(*ranks, make_request<T>(*ranks, std::move(op), route)));
}

}  // namespace funcol::detail
