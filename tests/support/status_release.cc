// Gives every release of a Status a frame that tsan-suppressions.txt can name. Abseil's own
// function frees by a tail call, and g++'s symbolizer misses what is inlined into an inline
// function.
#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

// The linker's --wrap gives these names to Status::UnrefNonInlined of Debian 12's Abseil.
[[gnu::weak]] void __real__ZN4absl7debian36Status15UnrefNonInlinedEm(uintptr_t status);

void __wrap__ZN4absl7debian36Status15UnrefNonInlinedEm(uintptr_t status) {
  __real__ZN4absl7debian36Status15UnrefNonInlinedEm(status);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
