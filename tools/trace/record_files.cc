#include "trace/record_files.h"

#include <absl/strings/ascii.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <map>
#include <thread>
#include <utility>

#include "base/file_descriptor.h"
#include "base/status.h"

namespace funcol::tools::flight {
namespace {

namespace fs = std::filesystem;
using detail::text;

struct FoundFile {
  std::string path;
  // Read from the first line, or else from the name.
  std::optional<Header> header;
  // The outcome of reading the first line.
  absl::Status status;
};

// Reads up to a little more than `most` bytes.
absl::StatusOr<std::string> read_start(const std::string& path, int64_t most) {
  const detail::FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid()) return detail::system_error("cannot be opened", errno);
  std::string content;
  std::array<char, 1 << 14> chunk;
  while (std::ssize(content) <= most) {
    const ssize_t count = read(file.get(), chunk.data(), chunk.size());
    if (count < 0) return detail::system_error("cannot be read", errno);
    if (count == 0) break;
    content.append(chunk.data(), count);
  }
  return content;
}

absl::StatusOr<Header> header_of_file(const std::string& path) {
  // Nearly every header is in the first chunk.
  FUNCOL_ASSIGN_OR_RETURN(std::string start, read_start(path, 0));
  if (absl::StatusOr<Header> header = parse_header(start); header.ok()) return header;
  FUNCOL_ASSIGN_OR_RETURN(start, read_start(path, 2 * kMaxRecordLineBytes));
  return parse_header(start);
}

// What "funcol-WORLD-rankN.jsonl" tells.
std::optional<Header> header_from_name(std::string_view name) {
  const auto word = [&](std::string_view expected) {
    if (!name.starts_with(expected)) return false;
    name.remove_prefix(expected.size());
    return true;
  };
  const auto number = [&](auto& value, int base) {
    const auto [stop, error] = std::from_chars(name.data(), name.data() + name.size(), value, base);
    name.remove_prefix(stop - name.data());
    return error == std::errc();
  };
  Header header;
  const bool fits = word("funcol-") && number(header.world, 16) && word("-rank") &&
                    number(header.rank, 10) && name == ".jsonl" && header.rank >= 0 &&
                    header.rank < kMaxRecordRanks;
  return fits ? std::optional(header) : std::nullopt;
}

class FileSearch {
 public:
  absl::Status add(const fs::path& path) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) return detail::system_error(text("cannot open ", path.string()), error.value());
    if (fs::is_directory(status)) return add_folder(path, 0);
    if (!fs::is_regular_file(status)) {
      return detail::invalid(path.string(), " is neither a folder nor a plain file");
    }
    add_file(path, /*asked_for=*/true);
    return absl::OkStatus();
  }

  std::vector<FoundFile> files;
  std::vector<FileFlaw> flaws;

 private:
  absl::Status add_folder(const fs::path& folder, int depth) {
    std::vector<fs::path> entries;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      entries.push_back(entry->path());
    }
    if (error) return detail::system_error(text("cannot list ", folder.string()), error.value());
    std::sort(entries.begin(), entries.end());
    for (const fs::path& entry : entries) {
      // Links to folders are not followed, since they can form loops.
      if (fs::is_directory(fs::symlink_status(entry, error))) {
        if (depth == kMaxFolderDepth) continue;
        if (const absl::Status status = add_folder(entry, depth + 1); !status.ok()) {
          flaws.push_back({entry.string(), {0, std::string(status.message())}});
        }
      } else if (entry.extension() == ".jsonl" && fs::is_regular_file(entry, error)) {
        add_file(entry, /*asked_for=*/false);
      }
    }
    return absl::OkStatus();
  }

  void add_file(const fs::path& path, bool asked_for) {
    absl::StatusOr<Header> header = header_of_file(path.string());
    FoundFile file{path.string(), std::nullopt, header.status()};
    file.header = header.ok() ? *std::move(header) : header_from_name(path.filename().string());
    // A folder may well hold other programs' JSON Lines.
    if (file.header || asked_for || absl::IsUnimplemented(file.status)) {
      files.push_back(std::move(file));
    }
  }
};

absl::Status failure_of(const FoundFile& file) {
  return detail::with_context(file.status, file.path);
}

// Newest first.
std::vector<uint64_t> worlds_in(const std::vector<FoundFile>& files) {
  std::map<uint64_t, int64_t> written;
  for (const FoundFile& file : files) {
    if (!file.status.ok()) continue;
    int64_t& newest = written[file.header->world];
    newest = std::max(newest, file.header->written_ns);
  }
  std::vector<uint64_t> worlds;
  worlds.reserve(written.size());
  for (const auto& [world, time] : written) worlds.push_back(world);
  std::ranges::sort(worlds, {}, [&](uint64_t world) { return std::pair(-written[world], world); });
  return worlds;
}

