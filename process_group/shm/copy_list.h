#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/copy.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

// Copies that are done a slice at a time. The pieces' views must stay where they are meanwhile.
class CopyList {
 public:
  void clear() {
    copies_.clear();
    next_ = 0;
    copied_ = 0;
  }
  void add(const Piece& source, const Piece& target) {
    if (source.bytes > 0) copies_.push_back({source, target});
  }

  // Does a slice, and returns true if nothing remains.
  bool advance() {
    for (int64_t budget = kSliceBytes; budget > 0 && next_ < copies_.size();) {
      const Copy& next = copies_[next_];
      const int64_t bytes = std::min(budget, next.source.bytes - copied_);
      copy(next.source, next.target, copied_, bytes);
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
  };

  std::vector<Copy> copies_;
  size_t next_ = 0;
  int64_t copied_ = 0;
};

}  // namespace funcol::detail::shm
