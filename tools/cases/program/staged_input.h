#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "cases/program/program.h"
#include "funcol/tensor.h"

namespace funcol::tools {

// Fills memory that no result should depend on.
void scribble(absl::Span<std::byte> memory);

// A tensor with a copy of `array`, in storage of its own.
absl::StatusOr<Tensor> to_tensor(const Array& array);

// An input as a tensor, with the layout and storage that it asks for.
class StagedInput {
 public:
  // If `watched` is false, nobody will wait for the call, and the memory is the library's to free.
  static absl::StatusOr<StagedInput> make(const Input& input, bool watched);

  // Gives the tensor away.
  Tensor take() { return std::move(tensor_); }
  // For after the call: checks that the memory is as it was, and then overwrites it.
  absl::Status check_and_overwrite();

 private:
  absl::Status own(const Input& input, bool watched);
  absl::Status borrow(const Input& input, bool watched);

  Tensor tensor_;
  // All of the memory, gaps included, as it was staged.
  Array original_;
  // One of these holds the memory, if it is watched.
  Tensor owned_;
  std::shared_ptr<std::vector<std::byte>> borrowed_;
};

}  // namespace funcol::tools
