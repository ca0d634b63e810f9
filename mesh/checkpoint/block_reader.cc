#include "checkpoint/block_reader.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.h"

namespace funcol::detail::checkpoint {
namespace {

// Checked while reading has left it in the cache.
constexpr int64_t kReadStepBytes = 128 << 10;
// Below this, a copy costs less than reading a run's first and last blocks apart.
constexpr int64_t kLeastDirectBytes = 16 << 10;
constexpr int64_t kChecksumsAtOnce = 16 << 10;

}  // namespace

absl::Status BlockReader::read(const View& view, std::byte* out) {
  // How far the first axes reach, for as long as they skip less than a block.
  int64_t dense_reach = view.run;
  size_t dense_axes = 0;
  for (; dense_axes < view.axes.size(); ++dense_axes) {
    const View::Axis& axis = view.axes[dense_axes];
    if (axis.stride - dense_reach >= kBlockBytes) break;
    dense_reach += (axis.count - 1) * axis.stride;
  }
  view_end_ = view.offset + view.run;
  for (const View::Axis& axis : view.axes) view_end_ += (axis.count - 1) * axis.stride;

  std::vector<int64_t> index(view.axes.size());
  int64_t offset = view.offset;
  int64_t horizon = offset + dense_reach;
  while (true) {
    FUNCOL_RETURN_IF_ERROR(read_run(offset, view.run, horizon, out));
    out += view.run;
    size_t axis = 0;
    for (; axis < index.size() && ++index[axis] == view.axes[axis].count; ++axis) {
      offset -= (std::exchange(index[axis], 0) - 1) * view.axes[axis].stride;
    }
    if (axis == index.size()) return absl::OkStatus();
    offset += view.axes[axis].stride;
    if (axis >= dense_axes) horizon = offset + dense_reach;
  }
}

absl::Status BlockReader::read_run(int64_t offset, int64_t bytes, int64_t horizon, std::byte* out) {
  while (bytes > 0) {
    const int64_t in_window = offset - window_offset_;
    int64_t step = 0;
    if (in_window >= 0 && in_window < std::ssize(window_)) {
      step = std::min(bytes, std::ssize(window_) - in_window);
      std::memcpy(out, &window_[in_window], step);
    } else if (offset % alignment_ == 0 &&
               (bytes >= kLeastDirectBytes ||
                (offset + bytes == horizon && bytes % alignment_ == 0))) {
      step = std::min(kReadStepBytes, bytes - bytes % alignment_);
      FUNCOL_RETURN_IF_ERROR(read_blocks(offset, step, out));
    } else {
      const int64_t wanted_end = bytes >= 2 * kLeastDirectBytes ? offset + 1 : horizon;
      window_offset_ = offset - offset % alignment_;
      const int64_t end =
          std::min({round_up(wanted_end, alignment_), window_offset_ + kReadStepBytes, bytes_});
      window_.resize(end - window_offset_);
      FUNCOL_RETURN_IF_ERROR(read_blocks(window_offset_, std::ssize(window_), window_.data()));
    }
    offset += step;
    bytes -= step;
    out += step;
  }
  return absl::OkStatus();
}

absl::Status BlockReader::read_blocks(int64_t offset, int64_t bytes, std::byte* out) {
  FUNCOL_RETURN_IF_ERROR(file_.read(start_ + offset, bytes, out));
  if (table_ == nullptr) return absl::OkStatus();
  const int64_t block = offset / kBlockBytes;
  const int64_t count = divide_up(bytes, kBlockBytes);
  FUNCOL_RETURN_IF_ERROR(fetch_checksums(block, count));
  std::array<BlockChecksum, kReadStepBytes / kBlockBytes> found;
  checksum_blocks(out, bytes, found.data());
  const BlockChecksum* saved = &checksums_[block - checksums_block_];
  if (std::equal(saved, saved + count, found.begin())) return absl::OkStatus();
  const int64_t bad = std::mismatch(saved, saved + count, found.begin()).first - saved;
  return damaged(file_.path(), "the block at byte ", start_ + offset + bad * kBlockBytes,
                 " does not match its checksum in ", quote_name(name_of(table_->path())));
}

absl::Status BlockReader::fetch_checksums(int64_t block, int64_t count) {
  if (block >= checksums_block_ && block + count <= checksums_block_ + std::ssize(checksums_)) {
    return absl::OkStatus();
  }
  checksums_block_ = block;
  checksums_.resize(std::min(kChecksumsAtOnce, divide_up(view_end_, kBlockBytes) - block));
  return table_->read((first_block_ + block) * kChecksumBytes,
                      std::ssize(checksums_) * kChecksumBytes, checksums_.data());
}

}  // namespace funcol::detail::checkpoint
