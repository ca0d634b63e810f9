#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "checkpoint/checksum.h"
#include "checkpoint/file.h"
#include "checkpoint/safetensors.h"
#include "kernels/view.h"

namespace funcol::detail::checkpoint {

// Reads strided parts of one tensor of a safetensors file. It reads only the blocks that they
// touch, and checks each of those before any of its bytes count.
class BlockReader {
 public:
  // `table` holds the file's checksums, or is null. The file's data begins at `data_start`.
  BlockReader(const File& file, const File* table, int64_t data_start, const HeaderEntry& entry)
      : file_(file),
        table_(table),
        start_(data_start + entry.begin),
        bytes_(entry.end - entry.begin),
        first_block_(entry.first_block),
        alignment_(table != nullptr ? kBlockBytes : 1) {}

  // `view` has no base, ascending strides, and an offset that counts from the tensor's first byte.
  absl::Status read(const View& view, std::byte* out);

 private:
  // Offsets count from the tensor's first byte. The caller will want all but small gaps of what
  // lies before `horizon`.
  absl::Status read_run(int64_t offset, int64_t bytes, int64_t horizon, std::byte* out);
  // Whole blocks, of at most kReadStepBytes.
  absl::Status read_blocks(int64_t offset, int64_t bytes, std::byte* out);
  absl::Status fetch_checksums(int64_t block, int64_t count);

  const File& file_;
  const File* table_;
  int64_t start_;
  int64_t bytes_;
  int64_t first_block_;
  int64_t alignment_;
  // Where the view that is being read ends.
  int64_t view_end_ = 0;

  // Checked bytes from `window_offset_` on, for runs that are short or unaligned.
  std::vector<std::byte> window_;
  int64_t window_offset_ = 0;
  // The checksums of the blocks from `checksums_block_` on.
  std::vector<BlockChecksum> checksums_;
  int64_t checksums_block_ = 0;
};

}  // namespace funcol::detail::checkpoint
