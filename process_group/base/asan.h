// Detects AddressSanitizer at run time, since a sanitized program may link an unsanitized funcol.
#pragma once

#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* start, size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* start, size_t bytes);
[[gnu::weak]] void __lsan_disable();
[[gnu::weak]] void __lsan_enable();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace funcol::detail {

inline bool under_asan() { return __asan_poison_memory_region != nullptr; }

}  // namespace funcol::detail
