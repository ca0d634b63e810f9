// The checksums of format 1, which are xxHash's XXH3 with 64 bits and no seed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace funcol::detail::checkpoint {

// Small, so that a rank that wants a few columns of each row reads little else to check them.
inline constexpr int64_t kBlockBytes = 512;
// The low half of a block's checksum.
using BlockChecksum = uint32_t;
inline constexpr int64_t kChecksumBytes = sizeof(BlockChecksum);

uint64_t checksum_of(std::string_view bytes);
// Writes a checksum for each block of `data`. The last block may be short.
void checksum_blocks(const std::byte* data, int64_t bytes, BlockChecksum* checksums);
// The same, only for a processor with those instructions.
void checksum_blocks_avx512f(const std::byte* data, int64_t bytes, BlockChecksum* checksums);
void checksum_blocks_avx2(const std::byte* data, int64_t bytes, BlockChecksum* checksums);

}  // namespace funcol::detail::checkpoint
