#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace funcol::detail {

// The register that controls this thread's floating-point arithmetic. IEEE 754's default mode has
// all of kModeBits clear.
struct FloatControl {
#if defined(__x86_64__)
  using Bits = uint32_t;
  // MXCSR's flush to zero, rounding direction, and denormals-are-zero.
  static constexpr Bits kModeBits = 0xe040;

  static Bits read() { return _mm_getcsr(); }
  static void write(Bits bits) { _mm_setcsr(bits); }
#elif defined(__aarch64__)
  using Bits = uint64_t;
  // FPCR's AHP, DN, FZ and rounding direction (bits 26 to 22), FZ16 (19), and Armv8.7's NEP, AH
  // and FIZ (2 to 0).
  static constexpr Bits kModeBits = 0x07c8'0007;

  static Bits read() {
    Bits bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  // The clobber keeps the loads of operands and the stores of results on their own side.
  static void write(Bits bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
  // Standard C++ can reach only the rounding direction.
  static_assert(FE_TONEAREST == 0);
  using Bits = int;
  static constexpr Bits kModeBits = ~0;

  static Bits read() { return std::fegetround(); }
  static void write(Bits bits) { std::fesetround(bits); }
#endif
};

// Sets the default floating-point mode for a scope. A program may flush subnormals or change the
// rounding on some threads, and ranks must still get the same bits.
class StandardArithmetic {
 public:
  StandardArithmetic() {
    if (altered()) FloatControl::write(saved_ & ~FloatControl::kModeBits);
  }
  ~StandardArithmetic() {
    if (altered()) FloatControl::write(saved_);
  }

 private:
  bool altered() const { return (saved_ & FloatControl::kModeBits) != 0; }

  FloatControl::Bits saved_ = FloatControl::read();
};

}  // namespace funcol::detail
