#include "diagnostics/flight_recorder.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <new>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/thread.h"
#include "diagnostics/record_folder.h"

namespace funcol::detail {

FlightRecorder::FlightRecorder(uint64_t world, int rank, int size)
    : owner_{world, rank, size}, folder_(chosen_record_folder()), ring_(kSlots) {}

std::vector<CallRecord> FlightRecorder::finished_calls() const {
  std::vector<CallRecord> calls;
  calls.reserve(std::min(finished_, kCapacity));
  for (uint64_t call = finished_ - std::min(finished_, kCapacity); call < finished_; ++call) {
    calls.push_back(ring_[call % kSlots]);
  }
  return calls;
}

void FlightRecorder::write_for_failure(uint64_t failures, const absl::Status& cause, Calls calls) {
  const std::lock_guard lock(file_mutex_);
  if (!is_behind(failures)) return;
  try {
    if (folder_) {
      const absl::StatusOr<std::string> path =
          write(*folder_, cause.ok() ? "another rank's group failed" : text(cause), calls());
      log(LogLevel::kError, owner_.rank,
          path.ok() ? text("wrote the flight record to ", *path)
                    : text("wrote no flight record: ", path.status().message()));
    }
  } catch (const std::bad_alloc&) {
    log(LogLevel::kError, owner_.rank, "wrote no flight record: out of memory");
  }
  recorded_failures_.store(failures, std::memory_order_release);
}

absl::StatusOr<std::string> FlightRecorder::write_on_request(std::string_view directory,
                                                             Calls calls) {
  const std::lock_guard lock(file_mutex_);
  return write(directory.empty() ? folder_.value_or("") : std::string(directory), kRequestedReason,
               calls());
}

// Writes on a thread of its own, since a file system that hangs must not turn an error into a hang.
absl::StatusOr<std::string> FlightRecorder::write(std::string folder, std::string_view reason,
                                                  std::vector<CallRecord> calls) {
  constexpr std::chrono::seconds kLongestWait(2);
  const auto too_slow = [] {
    return absl::DeadlineExceededError(
        "the file system is slow, and a record is still being written");
  };
  if (slow_write_.valid() &&
      slow_write_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    return too_slow();
  }
  std::ranges::sort(calls, {}, [](const CallRecord& call) { return call.progress.sequence; });
  // The task may outlive the recorder.
  std::packaged_task<absl::StatusOr<std::string>()> task(
      std::bind_front(save_record, std::move(folder), hex_id(owner_.world), owner_.rank,
                      format_record(owner_, reason, calls)));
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
