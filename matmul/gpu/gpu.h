// Products and passes on a GPU. Each only enqueues its work.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string_view>

#include "funcol/process_group/device.h"
#include "gemm.h"
#include "passes.h"

namespace funcol::detail::gpu {

// Both sides have one dtype. `out` has it too, or is float32 for 16-bit sides.
absl::Status multiply(const Gemm& gemm, Device device, Stream stream);

// One matrix of float8 codes by another, both contiguous along k, whose sums are divided by the
// scales as in Unscale.
struct Float8Gemm {
  Gemm gemm;
  float known_scale;
  const StoredScale* stored_scales[2];
  std::byte* workspace;
  int64_t workspace_bytes;
};
// False, with nothing done, if the device has no such product for these shapes.
absl::StatusOr<bool> multiply(const Float8Gemm& float8, Device device, Stream stream);

// `elements` sizes the grid.
absl::Status launch(std::string_view kernel, const void* pass, int64_t elements, Device device,
                    Stream stream);

}  // namespace funcol::detail::gpu
