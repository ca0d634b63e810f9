#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace funcol::detail {

#if defined(__x86_64__)
// Sets the default floating-point mode for a scope. A program may flush subnormals or change the
// rounding on some threads, and ranks must still get the same bits.
class StandardArithmetic {
 public:
  StandardArithmetic() {
    if (altered()) _mm_setcsr(saved_ & ~kModeBits);
  }
  ~StandardArithmetic() {
    if (altered()) _mm_setcsr(saved_);
  }

 private:
  // Flush to zero, the rounding direction, and denormals-are-zero.
  static constexpr unsigned kModeBits = 0xe040;

  bool altered() const { return (saved_ & kModeBits) != 0; }

  unsigned saved_ = _mm_getcsr();
};
#else
struct StandardArithmetic {};
#endif

}  // namespace funcol::detail
