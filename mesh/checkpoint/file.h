// Reading, writing and syncing files. Every error names its file.
#pragma once

#include <absl/status/statusor.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/file_descriptor.h"
#include "base/status.h"

namespace funcol::detail::checkpoint {

// Changes when a file is written or replaced.
struct FileStamp {
  friend bool operator==(const FileStamp&, const FileStamp&) = default;

  int64_t bytes = 0;
  uint64_t inode = 0;
  int64_t modified_seconds = 0;
  int64_t modified_nanoseconds = 0;
};

class File {
 public:
  // For reading. A file that is missing, or is no regular file, gives kDataLoss.
  static absl::StatusOr<File> open(const std::string& path);
  // For writing, from empty.
  static absl::StatusOr<File> create(const std::string& path);

  const std::string& path() const { return path_; }
  absl::StatusOr<FileStamp> stamp() const;
  // A file that ends too soon gives kDataLoss.
  absl::Status read(int64_t offset, int64_t bytes, void* out) const;
  absl::Status append(const void* data, int64_t bytes);
  absl::Status sync() const;

 private:
  File(std::string path, FileDescriptor descriptor)
      : path_(std::move(path)), descriptor_(std::move(descriptor)) {}

  std::string path_;
  FileDescriptor descriptor_;
  int64_t written_ = 0;
  // How much of that the disk has been asked to take.
  int64_t flushed_ = 0;
};

// Also gives kDataLoss for a file of more than `most_bytes`.
absl::StatusOr<std::string> read_whole_file(const std::string& path, int64_t most_bytes);
// Gives kDataLoss unless the file has `bytes`.
absl::StatusOr<FileStamp> check_file(const std::string& path, int64_t bytes);

// Whether anything is at `path`, even a link that leads nowhere.
absl::StatusOr<bool> path_exists(const std::string& path);
// Gives kFailedPrecondition unless this rank sees `path`, which `maker` does.
absl::Status check_shared(const std::string& path, const char* maker);
absl::StatusOr<std::vector<std::string>> list_folder(const std::string& path);
// Makes the folder and those above it, so that they survive a loss of power.
absl::Status make_folders(const std::string& path);
absl::Status sync_folder(const std::string& path);

// The path from the root, with the links among its folders followed. If `path` is itself a link to
// a file, that stays, since the Hugging Face cache links each file to another folder.
absl::StatusOr<std::string> absolute_path(std::string_view path);
std::string join_path(std::string_view folder, std::string_view name);
std::string parent_of(const std::string& path);
std::string name_of(const std::string& path);

template <class... Parts>
absl::Status damaged(const std::string& path, const Parts&... parts) {
  return absl::DataLossError(text(quote_name(path), " is damaged: ", parts...));
}
// An error of a parser, as an error of the file that it read. kUnimplemented keeps its code.
absl::Status blame_file(const std::string& path, const absl::Status& cause);
// Such as `cannot write "a": No space left on device`.
absl::Status file_error(const char* action, const std::string& path, int error_number = errno);

}  // namespace funcol::detail::checkpoint
