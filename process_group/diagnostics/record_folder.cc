#include "diagnostics/record_folder.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <utility>
#include <vector>

#include "base/file_descriptor.h"
#include "base/status.h"
#include "base/variable.h"

namespace funcol::detail {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostKeptWorlds = 16;

// Another user could have made the folder first, to read or to redirect the files.
absl::Status make_private_folder(const std::string& path) {
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
    return system_error(text("making ", path), errno);
  }
  struct stat found{};
  if (lstat(path.c_str(), &found) == 0 && S_ISDIR(found.st_mode) && found.st_uid == geteuid()) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      text(path, " is not a folder of this user's; set FUNCOL_TRACE_DIR"));
}

void remove_old_worlds(const std::string& root) {
  constexpr size_t kNameLength = 16;
  std::vector<std::pair<fs::file_time_type, fs::path>> worlds;
  std::error_code error;
  std::error_code ignored;
  reserve_standard_streams();
  for (fs::directory_iterator entry(root, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.size() == kNameLength && name.find_first_not_of("0123456789abcdef") == name.npos) {
      worlds.emplace_back(entry->last_write_time(ignored), entry->path());
    }
  }
  std::ranges::sort(worlds, std::greater());
  for (size_t old = kMostKeptWorlds; old < worlds.size(); ++old) {
    fs::remove_all(worlds[old].second, ignored);
  }
}

absl::Status write_new_file(const std::string& path, std::string_view contents) {
  if (exceeds_file_size_limit(contents.size())) return system_error(text("writing ", path), EFBIG);
  unlink(path.c_str());
  const FileDescriptor file = open_descriptor(
      [&] { return open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666); });
  if (file.get() < 0) return system_error(text("making ", path), errno);
  while (!contents.empty()) {
    const ssize_t written = ::write(file.get(), contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return system_error(text("writing ", path), errno);
    contents.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<std::string> chosen_record_folder() {
  const std::string setting = variable("FUNCOL_TRACE_DIR");
  return setting == "off" ? std::nullopt : std::optional(setting);
}

std::string temporary_record_folder() {
  const std::string temporary = variable("TMPDIR");
  return text(temporary.empty() ? "/tmp" : temporary, "/funcol-traces-", geteuid());
}

bool exceeds_file_size_limit(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur;
}

absl::StatusOr<std::string> save_record(std::string folder, const std::string& world, int rank,
                                        std::string_view contents) {
  if (folder.empty()) {
    const std::string root = temporary_record_folder();
    FUNCOL_RETURN_IF_ERROR(make_private_folder(root));
    folder = text(root, "/", world);
    if (mkdir(folder.c_str(), 0700) == 0) remove_old_worlds(root);
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return system_error(text("making ", folder), error.value());
  std::string path = text(folder, "/funcol-", world, "-rank", rank, ".jsonl");
  const std::string draft = text(path, ".part");
  absl::Status outcome = write_new_file(draft, contents);
  if (outcome.ok() && std::rename(draft.c_str(), path.c_str()) != 0) {
    outcome = system_error(text("making ", path), errno);
  }
  if (outcome.ok()) return path;
  unlink(draft.c_str());
  return outcome;
}

}  // namespace funcol::detail
