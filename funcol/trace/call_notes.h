#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "funcol/trace.h"
#include "tensor/tensor_state.h"

namespace funcol::detail {

class Inputs;
class TensorOp;

// A number that nothing else in this process has been given, and never 0.
uint64_t new_trace_mark();

// A tensor as a trace remembers it.
struct NotedTensor {
  // Gives the tensor a mark, if it has none.
  static NotedTensor of(const TensorState& tensor);

  // Shared by the copies of one Tensor, until the tensor is written.
  uint64_t mark = 0;
  // Has a call only for an operand whose call has yet to learn its results' shapes.
  TracedValue value;
};

// What a traced call shares with the traces that saw it. Any thread may use the notes, since a call
// may learn its shapes only when it runs.
class CallNotes {
 public:
  struct Tensors {
    // Meta tensors like the operands, once their shapes are known.
    std::optional<std::vector<Tensor>> operands;
    std::vector<NotedTensor> results;
  };

  explicit CallNotes(std::shared_ptr<const TensorOp> unprepared)
      : prototype_(std::move(unprepared)) {}

  // The call as it was made, without its inputs.
  const TensorOp& prototype() const { return *prototype_; }

  void set_operands(const Inputs& inputs);
  void add_result(const TensorState& result);
  Tensors tensors() const;

 private:
  std::shared_ptr<const TensorOp> prototype_;
  mutable std::mutex mutex_;
  Tensors tensors_;
};

}  // namespace funcol::detail
