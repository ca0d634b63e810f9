#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/copy.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

// A list of copies that are done a slice at a time. The pieces' views must stay at the same
// addresses until the list is finished.
class CopyList {
 public:
  void clear() {
    copies_.clear();
    next_ = 0;
    copied_ = 0;
  }
  void add(const Piece& source, const Piece& target, Stores stores = Stores::kCached) {
    if (source.bytes > 0) copies_.push_back({source, target, stores});
  }

  // Copies one slice, and returns true if nothing remains.
  bool advance() {
    for (int64_t budget = kSliceBytes; budget > 0 && next_ < copies_.size();) {
      const Copy& next = copies_[next_];
      const int64_t bytes = std::min(budget, next.source.bytes - copied_);
      copy(next.source, next.target, copied_, bytes, next.stores);
      budget -= bytes;
      copied_ += bytes;
      if (copied_ == next.source.bytes) {
        ++next_;
        copied_ = 0;
      }
    }
    return next_ == copies_.size();
  }

 private:
  struct Copy {
    Piece source;
    Piece target;
    Stores stores;
  };

  std::vector<Copy> copies_;
  size_t next_ = 0;
  int64_t copied_ = 0;
};

}  // namespace funcol::detail::shm
