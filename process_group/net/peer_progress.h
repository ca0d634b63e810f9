// What a rank says of its place in one channel. Ranks are ranks of the channel.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <vector>

#include "transport/rank_state.h"

namespace funcol::detail::net {

// Ranks that seem not to have begun a transfer.
struct Stragglers {
  std::vector<int> ranks;
  // The oldest of the times at which the ranks were seen to be behind.
  absl::Duration seen = absl::InfiniteDuration();
  // False if a rank is only silent, and so may have arrived.
  bool certain = true;
};

struct PeerProgress {
  // How many transfers the rank has begun.
  uint64_t started = 0;
  bool left = false;
  // Of the rank's latest transfer.
  Stragglers stragglers;
};

// A rank's latest answer.
struct ProgressSample {
  PeerProgress progress;
  // When the answered probe was sent, and when the latest probe was.
  absl::Duration answered = kLongAgo;
  absl::Duration asked = kLongAgo;
};

}  // namespace funcol::detail::net
