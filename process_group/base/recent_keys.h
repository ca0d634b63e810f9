#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <set>
#include <utility>

namespace funcol::detail {

// Recognises repeats without remembering every key for good. A key is kept for at least `age`,
// however many others arrive.
class RecentKeys {
 public:
  explicit RecentKeys(absl::Duration age) : age_(age) {}

  // Returns false if `key` was seen recently.
  bool insert(uint64_t key, absl::Duration now) {
    if (now >= next_rotation_) {
      older_ = std::exchange(newer_, {});
      next_rotation_ = now + age_;
    }
    return !older_.contains(key) && newer_.insert(key).second;
  }
  bool contains(uint64_t key) const { return older_.contains(key) || newer_.contains(key); }

 private:
  absl::Duration age_;
  absl::Duration next_rotation_;
  std::set<uint64_t> older_;
  std::set<uint64_t> newer_;
};

}  // namespace funcol::detail
