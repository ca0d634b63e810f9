// What the separate library funcol::matmul needs from the GPU backend. libfuncol exports both
// functions.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "funcol/process_group/device.h"

namespace funcol::detail::nccl {

// Runs `body` with the GPU's context current, passing whether `stream` is capturing a graph.
absl::Status run_in_context(Device device, Stream stream,
                            absl::FunctionRef<absl::Status(bool capturing)> body);

// Registers funcol's exit handler. Call this after any NVIDIA library registers a handler, so that
// funcol's runs first.
void watch_for_exit();

}  // namespace funcol::detail::nccl
