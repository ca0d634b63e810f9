// The floating-point modes that a program may set on its threads, and that no result may depend on.
#pragma once

#include <cfenv>
#include <cstdint>
#include <vector>

namespace funcol::test {

struct FloatMode {
  const char* name;
  // What the mode sets in MXCSR or FPCR.
  uint32_t bits;
};

inline std::vector<FloatMode> unusual_float_modes() {
#if defined(__x86_64__)
  return {{"round down", 0x2000},
          {"round up", 0x4000},
          {"round to zero", 0x6000},
          {"FTZ", 0x8000},
          {"DAZ", 0x40}};
#else
  return {{"round up", 1 << 22}, {"round down", 2 << 22}, {"round to zero", 3 << 22},
          {"FZ", 1 << 24},       {"FZ16", 1 << 19},       {"DN", 1 << 25},
          {"AHP", 1 << 26}};
#endif
}

// Sets a mode on this thread for a scope. It goes through <cfenv>, so as to share no mistake with
// the library's own access to the register.
class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(FloatMode mode) {
    std::fegetenv(&saved_);
    std::fenv_t changed = saved_;
    control_of(changed) |= mode.bits;
    std::fesetenv(&changed);
    control_ = current_control();
  }
  ~ScopedFloatMode() { std::fesetenv(&saved_); }

  bool is_still_set() const { return current_control() == control_; }

 private:
  static uint32_t& control_of(std::fenv_t& environment) {
#if defined(__x86_64__)
    return environment.__mxcsr;
#else
    return environment.__fpcr;
#endif
  }
  static uint32_t current_control() {
    // MXCSR's lowest bits record which exceptions have occurred.
    constexpr uint32_t kExceptionFlags = 0x3f;
    std::fenv_t now;
    std::fegetenv(&now);
    return control_of(now) & ~kExceptionFlags;
  }

  std::fenv_t saved_{};
  uint32_t control_ = 0;
};

}  // namespace funcol::test
