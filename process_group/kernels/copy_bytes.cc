#include "kernels/copy_bytes.h"

#include <absl/base/config.h>

#include "base/asan.h"

// ThreadSanitizer, like AddressSanitizer, sees only what memcpy copies.
#if defined(__x86_64__) && !defined(ABSL_HAVE_THREAD_SANITIZER)
#include <cpuid.h>

namespace funcol::detail {
namespace {

bool has_fast_strings() {
  constexpr unsigned kErms = 1U << 9;
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (b & kErms) != 0;
}

// Some AMD processors copy a byte at a time when `out` is just ahead of `in` within a page.
bool is_just_ahead(const std::byte* out, const std::byte* in) {
  return (reinterpret_cast<uintptr_t>(out) - reinterpret_cast<uintptr_t>(in) - 1) % 4096 < 31;
}

}  // namespace

// `rep movsb` overwrites a whole line without first fetching it from the core that has it, which
// makes it up to twice as fast as vector stores. memcpy uses it only for some sizes and processors.
void copy_many_bytes(std::byte* out, const std::byte* in, int64_t bytes) {
  static const bool by_string = has_fast_strings() && !under_asan();
  if (by_string && !is_just_ahead(out, in)) {
    asm volatile("rep movsb" : "+D"(out), "+S"(in), "+c"(bytes) : : "memory");
  } else {
    std::memcpy(out, in, bytes);
  }
}

}  // namespace funcol::detail
#else
void funcol::detail::copy_many_bytes(std::byte* out, const std::byte* in, int64_t bytes) {
  std::memcpy(out, in, bytes);
}
#endif
