#include "checkpoint/shard_reader.h"

#include <algorithm>
#include <memory>

#include "base/arithmetic.h"
#include "checkpoint/block_reader.h"
#include "checkpoint/generation.h"
#include "kernels/copy.h"

namespace funcol::detail::checkpoint {
namespace {

// The buffer for a target that is strided, has another dtype, or is on a GPU.
constexpr int64_t kReadBufferBytes = 1 << 20;

int64_t block_count(const Header& header) {
  int64_t blocks = 0;
  for (const auto& [name, entry] : header.entries) {
    blocks += divide_up(entry.end - entry.begin, kBlockBytes);
  }
  return blocks;
}

}  // namespace

absl::Status ShardReader::stamp_files() {
  for (size_t number = 0; number < files_.size(); ++number) {
    const IndexedFile& file = index_.files[number];
    FUNCOL_ASSIGN_OR_RETURN(files_[number].stamp,
                            check_file(join_path(folder_, file.name), file.bytes));
  }
  return absl::OkStatus();
}

absl::Status ShardReader::read(const std::string& name, const Region& region,
                               const TensorState& target, Stream stream) {
  if (target.numel == 0) return absl::OkStatus();
  std::unique_ptr<CopyStream> gpu;
  if (!target.device.is_cpu()) {
    FUNCOL_ASSIGN_OR_RETURN(gpu, CopyStream::create(target.device, stream, kReadBufferBytes));
  }
  const IndexedTensor& tensor = index_.tensors.at(name);
  const Sharding& sharding = index_.shardings[tensor.sharding];
  for (const Overlap& wanted : overlaps(region, region_of(whole_box(sharding.grid.shape())))) {
    const auto read_piece = [&](int64_t place, const Box& piece) {
      FUNCOL_RETURN_IF_ERROR(open(sharding.files[place]));
      const auto& entries = files_[open_->number].header->entries;
      const auto entry = entries.find(name);
      if (entry == entries.end() || entry->second.dtype != tensor.dtype ||
          !std::ranges::equal(entry->second.shape, shape_of(piece))) {
        return damaged(open_->data.path(), "it lacks the piece of ", quote_name(name),
                       " that the index lists in it");
      }
      const Box common = intersect(piece, wanted.in_right);
      FUNCOL_RETURN_IF_ERROR(copy(entry->second, shifted(common, piece, Box(piece.size())), target,
                                  shifted(common, wanted.in_right, wanted.in_left), gpu.get()));
      return check_unchanged();
    };
    FUNCOL_RETURN_IF_ERROR(sharding.grid.for_each_piece(wanted.in_right, read_piece));
  }
  return absl::OkStatus();
}

absl::Status ShardReader::open(int64_t number) {
  if (open_ && open_->number == number) return absl::OkStatus();
  const IndexedFile& listed = index_.files[number];
  const std::string path = join_path(folder_, listed.name);
  const bool has_checksums = !index_.generation.empty();
  FUNCOL_ASSIGN_OR_RETURN(File data, File::open(path));
  if (KnownFile& known = files_[number]; !known.header) {
    FUNCOL_ASSIGN_OR_RETURN(const std::string source, read_header(data, listed.bytes));
    if (checksum_of(source) != listed.header_checksum) {
      return damaged(path, "its header is not the one that was ",
                     has_checksums ? "saved" : "opened");
    }
    known.data_start = kLengthBytes + std::ssize(source);
    absl::StatusOr<Header> header = parse_header(source, listed.bytes - known.data_start);
    FUNCOL_RETURN_IF_ERROR(blame_file(path, header.status()));
    if (has_checksums) {
      FUNCOL_RETURN_IF_ERROR(
          check_file(checksum_file_of(path), block_count(*header) * kChecksumBytes).status());
    }
    known.header = *std::move(header);
    known.header->metadata.clear();
  }
  std::optional<File> table;
  if (has_checksums) {
    FUNCOL_ASSIGN_OR_RETURN(table, File::open(checksum_file_of(path)));
  }
  open_ = {number, std::move(data), std::move(table)};
  return absl::OkStatus();
}

absl::Status ShardReader::copy(const HeaderEntry& entry, const Box& from, const TensorState& target,
                               const Box& to, CopyStream* gpu) {
  FUNCOL_ASSIGN_OR_RETURN(const Tensor meta, Tensor::meta(entry.shape, *dtype_named(entry.dtype)));
  const TensorState& saved = state_of(meta);
  BlockReader reader(open_->data, open_->table ? &*open_->table : nullptr,
                     files_[open_->number].data_start, entry);
  const View whole = box_view(target, to);
  if (gpu == nullptr && whole.is_flat() && saved.dtype == target.dtype) {
    return reader.read(box_view(saved, from), whole.base + whole.offset);
  }
  buffer_.resize(kReadBufferBytes);
  return for_each_chunk(from, kReadBufferBytes / element_size(saved.dtype), [&](const Box& chunk) {
    const View source = box_view(saved, chunk);
    FUNCOL_RETURN_IF_ERROR(reader.read(source, buffer_.data()));
    View staged = View::contiguous(buffer_.data(), source.bytes);
    staged.convert({saved.dtype, target.dtype});
    const View place = box_view(target, shifted(chunk, from, to));
    if (gpu != nullptr) return gpu->upload(staged, place);
    detail::copy(Piece::of(staged), Piece::of(place), 0, place.bytes);
    return absl::OkStatus();
  });
}

absl::Status ShardReader::check_unchanged() const {
  const std::optional<FileStamp>& opened = files_[open_->number].stamp;
  if (!opened) return absl::OkStatus();
  FUNCOL_ASSIGN_OR_RETURN(const FileStamp now, open_->data.stamp());
  if (now == *opened) return absl::OkStatus();
  return absl::DataLossError(
      text(quote_name(open_->data.path()), " has changed since it was opened"));
}

}  // namespace funcol::detail::checkpoint
