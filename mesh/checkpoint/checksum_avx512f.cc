// g++ 12 warns of the values that its own AVX-512 intrinsics leave undefined.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include "checkpoint/checksum_loop.h"

namespace funcol::detail::checkpoint {

void checksum_blocks_avx512f(const std::byte* data, int64_t bytes, BlockChecksum* checksums) {
  checksum_loop(data, bytes, checksums);
}

}  // namespace funcol::detail::checkpoint
