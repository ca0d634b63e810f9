#include "trace/call_notes.h"

#include <atomic>

#include "ops/inputs.h"

namespace funcol::detail {

uint64_t new_trace_mark() {
  // Relaxed: only its uniqueness matters.
  static std::atomic<uint64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

NotedTensor NotedTensor::of(const TensorState& tensor) {
  uint64_t mark = 0;
  const uint64_t fresh = new_trace_mark();
  if (tensor.trace_mark.compare_exchange_strong(mark, fresh, std::memory_order_relaxed)) {
    mark = fresh;
  }
  const std::vector<int64_t> shape(tensor.shape.begin(), tensor.shape.end());
  return {mark, {std::nullopt, 0, tensor.dtype, shape}};
}

void CallNotes::set_operands(const Inputs& inputs) {
  const std::lock_guard lock(mutex_);
  tensors_.operands.emplace();
  for (size_t index = 0; index < inputs.size(); ++index) {
    tensors_.operands->push_back(meta_like(inputs[index]));
  }
}

void CallNotes::add_result(const TensorState& result) {
  const std::lock_guard lock(mutex_);
  tensors_.results.push_back(NotedTensor::of(result));
}

CallNotes::Tensors CallNotes::tensors() const {
  const std::lock_guard lock(mutex_);
  return tensors_;
}

}  // namespace funcol::detail
