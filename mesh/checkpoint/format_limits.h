// The limits on what a header or an index may hold. A save keeps to them too.
#pragma once

#include <cstddef>
#include <cstdint>

namespace funcol::detail::checkpoint {

// As in the safetensors library.
inline constexpr int64_t kMostJsonBytes = 100'000'000;
// With kMostJsonBytes, bounds the parser's memory.
inline constexpr int64_t kMostJsonValues = 8'000'000;
inline constexpr size_t kMostJsonDepth = 32;
// For one tensor.
inline constexpr int64_t kMostPieces = 1 << 20;

}  // namespace funcol::detail::checkpoint
