#pragma once

#include <type_traits>

namespace funcol::detail {

// divide_up and round_up need values that are not negative.
template <class Integer>
constexpr Integer divide_up(Integer value, std::type_identity_t<Integer> divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

template <class Integer>
constexpr Integer round_up(Integer value, std::type_identity_t<Integer> multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace funcol::detail
