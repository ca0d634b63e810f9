#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/file.h"
#include "checkpoint/index.h"
#include "memory/copy_stream.h"
#include "ops/region.h"

namespace funcol::detail::checkpoint {

// Reads a rank's part of a saved tensor from the files that hold it. It reads a file's header when
// it first needs the file, and keeps only the latest file open. One thread uses it at a time.
class ShardReader {
 public:
  ShardReader(std::string folder, Index index)
      : folder_(std::move(folder)), index_(std::move(index)), files_(index_.files.size()) {}

  // Any thread may read the index.
  const Index& index() const { return index_; }

  // For files that may be rewritten in place: notes them as they are, so that a change is an error.
  absl::Status stamp_files();
  // Fills the new tensor `target`, which may have another dtype, with `region` of the tensor
  // `name`.
  absl::Status read(const std::string& name, const Region& region, const TensorState& target,
                    Stream stream);

 private:
  struct KnownFile {
    std::optional<FileStamp> stamp;
    std::optional<Header> header;
    int64_t data_start = 0;
  };
  struct OpenFile {
    int64_t number;
    File data;
    std::optional<File> table;
  };

  absl::Status open(int64_t number);
  // Copies the box `from` of the open file's `entry` to the box `to` of `target`. `gpu` is null for
  // a target on the host.
  absl::Status copy(const HeaderEntry& entry, const Box& from, const TensorState& target,
                    const Box& to, CopyStream* gpu);
  absl::Status check_unchanged() const;

  const std::string folder_;
  const Index index_;
  std::vector<KnownFile> files_;
  std::optional<OpenFile> open_;
  std::vector<std::byte> buffer_;
};

}  // namespace funcol::detail::checkpoint
