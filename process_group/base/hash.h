#pragma once

#include <cstdint>

namespace funcol::detail {

// A hash that, unlike absl::Hash, is the same in every process. It is not meant to resist forgery.
class Hash {
 public:
  constexpr explicit Hash(uint64_t seed = 0) : state_(seed) {}

  template <class Scalar>
  constexpr Hash& add(Scalar value) {
    state_ = (state_ + static_cast<uint64_t>(value) + 1) * 0x9e3779b97f4a7c15;
    state_ ^= state_ >> 29;
    return *this;
  }
  template <class Range>
  constexpr Hash& add_all(const Range& values) {
    for (const auto value : values) add(value);
    return add(values.size());
  }

  constexpr uint64_t value() const { return state_; }

 private:
  uint64_t state_;
};

}  // namespace funcol::detail
