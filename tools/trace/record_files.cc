#include "trace/record_files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <future>
#include <map>
#include <thread>
#include <utility>

#include "base/file_descriptor.h"
#include "base/hex.h"
#include "base/status.h"
#include "diagnostics/record_format.h"

namespace funcol::tools::flight {
namespace {

namespace fs = std::filesystem;
using detail::hex_id;
using detail::text;

constexpr int kMaxFolderDepth = 4;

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
std::optional<Header> header_from_name(const std::string& name) {
  std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(name, absl::MaxSplits("-rank", 1));
  auto& [world, rank] = parts;
  Header header;
  const bool fits =
      absl::ConsumePrefix(&world, "funcol-") && absl::ConsumeSuffix(&rank, ".jsonl") &&
      detail::parse_hex(world, header.world) && absl::SimpleAtoi(rank, &header.rank) &&
      header.rank >= 0 && header.rank < kMaxRecordRanks;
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
  std::vector<Flaw> flaws;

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
          flaws.push_back({.cause = std::string(status.message()), .path = entry});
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

// The ids of the worlds that have a readable header, newest first.
std::vector<std::string> worlds_in(const std::vector<FoundFile>& files) {
  std::map<std::string, int64_t> written;
  std::vector<std::string> worlds;
  for (const FoundFile& file : files) {
    if (!file.status.ok()) continue;
    const auto [world, is_new] = written.try_emplace(hex_id(file.header->world));
    if (is_new) worlds.push_back(world->first);
    world->second = std::max(world->second, file.header->written_ns);
  }
  std::ranges::sort(worlds, {}, [&](const auto& id) { return std::pair(-written[id], id); });
  return worlds;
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
  const size_t cores = std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads);
  const size_t threads = std::clamp<size_t>(files.size() / kFilesForAThread, 1, cores);
  std::vector<Record> records(files.size());
  const auto read_share = [&](size_t first) {
    for (size_t index = first; index < files.size(); index += threads) {
      Record& record = records[index];
      if (absl::StatusOr<Record> read = read_record(files[index]); read.ok()) {
        record = *std::move(read);
      } else {
        record.header = *files[index].header;
        record.flaws.push_back({std::string(read.status().message())});
      }
      record.path = files[index].path;
    }
  };
  std::vector<std::future<void>> others;
  // With the default policy, work for which no thread can be had runs in `get`.
  while (others.size() + 1 < threads) others.push_back(std::async(read_share, others.size() + 1));
  read_share(0);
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
  const auto is_ruled_out = [start = absl::AsciiStrToLower(world)](const std::string& id) {
    return !id.starts_with(start);
  };
  // A file of a newer format may be of the newest world, so only --world gets past it.
  for (const FoundFile& file : files) {
    if (file.header && is_ruled_out(hex_id(file.header->world))) continue;
    if (absl::IsUnimplemented(file.status)) return detail::with_context(file.status, file.path);
  }
  std::vector<std::string> worlds = worlds_in(files);
  if (worlds.empty()) return detail::with_context(files.front().status, files.front().path);
  std::vector<std::string> fitting = worlds;
  std::erase_if(fitting, is_ruled_out);
  if (!world.empty() && fitting.size() != 1) {
    return detail::invalid("--world ", world, fitting.empty() ? " fits none of " : " fits each of ",
                           name_worlds(fitting.empty() ? worlds : fitting));
  }
  const std::string& chosen = fitting.front();

  std::erase_if(files, [&](const FoundFile& file) {
    const std::string id = file.header ? hex_id(file.header->world) : "";
    // A world that has no readable header would otherwise go unmentioned.
    if (std::ranges::count(worlds, id) == 0) {
      search.flaws.push_back({.cause = std::string(file.status.message()), .path = file.path});
    }
    return id != chosen;
  });
  FUNCOL_ASSIGN_OR_RETURN(History history, merge_records(read_records(files)));
  std::erase(worlds, chosen);
  history.other_worlds = std::move(worlds);
  history.flaws.insert(history.flaws.end(), search.flaws.begin(), search.flaws.end());
  return history;
}

}  // namespace funcol::tools::flight
