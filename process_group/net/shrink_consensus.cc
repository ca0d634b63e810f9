#include "net/shrink_consensus.h"

#include <algorithm>
#include <utility>

#include "net/largest_side.h"

namespace funcol::detail::net {

using Stage = Ballot::Stage;

ShrinkConsensus::ShrinkConsensus(int rank, std::vector<int> hosts, absl::Duration heartbeat_limit,
                                 Environment& environment)
    : rank_(rank),
      hosts_(std::move(hosts)),
      patience_(std::max(heartbeat_limit, 2 * kPause)),
      environment_(environment) {}

std::optional<ShrinkOutcome> ShrinkConsensus::poll(absl::Duration now, bool deadline_passed) {
  if (outcome_) return outcome_;
  observe(now, deadline_passed);
  if (!cast_) begin();
  if (!outcome_ && own_.stage < Stage::kAccepted) withdraw_if_short_of_links();
  if (!outcome_ && own_.stage <= Stage::kSurveyed) survey();
  if (own_.stage == Stage::kProposed) negotiate();
  if (own_.stage == Stage::kAccepted) count_acceptances();
  cast();
  return outcome_;
}

const Ballot* ShrinkConsensus::ballot_of(int rank) const {
  const auto found = ballots_.find(rank);
  return found == ballots_.end() ? nullptr : &found->second;
}

bool ShrinkConsensus::is_at(int rank, Stage stage) const {
  const Ballot* ballot = ballot_of(rank);
  return ballot != nullptr && ballot->stage == stage;
}

// A rank that has accepted a side may have left this group for that side's. It announces no parting
// from the ranks of that side, though they may not follow it. Its ballot comes before its
// departure.
bool ShrinkConsensus::abstains(int rank) const {
  const Standing& standing = standings_[rank];
  return standing.exited || (standing.left_group && !is_at(rank, Stage::kAccepted)) ||
         is_at(rank, Stage::kWithdrawn);
}

bool ShrinkConsensus::is_out_on_host(int rank) const {
  return on_host_ && shares_host(rank) && !std::ranges::binary_search(*on_host_, rank);
}

std::vector<int> ShrinkConsensus::partners() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < size(); ++rank) {
    const bool left_out = own_.stage >= Stage::kProposed
                              ? own_.outside.contains(rank)
                              : own_.rules_out(rank) || own_.unreachable.contains(rank);
    if (rank != rank_ && !left_out) ranks.push_back(rank);
  }
  return ranks;
}

bool ShrinkConsensus::is_overdue(absl::Duration time) const {
  return deadline_passed_ && now_ - changed_at_ > time;
}

void ShrinkConsensus::observe(absl::Duration now, bool deadline_passed) {
  // Read before the ballots, since a rank may accept and go between the two.
  standings_.resize(size());
  for (int rank = 0; rank < size(); ++rank) {
    if (rank != rank_) standings_[rank] = environment_.standing(rank);
  }
  std::optional<std::map<int, Ballot>> ballots = environment_.changed_ballots();
  just_resumed_ = pauses_.just_resumed(now);
  if (just_resumed_ || (ballots && *ballots != ballots_)) changed_at_ = now;
  if (ballots) ballots_ = std::move(*ballots);
  now_ = now;
  deadline_passed_ = deadline_passed && !just_resumed_;

  if (own_.stage == Stage::kAccepted) return;
  // Made afresh, since news of a cut can put a death in doubt.
  own_.abstaining.clear();
  for (int rank = 0; rank < size(); ++rank) {
    if (abstains(rank) || is_out_on_host(rank)) own_.abstaining.insert(rank);
  }
}

void ShrinkConsensus::begin() {
  if (!environment_.note_called()) return withdraw(ShrinkOutcome::Kind::kDropped);
  // If each end of a cut path excluded the other for everyone, the hosts between would lose both.
  for (const int rank : excluded_) {
    if (standings_[rank].presence != Presence::kCutOff) own_.dropped.insert(rank);
  }
}

// Otherwise this rank would wait out its timeout for a healthy rank, and then blame that rank.
void ShrinkConsensus::withdraw_if_short_of_links() {
  for (const int rank : partners()) {
    const Standing& standing = standings_[rank];
    // Any other error may mean that the rank has hung up, which the survey deals with.
    if (!absl::IsResourceExhausted(standing.link_error)) continue;
    if (standing.presence != Presence::kPresent) continue;
    outcome_ = {.kind = ShrinkOutcome::Kind::kFailed, .error = standing.link_error};
    own_ = {.stage = Stage::kWithdrawn};
    return;
  }
}

