// What the separate library funcol::matmul needs from the GPU backend. libfuncol exports these
// functions.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>
#include <string_view>

#include "funcol/process_group/device.h"

namespace funcol::detail::nccl {

// Runs `body` with the GPU's context current.
absl::Status run_in_context(Device device, absl::FunctionRef<absl::Status()> body);

// A kernel of another library. It takes one struct, and has blocks of kBlockThreads threads.
struct KernelCall {
  // Both last as long as the process.
  const void* image;
  std::string_view name;
  const void* parameters;
  // May be capped, so each block loops over its share of the work.
  int64_t blocks;
};
absl::Status launch_kernel(const KernelCall& call, Device device, Stream stream);

// Registers funcol's exit handler. Call this after any NVIDIA library registers a handler, so that
// funcol's runs first.
void watch_for_exit();

}  // namespace funcol::detail::nccl
