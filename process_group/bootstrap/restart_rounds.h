// Passes the unique id through a store that may hold the keys of earlier attempts, cut short at any
// point. Nothing tells a rank which attempt it is in: each of torchrun's agents counts restarts for
// itself, and survivors retry in their own time. So rank 0 opens a round, and answers only once
// every other rank has signed the round. An answer that a rank accepts was thus written after the
// rank signed, by a live rank 0.
#pragma once

#include <vector>

#include "bootstrap/settings.h"
#include "bootstrap/store_all_gather.h"

namespace funcol::detail {

// For rank 0. Waits for the other ranks to sign, and returns the key of the round's answer.
absl::StatusOr<std::string> open_restart_round(Store& store, const Settings& settings,
                                               const Deadline& deadline,
                                               const Interruption& interruption = {});
absl::Status answer_restart_round(Store& store, const std::string& key, const ValueOrError& id);

// For the other ranks. Returns the id or error of the first round that takes this rank in.
ValueOrError join_restart_round(Store& store, const Settings& settings, const Deadline& deadline,
                                absl::FunctionRef<ValueOrError()> on_timeout,
                                const Interruption& interruption = {});

// One attempt of a rank to join, where single ranks are restarted. The other ranks then outlive a
// rank that dies in a round, or in the start-up that follows it, and would wait there for that
// rank. So a rank that comes without having finished its last round marks that round as failed.
class RoundProgress {
 public:
  // Comes before the rank opens or joins a round.
  static absl::StatusOr<RoundProgress> begin(Store& store, const Settings& settings);
  // Comes once the round is complete, and so no rank is in an earlier round any more.
  absl::Status enter_start_up(Store& store);
  // Why this rank should wait no longer, or OK.
  absl::Status check(Store& store) const;
  // Records how the attempt ended. For a failure, returns the first cause that any rank recorded.
  absl::Status end(Store& store, const absl::Status& outcome) const;

  // The next two functions are valid during the start-up.
  // Begins the keys of the start-up.
  std::string prefix() const;
  // The prefixes of earlier start-ups, in which this rank has yet to erase its keys.
  std::vector<std::string> earlier_prefixes() const;

 private:
  RoundProgress(Settings settings, int64_t finished)
      : settings_(std::move(settings)), finished_(finished) {}

  Settings settings_;
  // The last round whose start-up this rank finished, or 0.
  int64_t finished_;
  // 0 until the start-up.
  int64_t round_ = 0;
};

// For a launcher, which has `size` ranks in all: tells the ranks that wait for a full world, now or
// later, that `rank` has ended for good.
absl::Status announce_exit(Store& store, const std::string& key_prefix, int size, int rank);
// The rank that was last announced, or kNotFound.
absl::StatusOr<int> announced_exit(Store& store, const std::string& key_prefix, int size);

}  // namespace funcol::detail
