// What a rank says of its place in one channel. Ranks are ranks of the channel.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <vector>

#include "transport/rank_reports.h"

namespace funcol::detail::net {

// Ranks that seem not to have begun a transfer.
struct Absence {
  std::vector<int> ranks;
  // The oldest of the looks at them.
  absl::Duration seen = absl::InfiniteDuration();
  // False if one of them is only silent, and so may have come.
  bool certain = true;
};

struct PeerProgress {
  // How many transfers it has begun.
  uint64_t started = 0;
  bool left = false;
  // From the last of those.
  Absence absence;
};

// A rank's latest answer.
struct ProgressSample {
  PeerProgress standing;
  // When the question that it answers was asked, and when the last one was.
  absl::Duration answered = kLongAgo;
  absl::Duration asked = kLongAgo;
};

}  // namespace funcol::detail::net
