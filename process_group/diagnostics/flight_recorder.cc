#include "diagnostics/flight_recorder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <new>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/thread.h"
#include "diagnostics/record_folder.h"
#include "diagnostics/record_format.h"

namespace funcol::detail {
namespace {

constexpr std::string_view kRecordsOff = "off";

}  // namespace

FlightRecorder::FlightRecorder(uint64_t world, int rank, int size)
    : world_(world), rank_(rank), size_(size), ring_(kCapacity) {
  if (const char* setting = std::getenv("FUNCOL_TRACE_DIR")) setting_ = setting;
}

std::vector<CallRecord> FlightRecorder::finished_calls() const {
  return {ring_.begin(), ring_.begin() + static_cast<ptrdiff_t>(std::min(finished_, kCapacity))};
}

void FlightRecorder::write_for_failure(uint64_t failures, const absl::Status& cause, Calls calls) {
  const std::lock_guard lock(file_mutex_);
  if (!is_behind(failures)) return;
  try {
    if (setting_ != kRecordsOff) {
      const absl::StatusOr<std::string> path = write_in_time(
          prepare_file({}, cause.ok() ? "another rank's group failed" : text(cause), calls()));
      log(LogLevel::kError, rank_,
          path.ok() ? text("wrote the flight record to ", *path)
                    : text("wrote no flight record: ", path.status().message()));
    }
  } catch (const std::bad_alloc&) {
    log(LogLevel::kError, rank_, "wrote no flight record: out of memory");
  }
  recorded_failures_.store(failures, std::memory_order_release);
}

absl::StatusOr<std::string> FlightRecorder::write_on_request(std::string_view directory,
                                                             Calls calls) {
  const std::lock_guard lock(file_mutex_);
  return write_in_time(prepare_file(directory, "requested", calls()));
}

FlightRecorder::FileTask FlightRecorder::prepare_file(std::string_view directory,
                                                      std::string_view reason,
                                                      std::vector<CallRecord> calls) const {
  std::ranges::sort(calls, {}, [](const CallRecord& call) { return call.progress.sequence; });
  return FileTask([folder = std::string(directory.empty() && setting_ != kRecordsOff ? setting_
                                                                                     : directory),
                   world = hex_id(world_), rank = rank_,
                   contents = format_record({world_, rank_, size_, reason},
                                            calls)]() mutable -> absl::StatusOr<std::string> {
    if (folder.empty()) {
      FUNCOL_ASSIGN_OR_RETURN(folder, default_record_folder(world));
    }
    return replace_file(folder, absl::StrCat("funcol-", world, "-rank", rank, ".jsonl"), contents);
  });
}

// A file system that hangs must not turn an error into a hang.
absl::StatusOr<std::string> FlightRecorder::write_in_time(FileTask task) {
  constexpr std::chrono::seconds kLongestWait(2);
  const auto too_slow = [] {
    return absl::DeadlineExceededError(
        "the file system is slow, and a record is still being written");
  };
  if (slow_write_.valid() &&
      slow_write_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    return too_slow();
  }
  std::future<absl::StatusOr<std::string>> path = task.get_future();
  FUNCOL_ASSIGN_OR_RETURN(std::thread writer,
                          start_background_thread("funcol-record", std::move(task)));
  if (path.wait_for(kLongestWait) == std::future_status::ready) {
    writer.join();
    return path.get();
  }
  writer.detach();
  slow_write_ = std::move(path);
  return too_slow();
}

}  // namespace funcol::detail