void ShrinkConsensus::survey() {
  for (const int rank : partners()) {
    const Ballot* ballot = ballot_of(rank);
    if (ballot == nullptr || own_.dropped.contains(rank)) continue;
    if (ballot->rules_out(rank_)) return withdraw(ShrinkOutcome::Kind::kDropped);
    own_.dropped.insert(ballot->dropped.begin(), ballot->dropped.end());
    // The shortest timeout counts for all.
    for (const int late : ballot->late) {
      if (ballot_of(late) == nullptr) own_.late.insert(late);
    }
  }
  bool heard_from_all = true;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank == rank_ || own_.dropped.contains(rank)) continue;
    const Presence presence = standings_[rank].presence;
    if (presence == Presence::kCutOff) {
      (shares_host(rank) ? own_.dropped : own_.unreachable).insert(rank);
    } else if (presence != Presence::kPresent || is_at(rank, Stage::kWithdrawn)) {
      own_.dropped.insert(rank);
    } else if (ballot_of(rank) == nullptr && !shares_host(rank) && !own_.late.contains(rank)) {
      if (deadline_passed_) own_.late.insert(rank);
      heard_from_all &= deadline_passed_;
    }
  }
  survey_host();
  if (own_.dropped.contains(rank_)) return withdraw(ShrinkOutcome::Kind::kDropped);
  if (!heard_from_all || !on_host_) return;

  own_.stage = Stage::kSurveyed;
  bool all_surveyed = cast_ && cast_->stage == Stage::kSurveyed;
  const bool overdue = cast_ == own_ && is_overdue(patience_);
  for (const int rank : partners()) {
    if (ballot_of(rank) != nullptr && !is_at(rank, Stage::kCalled)) continue;
    all_surveyed = false;
    if (overdue) own_.dropped.insert(rank);
  }
  if (all_surveyed) choose_side();
}

// Shared memory alone settles whether a rank of this host is late.
void ShrinkConsensus::survey_host() {
  for (int rank = 0; rank < size(); ++rank) {
    if (!shares_host(rank)) continue;
    if (own_.rules_out(rank)) environment_.exclude_on_host(rank);
    own_.late.erase(rank);
  }
  if (!on_host_) on_host_ = environment_.survivors_on_host();
  for (int rank = 0; rank < size(); ++rank) {
    if (!is_out_on_host(rank)) continue;
    own_.dropped.insert(rank);
    own_.abstaining.insert(rank);
  }
}

void ShrinkConsensus::choose_side() {
  // Hosts are numbered by their lowest remaining ranks.
  std::map<int, int> numbers;
  std::vector<int> counts;
  for (int rank = 0; rank < size(); ++rank) {
    if (own_.dropped.contains(rank)) continue;
    const int number = numbers.try_emplace(hosts_[rank], numbers.size()).first->second;
    counts.resize(numbers.size());
    ++counts[number];
  }
  const auto number_of = [&](int rank) { return numbers.at(hosts_[rank]); };
  std::set<std::pair<int, int>> cuts;
  const auto add_cuts = [&](int rank, const Ballot& ballot) {
    for (const std::set<int>* unheard : {&ballot.unreachable, &ballot.late}) {
      for (const int other : *unheard) {
        if (own_.dropped.contains(other) || hosts_[other] == hosts_[rank]) continue;
        cuts.insert(std::minmax({number_of(rank), number_of(other)}));
      }
    }
  };
  add_cuts(rank_, own_);
  for (const int rank : partners()) add_cuts(rank, *ballot_of(rank));

  const std::vector<bool> kept = largest_side(counts, cuts, number_of(rank_));
  for (int rank = 0; rank < size(); ++rank) {
    if (own_.dropped.contains(rank) || !kept[number_of(rank)]) own_.outside.insert(rank);
  }
  own_.stage = Stage::kProposed;
}

