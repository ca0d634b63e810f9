#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/checksum.h"
#include "checkpoint/index.h"
#include "funcol/tensor.h"
#include "memory/copy_stream.h"

namespace funcol::detail::checkpoint {

// A box of a rank's tensor.
struct HeldShard {
  std::string name;
  Tensor tensor;
  Box local;
  Box global;
};

// Writes a rank's files, from tensors of any strides and device, through one fixed buffer.
class ShardWriter {
 public:
  // On the caller's thread: has the reading of `device` follow the work that is on `stream`.
  absl::Status follow(Device device, Stream stream);

  // Writes and syncs a safetensors file, and the file of its checksums. Lets go of each tensor once
  // it is written, so that its owner need not copy it to write it. The result has no name.
  absl::StatusOr<IndexedFile> write(const std::string& path, std::vector<HeldShard> shards);
  // Depends only on the bytes of the elements, in row-major order.
  absl::StatusOr<uint64_t> checksum(const HeldShard& shard);

 private:
  using Sink = absl::FunctionRef<absl::Status(absl::Span<const std::byte> bytes,
                                              absl::Span<const BlockChecksum> checksums)>;
  // Gives the sink the shard's bytes in order, with the checksums of their blocks.
  absl::Status read(const HeldShard& shard, Sink sink);

  // By the GPU's index.
  std::map<int, std::unique_ptr<CopyStream>> streams_;
  std::vector<std::byte> buffer_;
};

}  // namespace funcol::detail::checkpoint
