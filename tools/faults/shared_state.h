// Memory in which a trial's ranks and their supervisor record what they see. Unlike a pipe it never
// blocks, and a signal handler can write it.
#pragma once

#include <array>
#include <atomic>
#include <bitset>

#include "faults/observation.h"
#include "transport/packed_status.h"

namespace funcol::tools::faults {

// Written by one rank. Until every rank's process has ended only the atomic flags are read, and
// setting `reported` releases the errors.
struct RankRecord {
  struct Error {
    detail::PackedStatus<16384> status;
    int step = 0;
    absl::Duration at = {};
  };

  // Errors beyond the capacity of `errors` are dropped.
  void add_error(const CallError& error);
  void set_recovery(const Recovery& recovery);

  // Whether the rank's init has returned.
  std::atomic<bool> joined = false;
  std::atomic<bool> reported = false;
  std::atomic<bool> ended = false;
  int error_count = 0;
  // A round has up to three steps, and a send_recv has a status for each send and recv.
  std::array<Error, 16> errors;
  detail::FixedText<512> wrong_value = {};
  // Whether a socket still listened after the rank had destroyed its groups.
  bool left_listener = false;
  absl::Duration runnable = {};
  // A Recovery, if `recovered` is set.
  bool recovered = false;
  detail::PackedStatus<1024> shrink;
  std::bitset<kMaxTrialRanks> members = {};
  detail::PackedStatus<1024> later_calls;
};

struct SharedState {
  // A cut harms no rank, so its victim counts as a survivor.
  bool survivors_have(std::atomic<bool> RankRecord::* flag, const Trial& trial) const;
  // Call this only after the supervisor has ended.
  Observation observation(int rank_count) const;

  // Setting `injected` releases `moment`, `injected_at` and `place`.
  std::atomic<bool> injected = false;
  Moment moment = Moment::kBetweenCalls;
  absl::Duration injected_at = {};
  detail::FixedText<1024> place = {};
  // The supervisor sets these two flags, which order no other data. `resumed` ends a sleeping
  // victim's stall. `dismissed` says that a survivor's process has ended, so that no rank lingers
  // for a survivor that crashed.
  std::atomic<bool> resumed = false;
  std::atomic<bool> dismissed = false;

  // The supervisor's findings, which are complete only if `watched` is OK.
  detail::PackedStatus<256> watched = {};
  bool hung = false;
  absl::Duration longest_gap = {};
  // A line for each finding.
  detail::FixedText<8192> crashes = {};
  detail::FixedText<8192> leftovers = {};

  detail::FixedText<64> backend = {};
  detail::FixedText<256> device = {};
  std::array<RankRecord, kMaxTrialRanks> ranks;
};

}  // namespace funcol::tools::faults
