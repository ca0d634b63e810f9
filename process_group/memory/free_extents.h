#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace funcol::detail {

// The unused ranges of a HeapFile. Neighbours merge, except across the border of two zones.
class FreeExtents {
 public:
  void add(uint64_t offset, uint64_t bytes);
  // Takes `bytes` from the smallest range that fits, and returns their offset.
  std::optional<uint64_t> take(uint64_t bytes);

 private:
  void insert(uint64_t offset, uint64_t bytes);
  void erase(std::map<uint64_t, uint64_t>::iterator extent);

  std::map<uint64_t, uint64_t> bytes_at_;
  std::set<std::pair<uint64_t, uint64_t>> by_size_;
};

}  // namespace funcol::detail
