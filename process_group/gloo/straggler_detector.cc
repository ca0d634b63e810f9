#include "gloo/straggler_detector.h"

#include <algorithm>

#include "transport/probe_timing.h"

namespace funcol::detail::net {
namespace {

// What a rank says of others is believed for this long after somebody looked. Then they are asked.
constexpr absl::Duration kHearsayLimit = absl::Seconds(1);

}  // namespace

bool StragglerDetector::weigh(int rank, const ProgressSample& sighting) {
  if (sighting.standing.started >= number_) return false;
  if (sighting.standing.left) {
    add(rank);
  } else if (sighting.answered < sighting.asked && now_ - sighting.asked > kProbeTimeout) {
    add(rank, now_, false);
  } else if (sighting.answered >= begun_) {
    add(rank, sighting.answered, true);
  } else {
    all_heard_ = false;
  }
  return true;
}

void StragglerDetector::follow(int rank, Ask ask) {
  const ProgressSample informant = ask(rank);
  if (weigh(rank, informant) || informant.standing.started > number_) return;
  const Absence& hearsay = informant.standing.absence;
  int asked = 0;
  for (const int other : hearsay.ranks) {
    if (other < 0 || other >= size_ || other == own_) continue;
    if (now_ - hearsay.seen <= kHearsayLimit) {
      add(other, hearsay.seen, hearsay.certain);
    } else if (weigh(other, ask(other)) && ++asked == kMostFollowed) {
      break;
    }
  }
}

void StragglerDetector::add(int rank, absl::Duration seen, bool certain) {
  absent_.insert(rank);
  seen_ = std::min(seen_, seen);
  certain_ &= certain;
}

}  // namespace funcol::detail::net
