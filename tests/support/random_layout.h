// Random inputs for the tests of the host's kernels and of the GPU's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "kernels/view.h"

namespace funcol::test {

using Bytes = std::vector<std::byte>;

// Any bits, so that infinities, NaNs and subnormals are among the values.
inline Bytes random_bytes(std::mt19937& random, size_t count) {
  Bytes bytes(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

// How a RandomLayout departs from a dense one. The chances apply to each axis.
struct Disorder {
  // Whether the axes lie in memory in any order.
  bool shuffled = false;
  int64_t gap_bytes = 0;
  double gap_chance = 0;
  double backwards_chance = 0;
};

// A view of `counts`, innermost first, in random bytes. At least one element of the memory follows
// the view, and sometimes one comes before it, which misaligns the view.
class RandomLayout {
 public:
  RandomLayout(std::mt19937& random, int64_t element, const std::vector<int64_t>& counts,
               const Disorder& disorder)
      : element_(element), axes_(counts.size()) {
    const auto happens = [&](double chance) { return std::bernoulli_distribution(chance)(random); };
    std::vector<size_t> order(counts.size());
    std::iota(order.begin(), order.end(), 0);
    if (disorder.shuffled) std::ranges::shuffle(order, random);
    const int64_t margin = happens(0.25) ? element : 0;
    int64_t offset = margin;
    int64_t extent = element;
    for (const size_t axis : order) {
      const int64_t stride = extent + (happens(disorder.gap_chance) ? disorder.gap_bytes : 0);
      const bool backwards = happens(disorder.backwards_chance);
      axes_[axis] = {counts[axis], backwards ? -stride : stride};
      if (backwards) offset += (counts[axis] - 1) * stride;
      extent = stride * counts[axis];
    }
    memory = random_bytes(random, margin + extent + element);
    view = detail::View::contiguous(memory.data(), element);
    view.offset = offset;
    for (const auto& [count, stride] : axes_) view.repeat(count, stride);
  }
  // A copy's view would point into the original.
  RandomLayout(const RandomLayout&) = delete;
  RandomLayout& operator=(const RandomLayout&) = delete;

  // Where in `memory` each byte of the view's stream lies, worked out without the view's own axes.
  std::vector<int64_t> places() const {
    std::vector<int64_t> all(element_);
    std::iota(all.begin(), all.end(), view.offset);
    for (const auto& [count, stride] : axes_) {
      const std::vector<int64_t> inner = std::exchange(all, {});
      for (int64_t index = 0; index < count; ++index) {
        for (const int64_t place : inner) all.push_back(place + index * stride);
      }
    }
    return all;
  }

  Bytes memory;
  detail::View view;

 private:
  int64_t element_;
  std::vector<detail::View::Axis> axes_;
};

}  // namespace funcol::test
