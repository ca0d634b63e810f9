#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "memory/heap_file.h"

namespace funcol::detail {

// The unused ranges of a HeapFile. Neighbours merge, except across the border of two zones.
class FreeExtents {
 public:
  void add(uint64_t offset, uint64_t bytes) {
    const int zone = HeapFile::zone_of(offset);
    if (const auto after = bytes_at_.find(offset + bytes);
        after != bytes_at_.end() && HeapFile::zone_of(after->first) == zone) {
      bytes += after->second;
      erase(after);
    }
    if (const auto next = bytes_at_.lower_bound(offset); next != bytes_at_.begin()) {
      const auto before = std::prev(next);
      if (before->first + before->second == offset && HeapFile::zone_of(before->first) == zone) {
        offset = before->first;
        bytes += before->second;
        erase(before);
      }
    }
    insert(offset, bytes);
  }

  // Takes `bytes` from the smallest range that fits, and returns their offset.
  std::optional<uint64_t> take(uint64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) return std::nullopt;
    const auto [available, offset] = *fit;
    erase(bytes_at_.find(offset));
    if (available > bytes) insert(offset + bytes, available - bytes);
    return offset;
  }

 private:
  void insert(uint64_t offset, uint64_t bytes) {
    bytes_at_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  void erase(std::map<uint64_t, uint64_t>::iterator extent) {
    by_size_.erase({extent->second, extent->first});
    bytes_at_.erase(extent);
  }

  std::map<uint64_t, uint64_t> bytes_at_;
  std::set<std::pair<uint64_t, uint64_t>> by_size_;
};

}  // namespace funcol::detail
