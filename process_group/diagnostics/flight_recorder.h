#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/deadline.h"
#include "base/prefetch.h"
#include "diagnostics/call_record.h"
#include "diagnostics/quick_clock.h"
#include "diagnostics/record_format.h"

namespace funcol::detail {

class RecordRequests;
class StopSignalDelay;

// One rank's latest calls, and the file that they are written to.
class FlightRecorder {
 public:
  static constexpr size_t kCapacity = 2048;

  FlightRecorder(uint64_t world, int rank, int size);
  ~FlightRecorder();

  // Lets other processes ask for the record, and stop signals wait for it. Call this before any
  // other thread has the recorder.
  void accept_requests();

  // Only the thread that drives the engine calls the next six functions.
  void note_called(CallProgress& progress) {
    progress.sequence = ++called_;
    // A deferred call has noted its own time.
    if (progress.called_ns == 0) progress.called_ns = clock_.now();
  }
  // `fill` sets every field of the CallRecord but `finished_ns`.
  template <class Fill>
  void note_finished(Fill fill) {
    CallRecord& record = ring_[finished_++ % kSlots];
    fill(record);
    record.finished_ns = std::max(clock_.now(), record.progress.called_ns);
  }
  // For a call that may succeed before it returns: writes its record while its peers are awaited,
  // and returns the operands for the caller to fill in. The record counts only after `keep_draft`.
  TensorMeta& draft(const CallOrigin& origin, const char* name, SourceLocation where,
                    const CallProgress& progress) {
    CallRecord& record = ring_[finished_ % kSlots];
    record.fill_success(origin, name, where, progress);
    record.finished_ns = progress.called_ns;
    return record.operands;
  }
  // A `brief` call took microseconds, which are not worth reading the clock for.
  void keep_draft(bool brief) {
    if (!brief) {
      int64_t& finished_ns = ring_[finished_ % kSlots].finished_ns;
      finished_ns = std::max(clock_.now(), finished_ns);
    }
    // The ring is too large to stay in the nearest cache.
    prefetch_to_write(&ring_[++finished_ % kSlots], sizeof(CallRecord));
  }
  uint64_t finished() const { return finished_; }
  std::vector<CallRecord> finished_calls() const;

  // Any thread may call the rest.
  using Calls = absl::FunctionRef<std::vector<CallRecord>()>;
  // Whether failures have been counted since the file was last written for a failure.
  bool is_behind(uint64_t failures) const {
    return failures > recorded_failures_.load(std::memory_order_acquire);
  }
  // `cause` is OK if only other ranks' groups have failed. Trouble with the file is only logged.
  void write_for_failure(uint64_t failures, const absl::Status& cause, Calls calls);
  // Returns the file's path.
  absl::StatusOr<std::string> write_on_request(std::string_view directory, Calls calls);
  // If the rank is being stopped, saves its record, once. `failing` says that the rank has not
  // recovered from its last failure, whose record then stays.
  void write_if_stopping(absl::FunctionRef<bool()> failing, Calls calls);
  // Hands the record to a process that has asked for it, if any has. Only one thread calls this.
  void answer_request(Calls calls);
  // The rank has left its world.
  void close_requests();

 private:
  // One more, for a draft.
  static constexpr size_t kSlots = kCapacity + 1;

  std::string format(std::string_view reason, std::vector<CallRecord> calls) const;
  // The next two functions need `file_mutex_`.
  void write_to_own_folder(std::string_view reason, Calls calls);
  absl::StatusOr<std::string> write(std::string folder, std::string_view reason,
                                    std::vector<CallRecord> calls);

  RecordOwner owner_;
  // As chosen_record_folder.
  std::optional<std::string> folder_;

  QuickClock clock_;
  std::vector<CallRecord> ring_;
  uint64_t called_ = 0;
  uint64_t finished_ = 0;

  std::mutex file_mutex_;
  // The outcome of a write that took too long to wait for.
  std::future<absl::StatusOr<std::string>> slow_write_;
  // Releases the file, so that a thread that finds nothing to do may let the program end.
  std::atomic<uint64_t> recorded_failures_{0};
  // Until then, the record of a failure tells more than the record of a stop would.
  Deadline failure_is_recent_{absl::ZeroDuration()};
  // Of the last file that was written for a failure or a stop.
  std::string saved_folder_;

  // Null if requests are not accepted.
  std::unique_ptr<RecordRequests> requests_;
  // Guarded by `file_mutex_`. Null once no stop signal need wait for this rank.
  std::unique_ptr<StopSignalDelay> stop_delay_;
  // Written under `file_mutex_`. Releases the file, as `recorded_failures_` does.
  std::atomic<bool> stop_recorded_{false};
};

}  // namespace funcol::detail
