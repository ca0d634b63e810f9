#include "diagnostics/flight_recorder.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <new>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/thread.h"
#include "diagnostics/record_folder.h"
#include "diagnostics/record_requests.h"
#include "diagnostics/stop_signals.h"

namespace funcol::detail {
namespace {

// A launcher that stops a job because of a failure does so within this time.
constexpr absl::Duration kStopAfterFailure = absl::Minutes(1);

// A stop signal holds the thread that it interrupts until the record is saved, so it must not
// interrupt a thread that has the file's mutex.
class UninterruptedLock {
 public:
  explicit UninterruptedLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  SignalsBlocked blocked_;
  std::lock_guard<std::mutex> lock_;
};

}  // namespace

FlightRecorder::FlightRecorder(uint64_t world, int rank, int size)
    : owner_{world, rank, size}, folder_(chosen_record_folder()), ring_(kSlots) {}

FlightRecorder::~FlightRecorder() = default;

void FlightRecorder::accept_requests() {
  if (folder_) stop_delay_ = std::make_unique<StopSignalDelay>();
  // A job that cannot be examined can still run.
  if (auto requests = RecordRequests::open(owner_); requests.ok()) {
    requests_ = *std::move(requests);
  } else {
    log(LogLevel::kInfo, owner_.rank,
        text("funcol trace cannot examine this rank: ", requests.status().message()));
  }
}

std::vector<CallRecord> FlightRecorder::finished_calls() const {
  std::vector<CallRecord> calls;
  calls.reserve(std::min(finished_, kCapacity));
  for (uint64_t call = finished_ - std::min(finished_, kCapacity); call < finished_; ++call) {
    calls.push_back(ring_[call % kSlots]);
  }
  return calls;
}

void FlightRecorder::write_for_failure(uint64_t failures, const absl::Status& cause, Calls calls) {
  const UninterruptedLock lock(file_mutex_);
  if (!is_behind(failures)) return;
  // As a job is stopped its ranks lose each other, which says nothing of why it had to be stopped.
  const bool follows_from_stop =
      stop_recorded_.load(std::memory_order_relaxed) &&
      (cause.ok() || absl::IsUnavailable(cause) || absl::IsAborted(cause));
  if (!follows_from_stop) {
    write_to_own_folder(cause.ok() ? "another rank's group failed" : text(cause), calls);
    failure_is_recent_ = Deadline(kStopAfterFailure);
  }
  recorded_failures_.store(failures, std::memory_order_release);
}

void FlightRecorder::write_if_stopping(absl::FunctionRef<bool()> failing, Calls calls) {
  const bool stopping = stop_signal_is_pending() || (requests_ != nullptr && requests_->stopping());
  if (!stopping || stop_recorded_.load(std::memory_order_acquire)) return;
  const UninterruptedLock lock(file_mutex_);
  if (stop_recorded_.load(std::memory_order_relaxed)) return;
  if (saved_folder_.empty() || (failure_is_recent_.passed() && !failing())) {
    write_to_own_folder(kRequestedReason, calls);
  }
  stop_delay_.reset();
  if (requests_ != nullptr) requests_->note_saved(saved_folder_);
  stop_recorded_.store(true, std::memory_order_release);
}

void FlightRecorder::answer_request(Calls calls) {
  const uint64_t request = requests_ != nullptr ? requests_->open_request() : 0;
  if (request == 0) return;
  try {
    requests_->answer(request, format(kRequestedReason, calls()));
  } catch (const std::bad_alloc&) {
    requests_->answer(request, "");
  }
}

void FlightRecorder::close_requests() {
  const UninterruptedLock lock(file_mutex_);
  if (requests_ != nullptr) requests_->close();
  stop_delay_.reset();
}

std::string FlightRecorder::format(std::string_view reason, std::vector<CallRecord> calls) const {
  std::ranges::sort(calls, {}, [](const CallRecord& call) { return call.progress.sequence; });
  return format_record(owner_, reason, calls);
}

void FlightRecorder::write_to_own_folder(std::string_view reason, Calls calls) {
  if (!folder_) return;
  try {
    const absl::StatusOr<std::string> path = write(*folder_, reason, calls());
    log(LogLevel::kError, owner_.rank,
        path.ok() ? text("wrote the flight record to ", *path)
                  : text("wrote no flight record: ", path.status().message()));
    std::error_code ignored;
    if (path.ok()) saved_folder_ = std::filesystem::absolute(*path, ignored).parent_path();
  } catch (const std::bad_alloc&) {
    log(LogLevel::kError, owner_.rank, "wrote no flight record: out of memory");
  }
}

absl::StatusOr<std::string> FlightRecorder::write_on_request(std::string_view directory,
                                                             Calls calls) {
  const UninterruptedLock lock(file_mutex_);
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
  // The task may outlive the recorder.
  std::packaged_task<absl::StatusOr<std::string>()> task(
      std::bind_front(save_record, std::move(folder), hex_id(owner_.world), owner_.rank,
                      format(reason, std::move(calls))));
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
