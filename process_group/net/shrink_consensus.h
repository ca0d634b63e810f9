#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "net/ballot.h"
#include "net/pause_watch.h"
#include "transport/control_plane.h"

namespace funcol::detail::net {

// How the members of a group that spans hosts agree on its survivors. Ranks are ranks of the group.
//
// 1. Survey. Each host settles in shared memory which of its ranks have called, and each rank tells
//    all others whom it cannot reach.
// 2. Propose. From the surveys, each rank chooses the largest side of whole hosts that can all
//    reach each other. From then on it listens only to that side, which can only get smaller.
// 3. Accept. A rank accepts a side once all of it proposes the same, or one of it has accepted.
// 4. Decide. A rank goes on when those that have accepted its side are a majority of the ranks that
//    do not abstain, or half of them with the lowest.
//
// A rank accepts once, and a rank that abstains accepts no other side, so two sides cannot both
// reach the last step. The timers affect only who goes on. It reads no clock and takes no lock.
class ShrinkConsensus {
 public:
  struct Standing {
    Presence presence = Presence::kPresent;
    // The rank has died or left the world, and had not gone on without this rank.
    bool exited = false;
    // The rank has left this group, and has announced no parting from this rank. It may live on.
    bool left_group = false;
    // Why this rank cannot link to the rank, which may well be there.
    absl::Status link_error = {};
  };

  class Environment {
   public:
    virtual ~Environment() = default;
    // As BallotBox::note_called.
    virtual bool note_called() = 0;
    // Also looks for the rank, so that its loss is found.
    virtual Standing standing(int rank) = 0;
    // As BallotBox::read_if_changed.
    virtual std::optional<std::map<int, Ballot>> changed_ballots() = 0;
    virtual void cast(int rank, const Ballot& ballot) = 0;

    // As GroupControl::exclude and GroupControl::survivors, among this host's members.
    virtual void exclude_on_host(int rank) = 0;
    virtual std::optional<std::vector<int>> survivors_on_host() = 0;

    // As in FailureDetector.
    virtual void announce_parting(const std::vector<int>& ranks) = 0;
    virtual bool partings_are_known() = 0;
  };

  // `hosts` has the host of each rank.
  ShrinkConsensus(int rank, std::vector<int> hosts, absl::Duration heartbeat_limit,
                  Environment& environment);

  // Before the first `poll`.
  void exclude(int rank) { excluded_.insert(rank); }
  // Is polled until it returns the outcome. `deadline_passed` ends the wait for late ranks.
  std::optional<ShrinkOutcome> poll(absl::Duration now, bool deadline_passed);

 private:
  static constexpr absl::Duration kPause = absl::Seconds(1);

  int size() const { return static_cast<int>(hosts_.size()); }
  bool shares_host(int rank) const { return hosts_[rank] == hosts_[rank_]; }
  const Ballot* ballot_of(int rank) const;
  bool is_at(int rank, Ballot::Stage stage) const;
  // Whether the rank can be on no other side.
  bool abstains(int rank) const;
  // Whether shared memory has settled that a rank of this host does not go on.
  bool is_out_on_host(int rank) const;
  // The other ranks that this rank would still go on with.
  std::vector<int> partners() const;
  // Whether the deadline has passed, and no ballot has changed for `time`.
  bool is_overdue(absl::Duration time) const;

  void observe(absl::Duration now, bool deadline_passed);
  void begin();
  void withdraw_if_short_of_links();
  void survey();
  void survey_host();
  void choose_side();
  void negotiate();
  void accept(const std::set<int>& outside);
  void count_acceptances();

  std::set<int> abstainers(const std::vector<int>& others) const;
  bool is_majority(const std::vector<int>& others) const;
  void withdraw(ShrinkOutcome::Kind why);
  void fail(ShrinkOutcome::Kind why);
  void cast();

  int rank_;
  std::vector<int> hosts_;
  // How long a rank that has called may hold up the others: longer than it takes to find a cut, and
  // than any pause that the rank could fail to notice.
  absl::Duration patience_;
  Environment& environment_;
  std::set<int> excluded_;

  // What the latest poll found.
  absl::Duration now_;
  bool just_resumed_ = false;
  bool deadline_passed_ = false;
  std::vector<Standing> standings_;
  std::map<int, Ballot> ballots_;
  absl::Duration changed_at_;
  PauseWatch pauses_{kPause};

  Ballot own_;
  std::optional<Ballot> cast_;
  std::optional<std::vector<int>> on_host_;
  // Since when all of this rank's side has agreed, and been too small.
  std::optional<absl::Duration> outnumbered_since_;
  std::optional<ShrinkOutcome> outcome_;
};

}  // namespace funcol::detail::net
