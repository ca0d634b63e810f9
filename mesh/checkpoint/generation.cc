#include "checkpoint/generation.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "base/random.h"
#include "checkpoint/file.h"
#include "checkpoint/format_limits.h"
#include "checkpoint/index.h"

namespace funcol::detail::checkpoint {
namespace {

constexpr std::string_view kGenerationPrefix = "funcol-";
constexpr std::string_view kPendingIndexName = "index.pending";
constexpr std::string_view kLockName = "lock";

bool is_generation_name(std::string_view name) {
  return name.starts_with(kGenerationPrefix) &&
         name.size() == kGenerationPrefix.size() + to_hex(0).size() &&
         name.find_first_not_of("0123456789abcdef", kGenerationPrefix.size()) == name.npos;
}

// Whether data_file_name or checksum_file_of gives such a name.
bool is_rank_file(const std::string& name) {
  return fnmatch("rank-+([0-9])?(-+([0-9])).safetensors?(.checksums)", name.c_str(),
                 FNM_EXTMATCH) == 0;
}

struct LockedFile {
  explicit LockedFile(FileDescriptor opened) : descriptor(std::move(opened)) {}

  FileDescriptor descriptor;
  ClosedOnFork closed_in_child{descriptor.get()};
};

// Null if another holder is in the way, or if the lock file is gone. A file system that has no
// locks grants all of them.
absl::StatusOr<GenerationLock> try_lock(const std::string& generation, int open_flags, short type) {
  const std::string path = join_path(generation, kLockName);
  FileDescriptor descriptor = open_descriptor(
      [&] { return open(path.c_str(), open_flags | O_CLOEXEC | O_NONBLOCK, 0666); });
  if (!descriptor.valid()) {
    if (errno == ENOENT) return nullptr;
    return file_error("open", path);
  }
  const auto file = make_leaked_on_fork<LockedFile>(std::move(descriptor));
  struct flock whole = {.l_type = type, .l_whence = SEEK_SET, .l_start = 0, .l_len = 0, .l_pid = 0};
  if (fcntl(file->descriptor.get(), F_OFD_SETLK, &whole) != 0 &&
      (errno == EAGAIN || errno == EACCES)) {
    return nullptr;
  }
  struct stat facts;
  if (fstat(file->descriptor.get(), &facts) != 0 || facts.st_nlink == 0) return nullptr;
  return file;
}

bool was_committed(const std::vector<std::string>& files) {
  return std::ranges::any_of(files, is_rank_file) &&
         std::ranges::count(files, kPendingIndexName) == 0;
}

absl::StatusOr<std::string> current_generation(const std::string& folder) {
  FUNCOL_ASSIGN_OR_RETURN(const std::string source,
                          read_whole_file(join_path(folder, kIndexName), kMostJsonBytes));
  FUNCOL_ASSIGN_OR_RETURN(const Index index, parse_index(source));
  return index.generation;
}

void remove_generation(const std::string& folder, const std::string& name, Sweep sweep) {
  const std::string path = join_path(folder, name);
  struct stat facts;
  if (lstat(path.c_str(), &facts) != 0 || !S_ISDIR(facts.st_mode)) return;
  GenerationLock lock = try_lock(path, O_RDWR | O_CREAT, F_WRLCK).value_or(nullptr);
  if (lock == nullptr) return;
  // Read under the lock, since a writer may commit until it lets go.
  const absl::StatusOr<std::vector<std::string>> files = list_folder(path);
  if (!files.ok()) return;
  const absl::StatusOr<std::string> current = current_generation(folder);
  if (current.ok() && *current == name) return;
  if (was_committed(*files) && (sweep == Sweep::kUncommitted || !current.ok())) return;
  for (const std::string& file : *files) {
    if (is_rank_file(file) && unlink(join_path(path, file).c_str()) != 0) return;
  }
  // After the data, so that a crash does not make the generation look committed.
  unlink(join_path(path, kPendingIndexName).c_str());
  unlink(join_path(path, kLockName).c_str());
  // NFS keeps a removed file in its folder while it is open.
  lock = nullptr;
  rmdir(path.c_str());
}

}  // namespace

std::string data_file_name(int rank, int part) {
  return absl::StrCat("rank-", absl::Dec(rank, absl::kZeroPad5),
                      part > 0 ? absl::StrCat("-", part) : "", ".safetensors");
}

std::string checksum_file_of(std::string_view data_file) {
  return std::string(data_file).append(".checksums");
}

absl::StatusOr<GenerationLock> lock_generation(const std::string& folder, const std::string& name) {
  const std::string path = join_path(folder, name);
  // A sweep also locks, for a moment, each generation that it then keeps.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  do {
    FUNCOL_ASSIGN_OR_RETURN(GenerationLock lock, try_lock(path, O_RDONLY, F_RDLCK));
    std::error_code ignored;
    if (lock != nullptr || !std::filesystem::exists(join_path(path, kLockName), ignored)) {
      return lock;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  } while (std::chrono::steady_clock::now() < deadline);
  return absl::UnavailableError(text("another process keeps ", quote_name(path), " locked"));
}

absl::StatusOr<NewGeneration> create_generation(const std::string& folder) {
  FUNCOL_RETURN_IF_ERROR(make_folders(folder));
  // What killed saves left behind may hold the room that this one needs.
  remove_generations(folder, Sweep::kUncommitted);
  // Another job's sweep may take a new generation before it is locked.
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const std::string name = text(kGenerationPrefix, to_hex(random_id()));
    const std::string path = join_path(folder, name);
    if (mkdir(path.c_str(), 0777) != 0) return file_error("create", path);
    FUNCOL_ASSIGN_OR_RETURN(GenerationLock lock, try_lock(path, O_RDWR | O_CREAT, F_RDLCK));
    if (lock == nullptr) continue;
    FUNCOL_RETURN_IF_ERROR(File::create(join_path(path, kPendingIndexName)).status());
    FUNCOL_RETURN_IF_ERROR(sync_folder(path));
    return NewGeneration{name, std::move(lock)};
  }
  return absl::UnavailableError(text("cannot lock a new folder in ", quote_name(folder)));
}

