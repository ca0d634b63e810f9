// Who goes on after cuts, deaths and pauses, on a simulated network.
#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "net/ballot.h"
#include "net/largest_side.h"
#include "network/simulated_job.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

using detail::Presence;
using Kind = detail::ShrinkOutcome::Kind;
using Then = SimulatedJob::Then;
using Ranks = std::vector<int>;
using Cuts = std::set<std::pair<int, int>>;

constexpr absl::Duration kLimit = SimulatedJob::kHeartbeatLimit;

Ranks first_ranks(size_t count) {
  Ranks ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

void shrink(SimulatedJob& job, const Ranks& ranks, const SimulatedJob::Call& call = {}) {
  for (const int rank : ranks) job.shrink(rank, call);
  REQUIRE(job.settle());
}

detail::ShrinkOutcome outcome_of(const SimulatedJob& job, int rank) {
  return job.outcome(rank).value_or(detail::ShrinkOutcome{.kind = Kind::kSurvives});
}

// Exactly these ranks have survived, and each with all of them.
void require_survivors(const SimulatedJob& job, const Ranks& survivors) {
  for (int rank = 0; rank < job.size(); ++rank) {
    CAPTURE(rank);
    const bool survives = std::ranges::binary_search(survivors, rank);
    REQUIRE(outcome_of(job, rank).survivors == (survives ? survivors : Ranks()));
  }
}

void require_refused(const SimulatedJob& job, const Ranks& ranks, Kind kind, const Ranks& named) {
  for (const int rank : ranks) {
    CAPTURE(rank);
    REQUIRE(outcome_of(job, rank).kind == kind);
    REQUIRE(outcome_of(job, rank).unreachable == named);
  }
}

// Tries every set of hosts, from those with the lowest hosts on.
std::vector<bool> best_side(const Ranks& counts, const Cuts& cuts, int own = -1) {
  const int hosts = static_cast<int>(counts.size());
  std::vector<bool> best;
  int most = 0;
  for (int bits = (1 << hosts) - 1; bits > 0; --bits) {
    std::vector<bool> side(hosts);
    int ranks = 0;
    for (int host = 0; host < hosts; ++host) {
      side[host] = (bits >> (hosts - 1 - host) & 1) != 0;
      if (side[host]) ranks += counts[host];
    }
    const auto is_inside = [&](const auto& cut) { return side[cut.first] && side[cut.second]; };
    if (ranks <= most || std::ranges::any_of(cuts, is_inside) || (own >= 0 && !side[own])) continue;
    most = ranks;
    best = side;
  }
  return best;
}

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  absl::Duration within(absl::Duration limit) { return limit * below(100) / 100; }
  Ranks counts(int most_hosts, int most_ranks) {
    Ranks counts(2 + below(most_hosts - 1));
    for (int& count : counts) count = 1 + below(most_ranks);
    return counts;
  }
  Cuts cuts(const Ranks& counts) {
    const int rarity = 2 + below(4);
    Cuts cuts;
    for (int host = 0; host < std::ssize(counts); ++host) {
      for (int lower = 0; lower < host; ++lower) {
        if (below(rarity) == 0) cuts.emplace(lower, host);
      }
    }
    return cuts;
  }

 private:
  std::mt19937 random_;
};

Ranks hosts_of(const Ranks& counts) {
  Ranks hosts;
  for (int host = 0; host < std::ssize(counts); ++host)
    hosts.insert(hosts.end(), counts[host], host);
  return hosts;
}

TEST_CASE("The largest side is the one that trying all sides finds") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Ranks counts = dice.counts(8, 3);
    const Cuts cuts = dice.cuts(counts);
    const int own = dice.below(counts.size());
    REQUIRE(detail::net::largest_side(counts, cuts, own) == best_side(counts, cuts, own));
  }
}

TEST_CASE("The search for a side ends, however many cuts there are") {
  Cuts cuts;
  for (int host = 0; host < 200; host += 2) cuts.emplace(host, host + 1);
  CHECK(std::ranges::count(detail::net::largest_side(Ranks(200, 1), cuts, 7), true) == 100);
}

TEST_CASE("The larger side of a cut goes on, or of equal sides the one with the lowest rank") {
  SimulatedJob even({0, 0, 1, 1});
  even.cut(0, 1);
  shrink(even, first_ranks(4));
  require_survivors(even, {0, 1});
  require_refused(even, {2, 3}, Kind::kNoMajority, {0, 1});

  SimulatedJob uneven({0, 1, 1});
  uneven.cut(0, 1);
  shrink(uneven, first_ranks(3));
  require_survivors(uneven, {1, 2});
  require_refused(uneven, {0}, Kind::kNoMajority, {1, 2});
}

