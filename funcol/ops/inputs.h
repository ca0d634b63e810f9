#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "funcol/operand.h"
#include "tensor/tensor_state.h"

namespace funcol::detail {

class KeepAlive;

// A call's operands, some of which may still be on their way.
class Inputs {
 public:
  Inputs() = default;
  explicit Inputs(Operand&& operand) : has_futures_(operand.source_) {
    operands_.push_back(std::move(operand));
  }
  explicit Inputs(OperandList&& list);

  // An operand that stands for one item of a future list. `item` must be in range.
  static Operand item_of(const Future<std::vector<Tensor>>& list, size_t item);

  // Null if the operand is a future that is unfinished or has failed.
  static const Tensor* ready_tensor(const Operand& operand) {
    if (!operand.source_) return &operand.tensor_;
    return operand.source_->ready() && operand.source_->status().ok() ? shaped(operand) : nullptr;
  }

  // Where an operand, or a whole list, comes from. A Source is the same whatever has finished.
  struct Source {
    // Null for a future whose shape was not known when its call was made.
    const TensorState* tensor;
    bool borrowed;
    const Completion* future;
    // Among the future's results; empty for the whole list.
    std::optional<size_t> index;
  };
  void for_each_source(absl::FunctionRef<void(const Source&)> visit) const;

  // The first error among the operands that have finished.
  absl::Status failure() const;
  // Whether every operand has finished or is enqueued on a GPU, or some operand has failed. Polling
  // resumes where it stopped, so a later operand's failure shows only after `wake_when_settled`.
  bool settled() const;
  bool shapes_known() const;
  // The operands' dtype, if it is known and is the same for all.
  std::optional<DType> dtype() const;
  // Whether the caller has let go of the first operand, which stands for the whole list.
  bool held_alone() const;
  // Empty while only an operand's value can tell.
  std::optional<Device> device() const;
  void wake_when_settled(const KeepAlive& keep_alive);
  void for_each_pending(absl::FunctionRef<void(Completion&)> visit) const;
  // Skips an operand that has failed, or is neither finished nor enqueued on a GPU.
  void for_each_memory(absl::FunctionRef<void(Memory&)> visit) const;
  // Keeps only what `describe` needs.
  void drop_storage();

  // `size`, indexing and `for_each` need `shapes_known`. A tensor's storage needs `settled`, and no
  // failure.
  size_t size() const { return list_ ? listed()->size() : operands_.size(); }
  const TensorState& operator[](size_t index) const {
    return state_of(has_futures_ ? from_future(index) : operands_[index].tensor_);
  }
  // Visits each tensor in order, at less cost than indexing.
  template <class Visit>
  [[gnu::always_inline]] void for_each(Visit visit) const {
    const Operand* plain = has_futures_ ? nullptr : operands_.data();
    for (size_t index = 0, count = size(); index < count; ++index) {
      visit(state_of(plain != nullptr ? plain[index].tensor_ : from_future(index)));
    }
  }

  // Such as "float32[4], int8[2, 2]".
  std::string describe() const;

 private:
  static const std::vector<Tensor>* listed(const Ref<Completion>& list) {
    return shaped_value(static_cast<const FutureState<std::vector<Tensor>>*>(list.get()));
  }
  const std::vector<Tensor>* listed() const { return listed(list_); }
  static const Tensor* shaped(const Operand& operand) {
    if (!operand.item_) {
      return shaped_value(static_cast<const FutureState<Tensor>*>(operand.source_.get()));
    }
    const std::vector<Tensor>* list = listed(operand.source_);
    return list != nullptr ? &(*list)[*operand.item_] : nullptr;
  }
  const Tensor& from_future(size_t index) const;
  template <class Visit>
  void for_each_future(Visit visit) const;

  absl::InlinedVector<Operand, 1> operands_;
  // In place of `operands_`, a future of the whole list.
  Ref<Completion> list_;
  bool has_futures_ = false;
  // How many operands, from the first, have been seen finished or enqueued.
  mutable uint32_t arrived_ = 0;
  // Set once a list's operand has failed. seq_cst, since the engine tests it before it sleeps.
  std::shared_ptr<std::atomic<bool>> some_failed_;
};

}  // namespace funcol::detail
