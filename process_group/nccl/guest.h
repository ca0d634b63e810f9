// What funcol::matmul, which is a library of its own, needs of a GPU. libfuncol exports both
// functions.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "funcol/process_group/device.h"

namespace funcol::detail::nccl {

// Runs `body` with the GPU's context current, and tells it whether `stream` is capturing a graph.
absl::Status run_in_context(Device device, Stream stream,
                            absl::FunctionRef<absl::Status(bool capturing)> body);

// Registers funcol's exit handler. Call it after whatever registers an exit handler of NVIDIA's, so
// that ours runs first.
void watch_for_exit();

}  // namespace funcol::detail::nccl
