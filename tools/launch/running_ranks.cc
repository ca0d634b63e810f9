#include "launch/running_ranks.h"

#include <absl/functional/function_ref.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>
#include <utility>

#include "base/deadline.h"
#include "base/processes.h"
#include "base/status.h"

namespace funcol::tools {
namespace {

constexpr absl::Duration kAnswerLimit = absl::Seconds(5);
constexpr absl::Duration kSaveLimit = absl::Seconds(2);
constexpr absl::Duration kAnswerPause = absl::Milliseconds(5);
constexpr uint64_t kMostAnswerBytes = uint64_t{64} << 20;

std::optional<detail::RecordOwner> owner_behind(const std::filesystem::path& link) {
  std::error_code closed;
  return detail::owner_of_request_file(std::filesystem::read_symlink(link, closed));
}

// Why the process cannot answer, or OK.
absl::Status check_running(pid_t pid) {
  using enum detail::ProcessState;
  const detail::ProcessState state = detail::state_of(pid);
  if (state == kStopped) {
    return absl::UnavailableError("it is stopped, as by SIGSTOP or a debugger");
  }
  return state == kEnded ? absl::UnavailableError("it has ended") : absl::OkStatus();
}

// Another process's end of a rank's request file.
struct RequestFile {
  static absl::StatusOr<RequestFile> open(const RunningRank& rank) {
    detail::FileDescriptor file(
        ::open(rank.file.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    if (!file.valid()) return detail::system_error("cannot open its request file", errno);
    // The process may have used the descriptor's number again since the rank was found.
    const auto owner = owner_behind(detail::text("/proc/self/fd/", file.get()));
    if (!owner || owner->world != rank.owner.world || owner->rank != rank.owner.rank) {
      return absl::UnavailableError("it has left its world");
    }
    FUNCOL_ASSIGN_OR_RETURN(detail::MappedRequestPage page, detail::map_request_page(file.get()));
    return RequestFile{rank.pid, std::move(file), std::move(page)};
  }

  // Waits until `answered`, or says why the rank has not.
  absl::Status await(absl::FunctionRef<bool()> answered, const detail::Deadline& deadline) const {
    for (;; absl::SleepFor(kAnswerPause)) {
      // Looked at first, since a rank may answer and then end.
      absl::Status status = check_running(pid);
      if (page->closed.load()) status = absl::UnavailableError("it has left its world");
      if (answered()) return absl::OkStatus();
      FUNCOL_RETURN_IF_ERROR(status);
      if (deadline.passed()) {
        return absl::DeadlineExceededError(
            "it is frozen or starved, or a continuation is blocking its progress thread");
      }
    }
  }

  // False if the record is older than `request`, or was replaced meanwhile.
  bool read_answer(uint64_t request, std::string& record) const {
    const uint64_t answered = page->answered.load();
    if (answered < request) return false;
    record.resize(std::min(page->record_bytes.load(), kMostAnswerBytes));
    const ssize_t size =
        pread(file.get(), record.data(), record.size(), sizeof(detail::RequestPage));
    record.resize(std::max<ssize_t>(size, 0));
    return page->answered.load() == answered;
  }

  pid_t pid;
  detail::FileDescriptor file;
  detail::MappedRequestPage page;
};

absl::StatusOr<std::string> await_record(const absl::StatusOr<RequestFile>& file, uint64_t request,
                                         const detail::Deadline& deadline) {
  FUNCOL_RETURN_IF_ERROR(file.status());
  std::string record;
  FUNCOL_RETURN_IF_ERROR(file->await([&] { return file->read_answer(request, record); }, deadline));
  if (!record.empty()) return record;
  return absl::ResourceExhaustedError("it is out of memory, or its `ulimit -f` is too low");
}

}  // namespace

std::vector<RunningRank> find_running_ranks(const std::vector<pid_t>& processes) {
  namespace fs = std::filesystem;
  // A forked child may still hold its parent's file, so the first process to show a rank counts.
  std::map<std::pair<uint64_t, int>, RunningRank> found;
  for (const pid_t pid : processes) {
    std::error_code error;
    for (fs::directory_iterator entry(detail::text("/proc/", pid, "/fd"), error), end;
         !error && entry != end; entry.increment(error)) {
      if (const auto owner = owner_behind(entry->path())) {
        found.try_emplace({owner->world, owner->rank}, RunningRank{*owner, pid, entry->path()});
      }
    }
  }
  std::vector<RunningRank> ranks;
  ranks.reserve(found.size());
  for (auto& [key, rank] : found) ranks.push_back(std::move(rank));
  return ranks;
}

std::vector<absl::StatusOr<std::string>> fetch_records(const std::vector<RunningRank>& ranks) {
  // All are asked before any is awaited, so that the records show nearly the same moment.
  std::vector<std::pair<absl::StatusOr<RequestFile>, uint64_t>> requests;
  for (const RunningRank& rank : ranks) {
    auto& [file, request] = requests.emplace_back(RequestFile::open(rank), 0);
    if (file.ok()) request = ++file->page->asked;
  }
  const detail::Deadline deadline(kAnswerLimit);
  std::vector<absl::StatusOr<std::string>> records;
  records.reserve(ranks.size());
  for (const auto& [file, request] : requests) {
    records.push_back(await_record(file, request, deadline));
  }
  return records;
}

std::optional<SavedRecords> save_records_before_stop(const std::vector<pid_t>& processes) {
  std::vector<std::pair<RequestFile, uint64_t>> asked;
  for (const RunningRank& rank : find_running_ranks(processes)) {
    absl::StatusOr<RequestFile> file = RequestFile::open(rank);
    if (!file.ok()) continue;
    file->page->stopping.store(true);
    asked.emplace_back(*std::move(file), rank.owner.world);
  }
  const detail::Deadline deadline(kSaveLimit);
  std::optional<SavedRecords> newest;
  int64_t newest_start_ns = 0;
  for (const auto& [file, world] : asked) {
    const detail::RequestPage& page = *file.page;
    if (!file.await([&] { return page.saved.load(); }, deadline).ok()) continue;
    if (page.folder.front() == '\0' || page.started_ns <= newest_start_ns) continue;
    newest_start_ns = page.started_ns;
    newest = {world, page.folder};
    newest->folder.back() = '\0';
  }
  return newest;
}

}  // namespace funcol::tools
