#include "net/failure_detector.h"

#include <algorithm>
#include <utility>

namespace funcol::detail::net {
namespace {

// These are fractions of the heartbeat limit, of which a heartbeat's period is 0.1. Two ranks'
// measures of one silence differ by at most a period and an unnoticed pause, so a peer has begun to
// doubt a rank before that rank stops waiting for it to confirm a parting.
constexpr double kShortestPause = 0.25;
constexpr double kDoubtfulSilence = 0.5;
constexpr double kSilenceThatFences = 0.9;
// By then a cut has ended the link, or has been mended and TCP has sent again what it lost. So the
// peer was paused while its host answered.
constexpr double kSilenceOfPausedPeer = 2;

// How long a rank may take to read what a pause or a cut has held up.
absl::Duration catching_up(absl::Duration limit) {
  return std::min(limit * kShortestPause, absl::Seconds(1));
}

}  // namespace

FailureDetector::FailureDetector(int rank, int size, absl::Duration heartbeat_limit, Outbox& outbox)
    : rank_(rank),
      size_(size),
      limit_(heartbeat_limit),
      outbox_(outbox),
      pauses_(limit_ * kShortestPause, catching_up(limit_)) {}

void FailureDetector::note_heard(int rank, absl::Duration now) {
  pauses_.note_running(now);
  if (may_be_cut_off(rank, now)) peers_[rank].caught_up_at = now + catching_up(limit_);
  peers_[rank].heard = now;
}

void FailureDetector::on_message(int rank, Reader& reader) {
  switch (reader.get<Kind>()) {
    case Kind::kDeath: {
      const int dead = reader.get<int>();
      // The link may be newer than a parting.
      add_outcasts(reader.get_list<int>());
      if (is_valid(dead) && dead != rank_) hear_of_death(dead, !outcasts_.contains(rank_));
      return;
    }
    case Kind::kCut: {
      const int finder = reader.get<int>();
      const int lost = reader.get<int>();
      if (!is_valid(finder) || !is_valid(lost)) return;
      hear_of_cut(finder, lost);
      if (lost != rank_) return;
      hear_of_cut(rank_, finder);
      return give_up(finder);
    }
    case Kind::kParting: {
      const auto number = reader.get<uint64_t>();
      const std::vector<int> ranks = reader.get_list<int>();
      peers_[rank].parted |= std::ranges::count(ranks, rank_) > 0;
      add_outcasts(ranks);
      return outbox_.send(rank, compose(Kind::kPartingSeen).put(number).bytes());
    }
    case Kind::kPartingSeen:
      peers_[rank].parting_seen = reader.get<uint64_t>();
      return;
    case Kind::kOutcasts:
      return add_outcasts(reader.get_list<int>());
  }
}

void FailureDetector::on_goodbye(int rank) {
  Peer& peer = peers_[rank];
  if (peer.announced == Presence::kPresent) peer.announced = Presence::kLeft;
  // A parting would have come first, on the same link.
  peer.end_witnessed = true;
}

void FailureDetector::on_closed(int rank, absl::Duration now) {
  if (said_goodbye(rank)) return;
  if (is_witness(rank, now)) return hear_of_death(rank, true);
  // The rank may be alive, and have given this rank up.
  on_unreachable(rank);
}

void FailureDetector::on_refused(int rank, absl::Duration now) {
  Peer& peer = peers_[rank];
  peer.vanished = true;
  peer.end_witnessed |= is_witness(rank, now);
}

void FailureDetector::on_unreachable(int rank) {
  // A dead rank's link falls silent if a child that it forked keeps the socket.
  if (presence(rank) != Presence::kPresent) return;
  // On a silent link this precedes the hang-up, which then does not look like a death. A reset can
  // still discard it, so `is_witness` also doubts a link that ends just after a silence.
  outbox_.send(rank, compose(Kind::kCut).put(rank_).put(rank).bytes());
  give_up(rank);
  hear_of_cut(rank_, rank);
}

Presence FailureDetector::presence(int rank) const {
  const Peer& known = peer(rank);
  return known.announced == Presence::kPresent && known.vanished ? Presence::kDied
                                                                 : known.announced;
}

bool FailureDetector::gone_without_parting(int rank) const {
  const Peer& known = peer(rank);
  if (known.parted) return false;
  // A rank with no link to this rank has no witness if it left in good order, or died with all that
  // it had links to. Its parting would have spread here, unless a cut or a pause held that up.
  const bool hears_all_news =
      !knows_of_cut_ && !pauses_.ever_paused() && !outcasts_.contains(rank_);
  return known.end_witnessed || (known.vanished && hears_all_news);
}

std::vector<int> FailureDetector::far_side(const std::vector<int>& lost, const Topology& world,
                                           absl::Duration now) const {
  const auto is_silent = [&](int rank) {
    const Presence here = presence(rank);
    return here == Presence::kCutOff ||
           (here == Presence::kPresent && has_fallen_silent(rank, now));
  };
  const auto answers = [&](int rank) { return is_heard(rank, now) && !is_silent(rank); };
  const auto host_of = [&](int rank) -> const auto& { return world.on_host(world.host_of(rank)); };
  std::set<int> ranks;
  for (const int near : lost) {
    if (!is_valid(near) || !world.is_local(near)) continue;
    const std::optional<int> finder = peer(near).lost_by;
    if (finder && !world.is_local(*finder)) {
      // Another rank of this host may have been lost alone, while the path works.
      const bool cut = std::ranges::none_of(host_of(*finder), answers) &&
                       (answers(near) || std::ranges::any_of(host_of(*finder), is_silent));
      if (cut || near == rank_) ranks.insert(*finder);
    } else if (near == rank_) {
      // The report has overtaken the news of who made it, by way of some host's shared memory.
      for (const auto& [rank, known] : peers_) {
        if (is_silent(rank) && !world.is_local(rank)) ranks.insert(rank);
      }
    }
  }
  return {ranks.begin(), ranks.end()};
}

bool FailureDetector::has_fallen_silent(int rank, absl::Duration now) const {
  const Peer& known = peer(rank);
  return known.heard && now - *known.heard > limit_ * kDoubtfulSilence;
}

bool FailureDetector::is_heard(int rank, absl::Duration now) const {
  return peer(rank).heard && !has_fallen_silent(rank, now);
}

void FailureDetector::announce_parting(const std::vector<int>& ranks) {
  const size_t before = parted_from_.size();
  parted_from_.insert(ranks.begin(), ranks.end());
  if (parted_from_.size() == before) return;
  ++partings_;
  for (const int rank : ranks) tell_of_parting(rank);
  add_outcasts(ranks);
}

bool FailureDetector::partings_are_known(absl::Duration now) {
  const bool just_resumed = pauses_.just_resumed(now);
  bool known = true;
  for (const auto& [rank, peer] : peers_) {
    if (!peer.heard || peer.parting_seen == partings_) continue;
    const Presence here = presence(rank);
    if (here == Presence::kDied || here == Presence::kLeft) continue;
    if (here == Presence::kPresent) tell_of_parting(rank);
    const bool may_have_spoken = here == Presence::kPresent && just_resumed;
    known &= now - *peer.heard >= limit_ * kSilenceThatFences && !may_have_spoken;
  }
  return known;
}

void FailureDetector::tell_of_parting(int rank) {
  if (std::exchange(peers_[rank].parting_sent, partings_) == partings_) return;
  const std::vector<int> ranks(parted_from_.begin(), parted_from_.end());
  outbox_.send(rank, compose(Kind::kParting).put(partings_).put(ranks).bytes());
}

const FailureDetector::Peer& FailureDetector::peer(int rank) const {
  static const Peer stranger;
  const auto found = peers_.find(rank);
  return found == peers_.end() ? stranger : found->second;
}

bool FailureDetector::may_be_cut_off(int rank, absl::Duration now) const {
  const Peer& known = peer(rank);
  return known.heard && has_fallen_silent(rank, now) &&
         now - *known.heard <= limit_ * kSilenceOfPausedPeer;
}

bool FailureDetector::is_witness(int rank, absl::Duration now) {
  pauses_.note_running(now);
  const Peer& known = peer(rank);
  if (known.announced == Presence::kCutOff || !known.heard) return false;
  if (pauses_.may_be_stale(*known.heard)) return false;
  return !may_be_cut_off(rank, now) && now > known.caught_up_at;
}

// A dead rank's link is left to deliver its last words.
void FailureDetector::hear_of_death(int rank, bool witnessed) {
  Peer& peer = peers_[rank];
  peer.end_witnessed |= witnessed;
  if (peer.announced == Presence::kPresent) peer.announced = Presence::kDied;
  if (std::exchange(peer.death_forwarded, true)) return;
  outbox_.send_to_all(compose(Kind::kDeath).put(rank).put(outcasts()).bytes());
}

void FailureDetector::hear_of_cut(int finder, int lost) {
  knows_of_cut_ = true;
  if (peer(lost).lost_by) return;
  peers_[lost].lost_by = finder;
  outbox_.send_to_all(compose(Kind::kCut).put(finder).put(lost).bytes());
}

void FailureDetector::give_up(int rank) {
  Peer& peer = peers_[rank];
  if (peer.announced != Presence::kPresent) return;
  peer.announced = Presence::kCutOff;
  outbox_.drop(rank);
}

void FailureDetector::add_outcasts(const std::vector<int>& ranks) {
  std::vector<int> added;
  for (const int rank : ranks) {
    if (is_valid(rank) && outcasts_.insert(rank).second) added.push_back(rank);
  }
  if (!added.empty()) outbox_.send_to_all(compose(Kind::kOutcasts).put(added).bytes());
}

}  // namespace funcol::detail::net
