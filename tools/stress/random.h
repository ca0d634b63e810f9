#pragma once

#include <cstdint>
#include <iterator>
#include <numeric>
#include <utility>
#include <vector>

#include "workload/program/fill.h"

namespace funcol::tools {

// Draws that are the same on every machine, unlike draws from the standard distributions. Never
// make two draws in one expression: compilers order them differently.
class Random {
 public:
  explicit Random(uint64_t seed) : seed_(seed) {}

  uint64_t bits() { return split_mix(seed_, drawn_++); }
  // From [0, limit).
  template <class Integer>
  Integer below(Integer limit) {
    return static_cast<Integer>(bits() % static_cast<uint64_t>(limit));
  }
  // Both ends included.
  int between(int low, int high) { return low + below(high - low + 1); }
  bool percent(int chance) { return below(100) < chance; }

  template <class Values>
  auto one_of(const Values& values) {
    return values[below(std::size(values))];
  }

  template <class T>
  void shuffle(std::vector<T>& values) {
    for (size_t left = values.size(); left > 1; --left) {
      std::swap(values[left - 1], values[below(left)]);
    }
  }

  std::vector<int> permutation(int size) {
    std::vector<int> values(size);
    std::iota(values.begin(), values.end(), 0);
    shuffle(values);
    return values;
  }

 private:
  uint64_t seed_;
  uint64_t drawn_ = 0;
};

}  // namespace funcol::tools
