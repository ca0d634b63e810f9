#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tensor/tensor_state.h"

namespace funcol::detail {

class Inputs;
class TensorCall;

// A number that nothing else in this process has been given, and never 0.
uint64_t new_trace_mark();

// A tensor as a trace remembers it.
struct NotedTensor {
  // With a mark that it gets now, if it has none.
  static NotedTensor of(const TensorState& tensor);

  // Shared by the copies of one Tensor, until it is written.
  uint64_t mark = 0;
  // A meta tensor like it; empty if its shape is not known.
  std::optional<Tensor> like;
};

// What a traced call shares with the traces that saw it.
class CallNotes {
 public:
  explicit CallNotes(std::unique_ptr<const TensorCall> unprepared);
  ~CallNotes();

  // The call as it was made, without its inputs.
  const TensorCall& prototype() const { return *prototype_; }

  // Any thread may call the rest, since a call may learn its shapes only when it runs.
  void set_operands(const Inputs& inputs);
  // Meta tensors like them, once their shapes are known.
  std::optional<std::vector<Tensor>> operands() const;
  void add_result(const TensorState& result);
  std::vector<NotedTensor> results() const;

 private:
  std::unique_ptr<const TensorCall> prototype_;
  mutable std::mutex mutex_;
  std::optional<std::vector<Tensor>> operands_;
  std::vector<NotedTensor> results_;
};

}  // namespace funcol::detail
