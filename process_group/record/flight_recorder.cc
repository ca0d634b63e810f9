#include "record/flight_recorder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "record/record_folder.h"
#include "record/record_format.h"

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
      const absl::StatusOr<std::string> path =
          write({}, cause.ok() ? "another rank's group failed" : cause.ToString(), calls());
      log(LogLevel::kError, rank_,
          path.ok() ? text("wrote the flight record to ", *path)
                    : text("wrote no flight record: ", path.status().message()));
    }
  } catch (
      const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the failure itself matters more.
  }
  recorded_failures_.store(failures, std::memory_order_release);
}

absl::StatusOr<std::string> FlightRecorder::write_on_request(std::string_view directory,
                                                             Calls calls) {
  const std::lock_guard lock(file_mutex_);
  return write(directory, "requested", calls());
}

absl::StatusOr<std::string> FlightRecorder::write(std::string_view directory,
                                                  std::string_view reason,
                                                  std::vector<CallRecord> calls) const {
  const std::string world = hex_id(world_);
  std::string folder(directory.empty() && setting_ != kRecordsOff ? setting_ : directory);
  if (folder.empty()) {
    FUNCOL_ASSIGN_OR_RETURN(folder, default_record_folder(world));
  }
  std::ranges::sort(calls, {}, [](const CallRecord& call) { return call.progress.sequence; });
  return replace_file(folder, absl::StrCat("funcol-", world, "-rank", rank_, ".jsonl"),
                      format_record({world_, rank_, size_, reason}, calls));
}

}  // namespace funcol::detail