absl::StatusOr<uint64_t> choose_world(const std::vector<uint64_t>& worlds,
                                      const std::string& start) {
  if (start.empty()) return worlds.front();
  std::vector<uint64_t> chosen = worlds;
  std::erase_if(chosen, [prefix = absl::AsciiStrToLower(start)](uint64_t world) {
    return !hex_key(world).starts_with(prefix);
  });
  if (chosen.size() == 1) return chosen.front();
  return detail::invalid("--world ", start, chosen.empty() ? " fits none of " : " fits each of ",
                         name_worlds(chosen.empty() ? worlds : chosen));
}

absl::StatusOr<Record> read_record(const FoundFile& file) {
  FUNCOL_ASSIGN_OR_RETURN(const std::string content, read_start(file.path, kMaxRecordBytes));
  if (std::ssize(content) > kMaxRecordBytes) {
    return detail::invalid("larger than the limit of ", kMaxRecordBytes >> 20, " MiB");
  }
  return parse_record(content, file.header);
}

std::vector<Record> read_records(const std::vector<FoundFile>& files) {
  constexpr size_t kFilesForAThread = 16;
  constexpr unsigned kMostThreads = 32;
  std::vector<Record> records(files.size());
  // Only hands out indices; waiting for the futures orders the records.
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index; (index = next.fetch_add(1, std::memory_order_relaxed)) < files.size();) {
      Record& record = records[index];
      if (absl::StatusOr<Record> read = read_record(files[index]); read.ok()) {
        record = *std::move(read);
      } else {
        record.header = *files[index].header;
        record.flaws.push_back({0, std::string(read.status().message())});
      }
      record.path = files[index].path;
    }
  };
  const size_t threads = std::min<size_t>(
      files.size() / kFilesForAThread, std::min(std::thread::hardware_concurrency(), kMostThreads));
  std::vector<std::future<void>> others;
  // With the default policy, work for which no thread can be had runs in `get`.
  while (others.size() + 1 < threads) others.push_back(std::async(work));
  work();
  for (std::future<void>& other : others) other.get();
  return records;
}

}  // namespace

absl::StatusOr<History> load_history(const std::vector<std::string>& paths,
                                     const std::string& world) {
  FileSearch search;
  for (const std::string& path : paths) FUNCOL_RETURN_IF_ERROR(search.add(path));
  std::vector<FoundFile>& files = search.files;
  if (files.empty()) {
    return absl::NotFoundError(text("no flight records (funcol-WORLD-rankN.jsonl) are in ",
                                    paths.front(),
                                    paths.size() > 1 ? " or the other folders" : ""));
  }
  // Such a file may be of the newest world, so only a choice of another world gets past it.
  for (const FoundFile& file : files) {
    const bool of_another_world =
        file.header && !hex_key(file.header->world).starts_with(absl::AsciiStrToLower(world));
    if (absl::IsUnimplemented(file.status) && !of_another_world) return failure_of(file);
  }
  std::vector<uint64_t> worlds = worlds_in(files);
  if (worlds.empty()) return failure_of(files.front());
  FUNCOL_ASSIGN_OR_RETURN(const uint64_t chosen, choose_world(worlds, world));

  std::erase_if(files, [&](const FoundFile& file) {
    if (file.header && file.header->world == chosen) return false;
    // A world that has no readable header would otherwise go unmentioned.
    if (!file.status.ok() &&
        (!file.header || std::ranges::count(worlds, file.header->world) == 0)) {
      search.flaws.push_back({file.path, {0, std::string(file.status.message())}});
    }
    return true;
  });
  FUNCOL_ASSIGN_OR_RETURN(History history, merge_records(read_records(files)));
  std::erase(worlds, chosen);
  history.other_worlds = std::move(worlds);
  history.flaws.insert(history.flaws.end(), search.flaws.begin(), search.flaws.end());
  return history;
}

std::string default_record_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value == nullptr ? "" : value);
  };
  std::string chosen = variable("FUNCOL_TRACE_DIR");
  if (!chosen.empty() && chosen != "off") return chosen;
  const std::string temporary = variable("TMPDIR");
  return text(temporary.empty() ? "/tmp" : temporary, "/funcol-traces-", geteuid());
}

}  // namespace funcol::tools::flight
