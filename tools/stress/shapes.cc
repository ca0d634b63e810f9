#include "stress/shapes.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace funcol::tools {
namespace {

// The exponent of a size in bytes. Large sizes are rare, since checking a large result takes far
// longer.
int draw_exponent(Random& random) {
  const int tier = random.below(100);
  if (tier < 60) return random.between(0, 11);
  return tier < 94 ? random.between(6, 16) : random.between(15, 22);
}

}  // namespace

int64_t draw_count(Random& random, DType dtype, int members) {
  constexpr int64_t kLargestPower = int64_t{4} << 20;
  if (random.percent(4)) return 0;
  int64_t bytes = int64_t{1} << draw_exponent(random);
  const bool near_power = random.percent(50) || bytes == kLargestPower;
  if (!near_power) bytes += random.below(bytes);
  if (random.percent(30)) bytes /= members;
  const int64_t count = bytes / element_size(dtype) + (near_power ? random.between(-1, 1) : 0);
  return std::max<int64_t>(count, 1);
}

Shape draw_shape(Random& random, int64_t count, int ndim) {
  constexpr std::array<int64_t, 12> kLengths = {1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 33, 128};
  if (ndim == 0) return {};
  const bool exact = random.percent(60);
  Shape shape;
  while (std::ssize(shape) < ndim - 1) {
    int64_t length = random.one_of(kLengths);
    if (count > 0) length = exact ? std::gcd(length, count) : std::min(length, count);
    shape.push_back(length);
    count /= length;
  }
  shape.push_back(count);
  random.shuffle(shape);
  return shape;
}

}  // namespace funcol::tools
