// Which of the program's threads a call belongs to. A rank whose only calling thread is blocked
// cannot move, which is what lets a cycle be reported before the timeout.
#pragma once

#include <utility>

namespace funcol::detail {

// While this object lives, the calls that its thread makes count as those of `caller`. That suits a
// thread that only passes on calls which the caller has already asked for.
class OnBehalfOf {
 public:
  explicit OnBehalfOf(const void* caller) : outer_(std::exchange(caller_, caller)) {}
  OnBehalfOf(const OnBehalfOf&) = delete;
  OnBehalfOf& operator=(const OnBehalfOf&) = delete;
  ~OnBehalfOf() { caller_ = outer_; }

  // A mark of this thread, or of the thread that it stands in for.
  static const void* current_caller() {
    return caller_ != nullptr ? caller_ : static_cast<const void*>(&caller_);
  }

 private:
  static inline constinit thread_local const void* caller_ = nullptr;

  const void* outer_;
};

}  // namespace funcol::detail
