#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "common/device_stream.h"
#include "common/lent_memory.h"
#include "funcol/tensor.h"
#include "workload/program/program.h"

namespace funcol::tools {

inline absl::StatusOr<Tensor> to_tensor(const Array& array, DeviceStream device_stream = {}) {
  return make_tensor(array.bytes, array.shape, array.dtype, device_stream);
}

// An input as a tensor, with the layout and storage that the Input asks for. The Input must outlive
// this object.
class StagedInput {
 public:
  // If `watched` is false, nobody will wait for the call, and the memory is the library's to free.
  static absl::StatusOr<StagedInput> make(const Input& input, bool watched,
                                          DeviceStream device_stream);

  // Before `take`. Empty for a meta tensor.
  absl::Span<const std::byte> memory() const;
  // Gives the tensor away, once. On a GPU, the input's stream is still writing it.
  absl::StatusOr<Tensor> take();
  // For after the call: checks that the memory is as it was, and then overwrites it on `stream`.
  absl::Status check_and_overwrite(Stream stream);

 private:
  const Input* input_ = nullptr;
  bool watched_ = false;
  DeviceStream device_stream_;
  // All of the memory, gaps included, as it was staged.
  Array original_;
  // `owned_` or `borrowed_` holds the memory until `take`, and afterwards too if `watched_`.
  Tensor owned_;
  std::shared_ptr<LentMemory> borrowed_;
};

}  // namespace funcol::tools
