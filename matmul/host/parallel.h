#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

namespace funcol::detail::host {

// Call this before each use of OpenMP, whose threads a forked child would wait for in vain.
void keep_forked_children_to_one_thread();

// How many threads OpenMP gives the calling thread.
int thread_count();

// Gives each thread one range of [0, count), which starts at a multiple of 32. `weight` is how many
// elements each index stands for: a small job stays on the calling thread.
void parallel_for(int64_t count, int64_t weight,
                  absl::FunctionRef<void(int64_t begin, int64_t end)> body);

}  // namespace funcol::detail::host
