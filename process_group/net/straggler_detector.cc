#include "net/straggler_detector.h"

#include <algorithm>

#include "diagnostics/arrival.h"
#include "transport/probe_timing.h"

namespace funcol::detail::net {
namespace {

// What a rank says of others is believed for this long after somebody looked. After that, the
// others are probed.
constexpr absl::Duration kHearsayLimit = absl::Seconds(1);

}  // namespace

bool StragglerDetector::weigh(int rank, const ProgressSample& sample) {
  // What a rank said as it left stays true.
  const bool left = sample.progress.left;
  const ArrivalEvidence evidence{
      .arrived = sample.progress.started >= number_,
      .silent = !left && sample.answered < sample.asked && now_ - sample.asked > kProbeTimeout,
      .as_of = left ? now_ : sample.answered};
  const Arrival arrival = judge_arrival(evidence, begun_);
  if (arrival == Arrival::kAbsent) add(rank, evidence.as_of, true);
  if (arrival == Arrival::kSilent) add(rank, now_, false);
  if (arrival == Arrival::kUnknown) all_answered_ = false;
  return arrival != Arrival::kArrived;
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
