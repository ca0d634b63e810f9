#include "checkpoint/shard_writer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "checkpoint/file.h"
#include "checkpoint/generation.h"
#include "checkpoint/json.h"
#include "kernels/copy.h"

namespace funcol::detail::checkpoint {
namespace {

// The buffer for strided tensors, and for those on a GPU.
constexpr int64_t kWriteBufferBytes = 4 << 20;
// Long writes give the page cache large pages, which are faster to read back.
constexpr int64_t kWriteStepBytes = 4 << 20;
constexpr int64_t kChecksumBufferBytes = 256 << 10;

Header header_for(absl::Span<const HeldShard> shards) {
  Header header;
  // torch.distributed.checkpoint finds each piece's place there.
  Json places = Json::object();
  int64_t end = 0;
  for (const HeldShard& shard : shards) {
    const DimVector shape = shape_of(shard.global);
    const int64_t begin = end;
    end += volume(shard.global) * element_size(shard.tensor.dtype());
    header.entries[shard.name] = {std::string(safetensors_name(shard.tensor.dtype())),
                                  {shape.begin(), shape.end()},
                                  begin,
                                  end};
    Json& offsets = places[shard.name]["saved_offsets"] = Json::array();
    for (const Interval& interval : shard.global) offsets.push_back(interval.begin);
  }
  header.metadata = {
      {"format", "pt"}, {"DCP_VERSION", "1.0"}, {"DCP_SHARDING_INFO", places.dump()}};
  return header;
}

}  // namespace

absl::Status ShardWriter::follow(Device device, Stream stream) {
  if (device.is_cpu() || streams_.contains(device.index())) return absl::OkStatus();
  FUNCOL_ASSIGN_OR_RETURN(streams_[device.index()],
                          CopyStream::create(device, stream, kWriteBufferBytes));
  return absl::OkStatus();
}

absl::StatusOr<IndexedFile> ShardWriter::write(const std::string& path,
                                               std::vector<HeldShard> shards) {
  // The widest dtypes come first, which aligns every tensor with no gaps.
  std::ranges::sort(shards, {}, [](const HeldShard& shard) {
    return std::pair(-element_size(shard.tensor.dtype()), std::string_view(shard.name));
  });
  Header header = header_for(shards);
  // Tells this file from the same file of another save.
  header.metadata["funcol_generation"] = name_of(parent_of(path));
  const std::string source = format_header(header);
  const int64_t data_bytes = header.entries[shards.back().name].end;
  FUNCOL_RETURN_IF_ERROR(with_context(parse_header(source, data_bytes).status(),
                                      text("the header of ", quote_name(path))));

  FUNCOL_ASSIGN_OR_RETURN(File data, File::create(path));
  FUNCOL_ASSIGN_OR_RETURN(File table, File::create(checksum_file_of(path)));
  const int64_t length = std::ssize(source);
  FUNCOL_RETURN_IF_ERROR(data.append(&length, kLengthBytes));
  FUNCOL_RETURN_IF_ERROR(data.append(source.data(), length));
  std::vector<BlockChecksum> unwritten;
  const auto write_checksums = [&] {
    const absl::Status written =
        table.append(unwritten.data(), std::ssize(unwritten) * kChecksumBytes);
    unwritten.clear();
    return written;
  };
  for (HeldShard& shard : shards) {
    const auto append = [&](auto bytes, auto checksums) {
      FUNCOL_RETURN_IF_ERROR(data.append(bytes.data(), std::ssize(bytes)));
      unwritten.insert(unwritten.end(), checksums.begin(), checksums.end());
      const bool full = std::ssize(unwritten) * kChecksumBytes >= kChecksumBufferBytes;
      return full ? write_checksums() : absl::OkStatus();
    };
    FUNCOL_RETURN_IF_ERROR(read(shard, append));
    shard.tensor = Tensor();
  }
  FUNCOL_RETURN_IF_ERROR(write_checksums());
  FUNCOL_RETURN_IF_ERROR(data.sync());
  FUNCOL_RETURN_IF_ERROR(table.sync());
  return IndexedFile{{}, kLengthBytes + length + data_bytes, checksum_of(source)};
}

absl::StatusOr<uint64_t> ShardWriter::checksum(const HeldShard& shard) {
  Hash hash;
  FUNCOL_RETURN_IF_ERROR(read(shard, [&](auto /*bytes*/, auto checksums) {
    for (const BlockChecksum checksum : checksums) hash.add(checksum);
    return absl::OkStatus();
  }));
  return hash.value();
}

absl::Status ShardWriter::read(const HeldShard& shard, Sink sink) {
  // `bytes` are whole blocks, unless they are the shard's last.
  const auto emit = [&](const std::byte* data, int64_t bytes) {
    std::array<BlockChecksum, kWriteStepBytes / kBlockBytes> checksums;
    for (int64_t done = 0; done < bytes; done += kWriteStepBytes) {
      const int64_t step = std::min(kWriteStepBytes, bytes - done);
      checksum_blocks(data + done, step, checksums.data());
      FUNCOL_RETURN_IF_ERROR(sink(absl::MakeSpan(data + done, step),
                                  absl::MakeSpan(checksums.data(), divide_up(step, kBlockBytes))));
    }
    return absl::OkStatus();
  };
  if (volume(shard.global) == 0) return absl::OkStatus();
  const TensorState& tensor = state_of(shard.tensor);
  if (const View whole = box_view(tensor, shard.local); tensor.device.is_cpu() && whole.is_flat()) {
    return emit(whole.base + whole.offset, whole.bytes);
  }

  buffer_.resize(kWriteBufferBytes + kBlockBytes);
  // The bytes at the buffer's start, which do not yet fill a block.
  int64_t kept = 0;
  const int64_t most_elements = kWriteBufferBytes / element_size(tensor.dtype);
  const auto emit_chunk = [&](const Box& chunk) {
    const View view = box_view(tensor, chunk);
    if (tensor.device.is_cpu()) {
      pack(Piece::of(view), 0, view.bytes, &buffer_[kept]);
    } else {
      FUNCOL_RETURN_IF_ERROR(streams_[tensor.device.index()]->download(view, &buffer_[kept]));
    }
    const int64_t filled = kept + view.bytes;
    kept = filled % kBlockBytes;
    FUNCOL_RETURN_IF_ERROR(emit(buffer_.data(), filled - kept));
    std::memmove(buffer_.data(), &buffer_[filled - kept], kept);
    return absl::OkStatus();
  };
  FUNCOL_RETURN_IF_ERROR(for_each_chunk(shard.local, most_elements, emit_chunk));
  return emit(buffer_.data(), kept);
}

}  // namespace funcol::detail::checkpoint