TEST_CASE("One cut path among three hosts costs one host, and no other link") {
  // Each end may exclude the other, as its error suggests.
  const bool excludes = GENERATE(false, true);
  SimulatedJob job({0, 0, 1, 1, 2, 2});
  job.cut(0, 1);
  job.run_for(kLimit * 1.5);
  for (int rank = 0; rank < 4; ++rank) {
    CHECK(job.presence(4, rank) == Presence::kPresent);
    CHECK(job.presence(rank, 4) == Presence::kPresent);
  }
  if (excludes) {
    job.shrink(1, {.exclude = {2, 3}});
    job.shrink(2, {.exclude = {0, 1}});
  }
  shrink(job, excludes ? Ranks{0, 3, 4, 5} : first_ranks(6));
  require_survivors(job, {0, 1, 4, 5});
  require_refused(job, {2, 3}, Kind::kDropped, {0, 1});
}

TEST_CASE("A rank that hears that its own host is lost can name the far side of the cut") {
  const Ranks hosts = {0, 0, 1, 1, 2, 2};
  for (unsigned seed = 0; seed < 20; ++seed) {
    SimulatedJob job(hosts, seed);
    // Rank 2 then measures a shorter silence, and is told of the cut before it finds it.
    job.pause(2);
    job.cut(1, 2);
    job.run_for(absl::Milliseconds(seed % 10 * 100));
    job.resume(2);
    job.run_for(kLimit * 1.5);
    for (const auto& [observer, lost] : Cuts{{2, 2}, {3, 2}, {3, 3}, {4, 4}, {4, 5}, {5, 5}}) {
      CAPTURE(seed, observer, lost);
      const Ranks named = job.far_side(observer, lost);
      REQUIRE_FALSE(named.empty());
      for (const int rank : named) REQUIRE(hosts[rank] == 3 - hosts[observer]);
    }
    REQUIRE(job.far_side(0, 2).empty());
    REQUIRE(job.far_side(2, 4).empty());
  }
}

TEST_CASE("The dead and the departed do not count, even those that the survivor has no link to") {
  const bool killed = GENERATE(false, true);
  SimulatedJob job(first_ranks(8));
  for (int rank = 0; rank < 7; ++rank) killed ? job.kill(rank) : job.leave(rank);
  shrink(job, {7});
  require_survivors(job, {7});
}

TEST_CASE("Deaths from before a cut do not count on either side of it") {
  SimulatedJob job({0, 0, 0, 1, 1});
  job.kill(0);
  job.kill(1);
  job.run_for(absl::Seconds(1));
  job.cut(0, 1);
  shrink(job, {2, 3, 4});
  require_survivors(job, {3, 4});
}

TEST_CASE("A rank that was paused for long, and then killed, is known to have died") {
  SimulatedJob job({0, 1});
  job.pause(0);
  job.run_for(3 * kLimit);
  job.kill(0);
  shrink(job, {1});
  require_survivors(job, {1});
}

TEST_CASE(
    "A stuck rank that can be reached does not count, and a paused one on another host does") {
  const SimulatedJob::Call call =
      GENERATE(SimulatedJob::Call{.exclude = {0}}, SimulatedJob::Call{.timeout = absl::Seconds(1)});
  SimulatedJob stuck({0, 1});
  shrink(stuck, {1}, call);
  shrink(stuck, {0});
  require_survivors(stuck, {1});
  require_refused(stuck, {0}, Kind::kDropped, {});

  SimulatedJob paused({0, 1});
  paused.pause(0);
  shrink(paused, {1}, call);
  require_refused(paused, {1}, Kind::kNoMajority, {0});

  SimulatedJob paused_beside({0, 0, 0, 0, 1});
  for (const int rank : {0, 1, 2}) paused_beside.pause(rank);
  shrink(paused_beside, {3, 4}, {.timeout = absl::Seconds(1), .exclude = call.exclude});
  require_survivors(paused_beside, {3, 4});
}

TEST_CASE("A rank that is ruled out before it joins a group withdraws when it does") {
  detail::net::BallotBox box;
  CHECK(box.add(3, {}, true).empty());
  CHECK(box.note_joined() == Ranks{3});
  CHECK(box.add(5, {}, false) == Ranks{5});
  CHECK_FALSE(box.note_called());
}

