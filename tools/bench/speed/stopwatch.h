#pragma once

#include <absl/types/span.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "funcol/process_group/process_group.h"
#include "funcol/tensor.h"

namespace funcol::tools::speed {

struct Contestant {
  // Not timed: lets go of the last result, and writes the input anew.
  std::function<void()> prepare;
  // Makes the call, and reads the result.
  std::function<void()> run;
};

// The median microseconds of each, from the first rank's start to the last rank's finish. They take
// turns, so that all meet the machine in the same states. `bytes` sets the number of rounds.
std::vector<double> race(const ProcessGroup& world, absl::Span<const Contestant> contestants,
                         int64_t bytes);

int64_t now_ns();

// Loads from each cache line, as a program that uses a result must.
void consume(const void* data, int64_t bytes);
inline void consume(const Tensor& tensor) {
  if (!tensor.is_meta()) consume(tensor.data(), tensor.nbytes());
}

}  // namespace funcol::tools::speed
