#include "checkpoint/checksum_loop.h"

namespace funcol::detail::checkpoint {

void checksum_blocks_avx2(const std::byte* data, int64_t bytes, BlockChecksum* checksums) {
  checksum_loop(data, bytes, checksums);
}

}  // namespace funcol::detail::checkpoint
