// NVIDIA's libraries shut down in exit handlers, and must not be called afterwards.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

namespace funcol::detail::nccl {

// How long shutting down, or exiting, waits for NCCL, which may itself be waiting for other ranks.
inline constexpr absl::Duration kLongestTeardown = absl::Seconds(10);

// Whether the process has begun to exit, after which no call of CUDA or NCCL may begin.
bool exiting();

// Runs `body`, and delays the process's exit meanwhile, for at most kLongestTeardown. Does nothing
// if the exit has begun.
void run_before_exit(absl::FunctionRef<void()> body);

}  // namespace funcol::detail::nccl