TEST_CASE("A rank that resumes after the others have shrunk and exited does not go on") {
  const Then then = GENERATE(Then::kLeaves, Then::kDies);
  // With the cut, nothing that the others said is waiting for it.
  const bool cut = GENERATE(false, true);
  SimulatedJob job({0, 1, 1, 1, 1, 1, 1, 1});
  job.pause(0);
  if (cut) job.cut(0, 1);
  shrink(job, {1, 2, 3, 4, 5, 6, 7}, {.exclude = {0}, .then = then});
  job.mend();
  job.run_for(absl::Seconds(1));
  job.resume(0);
  shrink(job, {0});
  require_survivors(job, {1, 2, 3, 4, 5, 6, 7});
}

// Of two ranks, rank 0 is paused while a proposal to keep both is on its way to it. It resumes when
// rank 1 has given up on it, and the news of that takes `delay`.
void resume_with_old_proposal(SimulatedJob& job, absl::Duration delay) {
  const auto run_until = [&](const auto& done) {
    for (int step = 0; step < 1000 && !done(); ++step) job.run_for(absl::Milliseconds(1));
    REQUIRE(done());
  };
  job.shrink(0, {.then = Then::kLeavesGroup});
  job.shrink(1, {.timeout = absl::Seconds(1)});
  run_until([&] { return job.ballot(0).stage == detail::net::Ballot::Stage::kSurveyed; });
  job.pause(0);
  run_until([&] { return job.ballot(1).outside.contains(0); });
  job.cut(0, 1);
  job.resume(0);
  job.run_for(delay);
  job.mend();
  REQUIRE(job.settle());
}

TEST_CASE("A rank that has just resumed waits for newer proposals") {
  SimulatedJob job({0, 1});
  resume_with_old_proposal(job, absl::Milliseconds(400));
  require_survivors(job, {1});
}

TEST_CASE("A rank that has left the group for a side that it accepted still counts") {
  SimulatedJob job({0, 1});
  resume_with_old_proposal(job, absl::Seconds(2));
  REQUIRE(outcome_of(job, 0).survivors == Ranks{0, 1});
  require_refused(job, {1}, Kind::kNoMajority, {0});
}

TEST_CASE("A ballot box gives out its ballots only when they have changed") {
  detail::net::BallotBox box;
  box.add(3, {}, false);
  CHECK(box.read_if_changed().has_value());
  CHECK_FALSE(box.read_if_changed().has_value());
  CHECK(box.has_called(3));
  box.add(3, {.stage = detail::net::Ballot::Stage::kWithdrawn}, false);
  CHECK(box.read_if_changed().has_value());
  CHECK_FALSE(box.has_called(3));
}

TEST_CASE("A side that went on and exited does not pass for dead when the path is mended") {
  // With a short timeout or an exclusion, the majority need not wait to find the cut.
  SimulatedJob::Call call = GENERATE(SimulatedJob::Call{}, SimulatedJob::Call{.exclude = {0}},
                                     SimulatedJob::Call{.timeout = absl::Milliseconds(300)});
  call.then = GENERATE(Then::kLeaves, Then::kDies);
  SimulatedJob job({0, 1, 1});
  job.cut(0, 1);
  shrink(job, {1, 2}, call);
  job.mend();
  shrink(job, {0});
  require_survivors(job, {1, 2});
  require_refused(job, {0}, Kind::kNoMajority, {1, 2});
}

TEST_CASE("A hang-up after a cut that was mended at the last moment is no death") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    SimulatedJob job({0, 1, 2}, seed);
    job.pause(1);
    job.run_for(absl::Milliseconds(seed % 8 * 100));
    job.cut(0, 1);
    job.resume(1);
    while (job.presence(0, 1) == Presence::kPresent) job.run_for(absl::Milliseconds(1));
    job.mend();
    job.run_for(kLimit);
    REQUIRE(job.presence(1, 0) == Presence::kCutOff);
    REQUIRE(job.presence(2, 0) == Presence::kPresent);
  }
}

TEST_CASE("A cut at any step of a shrink leaves exactly one group") {
  const bool whole_host = GENERATE(false, true);
  for (unsigned seed = 0; seed < 80; ++seed) {
    CAPTURE(whole_host, seed);
    SimulatedJob job({0, 0, 1, 1, 2, 2}, seed);
    for (const int rank : first_ranks(6)) job.shrink(rank, {});
    job.run_for(absl::Milliseconds(seed % 8 * 100));
    job.cut(0, 1);
    if (whole_host) job.cut(1, 2);
    REQUIRE(job.settle());
    std::set<Ranks> groups;
    for (const int rank : first_ranks(6)) groups.insert(outcome_of(job, rank).survivors);
    groups.erase(Ranks());
    CAPTURE(groups);
    REQUIRE(groups.size() == 1);
  }
}

