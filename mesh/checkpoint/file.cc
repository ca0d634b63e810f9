#include "checkpoint/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

namespace funcol::detail::checkpoint {

namespace fs = std::filesystem;

absl::StatusOr<File> File::open(const std::string& path) {
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  FileDescriptor descriptor =
      open_descriptor([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  if (!descriptor.valid() && (errno == ENOENT || errno == ENOTDIR)) {
    return absl::DataLossError(text(quote_name(path), " is missing"));
  }
  struct stat facts;
  if (!descriptor.valid() || fstat(descriptor.get(), &facts) != 0) return file_error("open", path);
  if (!S_ISREG(facts.st_mode)) return damaged(path, "it is not a regular file");
  return File(path, std::move(descriptor));
}

absl::StatusOr<File> File::create(const std::string& path) {
  FileDescriptor descriptor = open_descriptor(
      [&] { return ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666); });
  if (!descriptor.valid()) return file_error("create", path);
  return File(path, std::move(descriptor));
}

absl::StatusOr<FileStamp> File::stamp() const {
  struct stat facts;
  if (fstat(descriptor_.get(), &facts) != 0) return file_error("examine", path_);
  return FileStamp{facts.st_size, facts.st_ino, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
}

absl::Status File::read(int64_t offset, int64_t bytes, void* out) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_.get(), static_cast<char*>(out) + done, bytes - done, offset + done);
    if (count == 0) return damaged(path_, "it ends before byte ", offset + bytes);
    if (count < 0 && errno != EINTR) return file_error("read", path_);
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

absl::Status File::append(const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        write(descriptor_.get(), static_cast<const char*>(data) + done, bytes - done);
    if (count < 0 && errno != EINTR) return file_error("write", path_);
    if (count > 0) done += count;
  }
  written_ += bytes;
  // Has the disk work while the next bytes are prepared. Any error comes again from `sync`.
  constexpr int64_t kFlushBytes = 8 << 20;
  if (const int64_t end = written_ / kFlushBytes * kFlushBytes; end > flushed_) {
    sync_file_range(descriptor_.get(), flushed_, end - flushed_, SYNC_FILE_RANGE_WRITE);
    flushed_ = end;
  }
  return absl::OkStatus();
}

absl::Status File::sync() const {
  return fsync(descriptor_.get()) == 0 ? absl::OkStatus() : file_error("write", path_);
}

absl::StatusOr<std::string> read_whole_file(const std::string& path, int64_t most_bytes) {
  FUNCOL_ASSIGN_OR_RETURN(const File file, File::open(path));
  FUNCOL_ASSIGN_OR_RETURN(const FileStamp stamp, file.stamp());
  if (stamp.bytes > most_bytes) {
    return damaged(path, "it has ", stamp.bytes, " bytes, and the limit is ", most_bytes);
  }
  std::string contents(stamp.bytes, '\0');
  FUNCOL_RETURN_IF_ERROR(file.read(0, stamp.bytes, contents.data()));
  return contents;
}

absl::StatusOr<FileStamp> check_file(const std::string& path, int64_t bytes) {
  FUNCOL_ASSIGN_OR_RETURN(const File file, File::open(path));
  FUNCOL_ASSIGN_OR_RETURN(const FileStamp stamp, file.stamp());
  if (stamp.bytes != bytes) return damaged(path, "it has ", stamp.bytes, " bytes, not ", bytes);
  return stamp;
}

absl::StatusOr<bool> path_exists(const std::string& path) {
  struct stat facts;
  if (lstat(path.c_str(), &facts) == 0) return true;
  if (errno == ENOENT) return false;
  return file_error("examine", path);
}

absl::Status check_shared(const std::string& path, const char* maker) {
  if (path_exists(path).value_or(false)) return absl::OkStatus();
  // NFS remembers that a name was missing until its folder is opened again.
  fs::path folder;
  for (const fs::path& part : fs::path(path).parent_path()) {
    folder /= part;
    open_descriptor([&] { return open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
  }
  FUNCOL_ASSIGN_OR_RETURN(const bool visible, path_exists(path));
  if (visible) return absl::OkStatus();
  return absl::FailedPreconditionError(text("there is no ", quote_name(path), ", which ", maker,
                                            " has; all ranks must share the folder"));
}

absl::StatusOr<std::vector<std::string>> list_folder(const std::string& path) {
  reserve_standard_streams();
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return file_error("list", path, error.value());
  return names;
}

absl::Status make_folders(const std::string& path) {
  FUNCOL_ASSIGN_OR_RETURN(const bool exists, path_exists(path));
  if (exists) return absl::OkStatus();
  FUNCOL_RETURN_IF_ERROR(make_folders(parent_of(path)));
  if (mkdir(path.c_str(), 0777) != 0 && errno != EEXIST) return file_error("create", path);
  return sync_folder(parent_of(path));
}

absl::Status sync_folder(const std::string& path) {
  const FileDescriptor folder =
      open_descriptor([&] { return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
  // EINVAL comes from a file system that cannot sync a folder.
  if (folder.valid() && (fsync(folder.get()) == 0 || errno == EINVAL)) return absl::OkStatus();
  return file_error("sync", path);
}

absl::StatusOr<std::string> absolute_path(std::string_view path) {
  if (path.empty() || path.find('\0') != std::string_view::npos) {
    return invalid(quote(path), " is not a path");
  }
  std::error_code error;
  const fs::path given = fs::absolute(path, error);
  if (error) return file_error("find", std::string(path), error.value());
  fs::path resolved = fs::is_regular_file(given, error)
                          ? fs::weakly_canonical(given.parent_path(), error) / given.filename()
                          : fs::weakly_canonical(given, error);
  if (error) return file_error("find", given, error.value());
  return (resolved.has_filename() ? resolved : resolved.parent_path()).string();
}

std::string join_path(std::string_view folder, std::string_view name) {
  return std::string(folder).append("/").append(name);
}

std::string parent_of(const std::string& path) { return fs::path(path).parent_path(); }

std::string name_of(const std::string& path) { return fs::path(path).filename(); }

absl::Status blame_file(const std::string& path, const absl::Status& cause) {
  if (cause.ok() || absl::IsUnimplemented(cause)) return with_context(cause, quote_name(path));
  return damaged(path, cause.message());
}

absl::Status file_error(const char* action, const std::string& path, int error_number) {
  absl::Status error = system_error(text("cannot ", action, " ", quote_name(path)), error_number);
  // A restart loop tries again after kUnavailable, and these would only happen again.
  for (const int lasting : {EACCES, EPERM, EROFS}) {
    if (error_number == lasting) return absl::PermissionDeniedError(error.message());
  }
  for (const int lasting : {EISDIR, ELOOP, ENAMETOOLONG, ENOTDIR}) {
    if (error_number == lasting) return absl::InvalidArgumentError(error.message());
  }
  return error;
}

}  // namespace funcol::detail::checkpoint
