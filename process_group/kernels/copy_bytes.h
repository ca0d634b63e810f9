#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace funcol::detail {

inline constexpr int64_t kShortestStringCopy = 2048;

// For at least kShortestStringCopy bytes.
void copy_many_bytes(std::byte* out, const std::byte* in, int64_t bytes);

// A memcpy for memory that another core has cached, or will read next.
inline void copy_bytes(std::byte* out, const std::byte* in, int64_t bytes) {
  if (bytes >= kShortestStringCopy) return copy_many_bytes(out, in, bytes);
  std::memcpy(out, in, bytes);
}

}  // namespace funcol::detail