void check_lasting_cuts(unsigned seed) {
  CAPTURE(seed);
  Dice dice(seed);
  const Ranks counts = dice.counts(5, 2);
  const Ranks hosts = hosts_of(counts);
  const Cuts cuts = dice.cuts(counts);
  SimulatedJob job(hosts, seed);
  for (const auto& [host, other] : cuts) job.cut(host, other);
  for (int rank = 0; rank < job.size(); ++rank) {
    job.run_for(dice.within(kLimit / 4));
    job.shrink(rank, {.then = static_cast<Then>(dice.below(2))});
  }
  REQUIRE(job.settle());

  const std::vector<bool> side = best_side(counts, cuts);
  Ranks best;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (side[hosts[rank]]) best.push_back(rank);
    for (const int named : outcome_of(job, rank).unreachable) {
      CAPTURE(rank, named);
      const bool lost_to_majority = outcome_of(job, rank).kind == Kind::kNoMajority;
      REQUIRE((lost_to_majority || cuts.contains(std::minmax(hosts[rank], hosts[named]))));
    }
  }
  const int lead = 2 * static_cast<int>(best.size()) - job.size();
  if (lead > 0 || (lead == 0 && best[0] == 0)) require_survivors(job, best);
}

TEST_CASE("Whatever paths are cut, the largest side goes on if it has a majority") {
  for (unsigned seed = 0; seed < 100; ++seed) check_lasting_cuts(seed);
}

// Returns whether any side went on.
bool check_any_faults(unsigned seed) {
  CAPTURE(seed);
  Dice dice(seed);
  const Ranks counts = dice.counts(4, 2);
  SimulatedJob job(hosts_of(counts), seed);
  Ranks callers = first_ranks(job.size());
  const bool all_live = seed % 4 == 0;
  const auto call = [&] {
    if (callers.empty()) return;
    const auto caller = callers.begin() + dice.below(callers.size());
    SimulatedJob::Call options{
        .timeout = dice.within(3 * kLimit),
        .then = all_live ? Then::kLeavesGroup : static_cast<Then>(dice.below(4))};
    if (dice.below(6) == 0) options.exclude = {dice.below(job.size())};
    job.shrink(*caller, options);
    callers.erase(caller);
  };
  for (int event = 0; event < 16; ++event) {
    const int rank = dice.below(job.size());
    const int host = dice.below(counts.size());
    const int what = dice.below(16);
    if (what == 0 && !all_live) job.kill(rank);
    if (what == 1) job.pause(rank);
    if (what == 2) job.resume(rank);
    if (what == 3) job.mend();
    // One path of a host, or all of them.
    for (int other = 0; other < std::ssize(counts); ++other) {
      if (other != host && (what == 4 || (what == 5 && dice.below(2) == 0))) job.cut(host, other);
    }
    if (what > 8) call();
    job.run_for(dice.within(dice.below(4) == 0 ? 2 * kLimit : kLimit / 8));
  }
  REQUIRE(job.settle());
  job.mend();
  for (int rank = 0; rank < job.size(); ++rank) job.resume(rank);
  while (!callers.empty()) call();
  REQUIRE(job.settle());

  // Only an exit lets a side keep a member that went on in another. It can never finish a call.
  std::set<Ranks> sides;
  for (int rank = 0; rank < job.size(); ++rank) {
    const Ranks side = outcome_of(job, rank).survivors;
    const auto is_loyal = [&](int member) {
      const Ranks own = outcome_of(job, member).survivors;
      return own.empty() || own == side;
    };
    if (!side.empty() && (all_live || std::ranges::all_of(side, is_loyal))) sides.insert(side);
  }
  CAPTURE(sides);
  REQUIRE(sides.size() <= 1);
  return !sides.empty();
}

TEST_CASE("No mix of cuts, deaths, pauses and exits lets two sides go on, or a shrink hang") {
  int went_on = 0;
  for (unsigned seed = 0; seed < 300; ++seed) went_on += check_any_faults(seed) ? 1 : 0;
  CHECK(went_on > 150);
}

TEST_CASE("Many more seeds of cuts and other faults", "[.long]") {
  for (unsigned seed = 300; seed < 20'000; ++seed) {
    check_any_faults(seed);
    if (seed % 4 == 0) check_lasting_cuts(seed);
  }
}

}  // namespace
}  // namespace funcol::test
