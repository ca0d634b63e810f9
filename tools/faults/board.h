// Memory in which a trial's ranks tell the supervisor what they see. Unlike a pipe it never blocks,
// and a signal handler can write it.
#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "faults/observation.h"

namespace funcol::tools::faults {

template <size_t Size>
class FixedText {
 public:
  void write(std::string_view words) { size_ = words.copy(letters_.data(), Size); }
  std::string read() const { return {letters_.data(), size_}; }
  bool empty() const { return size_ == 0; }

 private:
  size_t size_ = 0;
  std::array<char, Size> letters_;
};

// One rank writes it. Only the flags are read before every rank's process has ended.
struct RankRecord {
  struct Error {
    absl::StatusCode code = absl::StatusCode::kOk;
    int step = 0;
    absl::Duration at = {};
    FixedText<16384> message;
  };

  void add_error(const RankError& error);

  std::atomic<bool> reported = false;
  std::atomic<bool> ended = false;
  int error_count = 0;
  // A call of a trial may be a send and a recv.
  std::array<Error, size_t{2} * kMaxCallsInStep> errors;
  FixedText<512> wrong_value;
  FixedText<512> leftover;
  absl::Duration runnable = {};
};

struct Board {
  struct Unmap {
    void operator()(Board* board) const;
  };
  using Pointer = std::unique_ptr<Board, Unmap>;

  // Children that are forked later share it.
  static absl::StatusOr<Pointer> make();

  bool survivors_have(std::atomic<bool> RankRecord::* flag, const Trial& trial) const;
  // Once the ranks' processes have ended.
  void read_into(Observation& seen, int rank_count) const;

  // Setting it releases `moment`, `injected_at` and `place`.
  std::atomic<bool> injected = false;
  Moment moment = Moment::kBetweenCalls;
  absl::Duration injected_at = {};
  FixedText<1024> place;
  // The supervisor's. They order nothing else. The first ends a sleeping victim's stall, and the
  // second says that a survivor's process has ended, so that nobody lingers for one that crashed.
  std::atomic<bool> resumed = false;
  std::atomic<bool> dismissed = false;

  FixedText<64> backend;
  FixedText<256> device;
  std::array<RankRecord, kMaxTrialRanks> ranks;
};

}  // namespace funcol::tools::faults