absl::Status commit_generation(const std::string& folder, const std::string& name,
                               std::string_view index) {
  const std::string path = join_path(folder, name);
  FUNCOL_ASSIGN_OR_RETURN(File pending, File::create(join_path(path, kPendingIndexName)));
  FUNCOL_RETURN_IF_ERROR(pending.append(index.data(), std::ssize(index)));
  FUNCOL_RETURN_IF_ERROR(pending.sync());
  FUNCOL_RETURN_IF_ERROR(sync_folder(path));
  FUNCOL_RETURN_IF_ERROR(sync_folder(folder));
  const std::string target = join_path(folder, kIndexName);
  if (rename(pending.path().c_str(), target.c_str()) != 0) return file_error("replace", target);
  FUNCOL_RETURN_IF_ERROR(sync_folder(folder));
  return sync_folder(path);
}

void remove_generations(const std::string& folder, Sweep sweep) {
  const absl::StatusOr<std::vector<std::string>> names = list_folder(folder);
  if (!names.ok()) return;
  for (const std::string& name : *names) {
    if (is_generation_name(name)) remove_generation(folder, name, sweep);
  }
}

absl::StatusOr<bool> has_committed_generation(const std::string& folder) {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<std::string> names, list_folder(folder));
  for (const std::string& name : names) {
    if (!is_generation_name(name)) continue;
    const absl::StatusOr<std::vector<std::string>> files = list_folder(join_path(folder, name));
    if (files.ok() && was_committed(*files)) return true;
  }
  return false;
}

}  // namespace funcol::detail::checkpoint
