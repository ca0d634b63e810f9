// The body of checksum_blocks, for each unit that compiles it with other instructions.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "checkpoint/checksum.h"

static_assert(XXH_VERSION_NUMBER >= 800, "XXH3's values are stable only from xxHash 0.8");

namespace funcol::detail::checkpoint {

// Static, so that the linker takes no unit's copy for another's. Flattened, so that the compiler
// sees the block's length.
[[gnu::flatten]] static inline void checksum_loop(const std::byte* data, int64_t bytes,
                                                  BlockChecksum* checksums) {
  for (; bytes >= kBlockBytes; data += kBlockBytes, bytes -= kBlockBytes) {
    *checksums++ = static_cast<BlockChecksum>(XXH3_64bits(data, kBlockBytes));
  }
  if (bytes > 0) *checksums = static_cast<BlockChecksum>(XXH3_64bits(data, bytes));
}

}  // namespace funcol::detail::checkpoint
