#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "funcol/future.h"
#include "funcol/tensor.h"

namespace funcol {
namespace detail {
class Inputs;
}  // namespace detail

// A call's input: a tensor, or a future of one, which the call does not block on. An error in
// place of the tensor refuses the call and becomes its result.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  Operand(const Future<Tensor>& future);
  Operand(absl::StatusOr<Tensor> tensor);

 private:
  friend class detail::Inputs;

  Tensor tensor_;
  detail::Ref<detail::Completion> source_;
  // If set, the source is a future of a list, and the operand is the list's item at this index.
  std::optional<uint32_t> item_;
};

// A call's list of inputs: braces or a vector of operands, or another call's list of results.
class OperandList {
 public:
  OperandList(std::initializer_list<Operand> operands) : operands_(operands) {}
  OperandList(std::vector<Operand> operands) : operands_(std::move(operands)) {}
  OperandList(const std::vector<Tensor>& tensors) : operands_(tensors.begin(), tensors.end()) {}
  OperandList(const std::vector<Future<Tensor>>& futures)
      : operands_(futures.begin(), futures.end()) {}
  OperandList(const Future<std::vector<Tensor>>& future);

 private:
  friend class detail::Inputs;

  std::vector<Operand> operands_;
  detail::Ref<detail::Completion> source_;
};

}  // namespace funcol