void ShrinkConsensus::negotiate() {
  // Acceptances are read first, so that neither a proposal nor a rank's exit can hide one.
  for (const auto& [rank, ballot] : ballots_) {
    if (ballot.stage != Stage::kAccepted) continue;
    if (ballot.outside.contains(rank_)) return withdraw(ShrinkOutcome::Kind::kDropped);
    if (!own_.outside.contains(rank)) return accept(ballot.outside);
  }
  for (const int rank : partners()) {
    if (own_.outside.contains(rank) || !is_at(rank, Stage::kProposed)) continue;
    const std::set<int>& outside = ballot_of(rank)->outside;
    if (outside.contains(rank_)) return withdraw(ShrinkOutcome::Kind::kDropped);
    own_.outside.insert(outside.begin(), outside.end());
  }
  const std::set<int> proposal = own_.outside;
  bool unanimous = cast_->stage == Stage::kProposed && cast_->outside == proposal;
  const bool overdue = unanimous && is_overdue(2 * patience_);
  for (const int rank : partners()) {
    const Presence presence = standings_[rank].presence;
    const bool agrees = is_at(rank, Stage::kProposed) && ballot_of(rank)->outside == proposal;
    if (agrees && presence == Presence::kPresent) continue;
    unanimous = false;
    if (presence != Presence::kPresent || overdue || is_at(rank, Stage::kWithdrawn)) {
      own_.outside.insert(rank);
    }
  }
  // After a pause, the proposals that this rank has read may have been replaced.
  if (!unanimous || just_resumed_) return;
  if (is_majority(partners())) return accept(proposal);

  // News of a death may be on its way, and a rank that can be reached may yet withdraw.
  if (!outnumbered_since_) outnumbered_since_ = now_;
  const bool awaits_withdrawal = std::ranges::any_of(own_.outside, [&](int rank) {
    return standings_[rank].presence == Presence::kPresent && !own_.abstaining.contains(rank);
  });
  if (now_ - *outnumbered_since_ > (awaits_withdrawal ? patience_ : kPause)) {
    withdraw(ShrinkOutcome::Kind::kNoMajority);
  }
}

void ShrinkConsensus::accept(const std::set<int>& outside) {
  const std::set<int> abstaining = abstainers(partners());
  std::vector<int> left_behind;
  for (const int rank : outside) {
    if (!abstaining.contains(rank)) left_behind.push_back(rank);
  }
  if (!left_behind.empty()) {
    environment_.announce_parting(left_behind);
    if (!environment_.partings_are_known()) return;
  }
  own_.stage = Stage::kAccepted;
  own_.outside = outside;
}

void ShrinkConsensus::count_acceptances() {
  std::vector<int> acceptors;
  bool awaits_more = false;
  for (const int rank : partners()) {
    const Ballot* ballot = ballot_of(rank);
    const Stage stage = ballot == nullptr ? Stage::kCalled : ballot->stage;
    if (stage == Stage::kAccepted && ballot->outside == own_.outside) {
      acceptors.push_back(rank);
    } else if (abstains(rank)) {
      own_.abstaining.insert(rank);
    } else if (stage != Stage::kAccepted && standings_[rank].presence == Presence::kPresent) {
      awaits_more = true;
    }
  }
  if (is_majority(acceptors)) {
    outcome_.emplace();
    for (int rank = 0; rank < size(); ++rank) {
      if (!own_.outside.contains(rank)) outcome_->survivors.push_back(rank);
    }
  } else if (cast_ == own_ &&
             (awaits_more ? is_overdue(2 * patience_) : now_ - changed_at_ > kPause)) {
    fail(ShrinkOutcome::Kind::kNoMajority);
  }
}

// What this rank and `others` know between them.
std::set<int> ShrinkConsensus::abstainers(const std::vector<int>& others) const {
  std::set<int> ranks = own_.abstaining;
  for (const int rank : others) {
    const Ballot* ballot = ballot_of(rank);
    if (ballot != nullptr) ranks.insert(ballot->abstaining.begin(), ballot->abstaining.end());
  }
  return ranks;
}

// `others` are ascending, and vote with this rank.
bool ShrinkConsensus::is_majority(const std::vector<int>& others) const {
  const std::set<int> abstaining = abstainers(others);
  int lead = 0;
  std::optional<bool> holds_lowest;
  for (int rank = 0; rank < size(); ++rank) {
    const bool with_us = rank == rank_ || std::ranges::binary_search(others, rank);
    if (!with_us && abstaining.contains(rank)) continue;
    lead += with_us ? 1 : -1;
    if (!holds_lowest) holds_lowest = with_us;
  }
  return lead > 0 || (lead == 0 && holds_lowest == true);
}

void ShrinkConsensus::withdraw(ShrinkOutcome::Kind why) {
  fail(why);
  own_ = {.stage = Stage::kWithdrawn};
}

void ShrinkConsensus::fail(ShrinkOutcome::Kind why) {
  outcome_ = {.kind = why};
  const std::set<int> abstaining = abstainers(partners());
  for (int rank = 0; rank < size(); ++rank) {
    const bool outnumbers = why == ShrinkOutcome::Kind::kNoMajority &&
                            own_.outside.contains(rank) && !abstaining.contains(rank);
    if (outnumbers || standings_[rank].presence == Presence::kCutOff) {
      outcome_->unreachable.push_back(rank);
    }
  }
}

// Ranks that are left out are told too, for when they call. A ballot changes often during the
// survey, and nobody waits for those changes.
void ShrinkConsensus::cast() {
  if (cast_ && (own_.stage == Stage::kCalled || own_ == *cast_)) return;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank != rank_) environment_.cast(rank, own_);
  }
  cast_ = own_;
  changed_at_ = now_;
}

}  // namespace funcol::detail::net
