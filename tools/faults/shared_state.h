// Memory in which a trial's ranks and their supervisor record what they see. Unlike a pipe it never
// blocks, and a signal handler can write it.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/str_split.h>

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "faults/observation.h"

namespace funcol::tools::faults {

template <size_t Size>
class FixedText {
 public:
  void write(std::string_view words) { size_ = words.copy(letters_.data(), Size); }
  std::string read() const { return {letters_.data(), size_}; }
  void add_line(const std::string& line) { write(read() + line + '\n'); }
  std::vector<std::string> lines() const { return absl::StrSplit(read(), '\n', absl::SkipEmpty()); }
  bool empty() const { return size_ == 0; }

 private:
  size_t size_ = 0;
  std::array<char, Size> letters_;
};

// Written by one rank. Until every rank's process has ended only the atomic flags are read, and
// setting `reported` releases the errors.
struct RankRecord {
  struct Error {
    absl::StatusCode code = absl::StatusCode::kOk;
    int step = 0;
    absl::Duration at = {};
    FixedText<16384> message;
  };

  // Errors beyond the capacity of `errors` are dropped.
  void add_error(const CallError& error);

  std::atomic<bool> reported = false;
  std::atomic<bool> ended = false;
  int error_count = 0;
  // A round has up to three steps, and a step on buffers has a status for each send and recv.
  std::array<Error, 16> errors;
  FixedText<512> wrong_value;
  FixedText<512> leftover;
  absl::Duration runnable = {};
};

struct SharedState {
  struct Unmap {
    void operator()(SharedState* shared) const;
  };
  using Pointer = std::unique_ptr<SharedState, Unmap>;

  // Processes that are forked later share the memory.
  static absl::StatusOr<Pointer> make();

  bool survivors_have(std::atomic<bool> RankRecord::* flag, const Trial& trial) const;
  // Call this only after the supervisor has ended.
  Observation observation(int rank_count) const;

  // Setting `injected` releases `moment`, `injected_at` and `place`.
  std::atomic<bool> injected = false;
  Moment moment = Moment::kBetweenCalls;
  absl::Duration injected_at = {};
  FixedText<1024> place;
  // The supervisor sets these two flags, which order no other data. `resumed` ends a sleeping
  // victim's stall. `dismissed` says that a survivor's process has ended, so that no rank lingers
  // for a survivor that crashed.
  std::atomic<bool> resumed = false;
  std::atomic<bool> dismissed = false;

  // The supervisor's findings, which are complete if `watched` is set.
  bool watched = false;
  int start_errno = 0;
  bool hung = false;
  absl::Duration longest_gap = {};
  FixedText<8192> crashes;
  FixedText<8192> leftovers;

  FixedText<64> backend;
  FixedText<256> device;
  std::array<RankRecord, kMaxTrialRanks> ranks;
};

}  // namespace funcol::tools::faults
