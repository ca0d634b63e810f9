// How often a waiting rank probes ranks on other hosts, and how long it gives them to answer.
#pragma once

#include <absl/time/time.h>

#include <algorithm>

namespace funcol::detail {

inline constexpr absl::Duration kShortestProbeGap = absl::Milliseconds(25);
// A rank that has not answered for this long is suspected.
inline constexpr absl::Duration kProbeTimeout = absl::Milliseconds(200);
// How many of a wait's missing ranks are probed while the wait lasts. Each takes a link, and many
// ranks may be waiting for the same few.
inline constexpr int kMostFollowed = 4;
// This many ranks can all be probed, either once or within one group.
inline constexpr int kSmallGroup = 16;

inline absl::Duration probe_gap(absl::Duration waited) {
  return std::clamp(waited / 8, kShortestProbeGap, absl::Milliseconds(250));
}

// The silence after which a call with this timeout blames a rank, as stopped and not just busy.
inline absl::Duration suspicious_silence(absl::Duration timeout) {
  return std::clamp(timeout / 2, kProbeTimeout, absl::Seconds(2));
}

}  // namespace funcol::detail
