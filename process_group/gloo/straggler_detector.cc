#include "gloo/straggler_detector.h"

#include <algorithm>

#include "transport/probe_timing.h"

namespace funcol::detail::net {
namespace {

// What a rank says of others is believed for this long after somebody looked. After that, the
// others are probed.
constexpr absl::Duration kHearsayLimit = absl::Seconds(1);

}  // namespace

bool StragglerDetector::weigh(int rank, const ProgressSample& sample) {
  if (sample.progress.started >= number_) return false;
  if (sample.progress.left) {
    add(rank);
  } else if (sample.answered < sample.asked && now_ - sample.asked > kProbeTimeout) {
    add(rank, now_, false);
  } else if (sample.answered >= begun_) {
    add(rank, sample.answered, true);
  } else {
    all_answered_ = false;
  }
  return true;
}

void StragglerDetector::follow(int rank, Probe probe) {
  const ProgressSample informant = probe(rank);
  if (weigh(rank, informant) || informant.progress.started > number_) return;
  const Stragglers& hearsay = informant.progress.stragglers;
  int asked = 0;
  for (const int other : hearsay.ranks) {
    if (other < 0 || other >= size_ || other == own_) continue;
    if (now_ - hearsay.seen <= kHearsayLimit) {
      add(other, hearsay.seen, hearsay.certain);
    } else if (weigh(other, probe(other)) && ++asked == kMostFollowed) {
      break;
    }
  }
}

void StragglerDetector::add(int rank, absl::Duration seen, bool certain) {
  const auto place = std::ranges::lower_bound(found_.ranks, rank);
  if (place == found_.ranks.end() || *place != rank) found_.ranks.insert(place, rank);
  found_.seen = std::min(found_.seen, seen);
  found_.certain &= certain;
}

}  // namespace funcol::detail::net
