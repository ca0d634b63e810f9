#include "checkpoint/checksum.h"

#include "checkpoint/checksum_loop.h"

namespace funcol::detail::checkpoint {

uint64_t checksum_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

void checksum_blocks(const std::byte* data, int64_t bytes, BlockChecksum* checksums) {
#if defined(FUNCOL_CHECKSUM_AVX)
  if (__builtin_cpu_supports("avx512f")) return checksum_blocks_avx512f(data, bytes, checksums);
  if (__builtin_cpu_supports("avx2")) return checksum_blocks_avx2(data, bytes, checksums);
#endif
  checksum_loop(data, bytes, checksums);
}

}  // namespace funcol::detail::checkpoint
