// Ranks that shrink their world on a simulated network and clock, with the library's own
// FailureDetector, BallotBox and ShrinkConsensus.
#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "net/ballot.h"
#include "transport/control_plane.h"

namespace funcol::test {

class SimulatedJob {
 public:
  static constexpr absl::Duration kHeartbeatLimit = absl::Seconds(4);

  // What a rank does as soon as its shrink has returned. After kLeavesGroup it lives on.
  enum class Then : uint8_t { kStays, kLeaves, kDies, kLeavesGroup };

  struct Call {
    absl::Duration timeout = absl::Minutes(10);
    std::vector<int> exclude = {};
    Then then = Then::kStays;
  };

  // `hosts` has the host of each rank. The seed decides how long each message takes.
  explicit SimulatedJob(std::vector<int> hosts, unsigned seed = 0);
  ~SimulatedJob();

  int size() const { return static_cast<int>(hosts_.size()); }
  void cut(int host, int other) { cuts_.insert(std::minmax(host, other)); }
  void mend() { cuts_.clear(); }
  void kill(int rank);
  void leave(int rank);
  void pause(int rank);
  void resume(int rank);
  // A rank that is paused calls when it resumes.
  void shrink(int rank, const Call& call);

  void run_for(absl::Duration time);
  // Runs until every rank that has called, and is running, has its outcome. Returns false if that
  // takes longer than `limit`.
  bool settle(absl::Duration limit = absl::Minutes(1));

  const std::optional<detail::ShrinkOutcome>& outcome(int rank) const;
  // The latest that the rank has cast.
  const detail::net::Ballot& ballot(int rank) const;
  detail::Presence presence(int observer, int rank) const;
  // As FailureDetector::far_side.
  std::vector<int> far_side(int observer, int lost) const;

 private:
  struct Message;
  struct Link;
  class Rank;

  static constexpr absl::Duration kStep = absl::Milliseconds(100);

  bool has_path(int rank, int other) const {
    return !cuts_.contains(std::minmax(hosts_[rank], hosts_[other]));
  }
  void step();

  std::vector<int> hosts_;
  std::mt19937 random_;
  absl::Duration now_;
  std::set<std::pair<int, int>> cuts_;
  std::vector<std::unique_ptr<Rank>> ranks_;
  // In shared memory: whether each rank stays, once that is settled.
  std::map<int, bool> stays_on_host_;
};

}  // namespace funcol::test
