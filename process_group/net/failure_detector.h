// Which ranks have died, and which only cannot be reached. Ranks are ranks of the world.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "net/bytes.h"
#include "net/outbox.h"
#include "net/pause_watch.h"
#include "net/topology.h"
#include "transport/rank_state.h"

namespace funcol::detail::net {

// A death is true for everyone, so news of it spreads to all ranks. A cut concerns only the two
// ranks at its ends, and the others go on with both.
//
// A shrink leaves the dead out of its count, so a rank that went on with another side of a cut, and
// then exited, must not pass for dead. Two rules see to that:
// - Before a rank goes on without ranks that may be alive, it announces this parting on its links,
//   and waits until each peer has confirmed it or has been silent for most of the heartbeat limit.
// - A link's end shows a death only to a rank that cannot have missed a parting: one that has been
//   running, and is not in, or only just out of, such a silence with that peer.
//
// It reads no clock and takes no lock.
class FailureDetector {
 public:
  FailureDetector(int rank, int size, absl::Duration heartbeat_limit, Outbox& outbox);

  // Must be called at least every fifth of the heartbeat limit, or this rank counts as paused.
  void note_running(absl::Duration now) { pauses_.note_running(now); }
  // For every message, of any part of the control plane.
  void note_heard(int rank, absl::Duration now);
  void on_message(int rank, Reader& reader);
  void on_goodbye(int rank);
  // A working link was closed with no goodbye.
  void on_closed(int rank, absl::Duration now);
  // The rank no longer accepts connections, and may have left in good order.
  void on_refused(int rank, absl::Duration now);
  // The rank's host is silent, or the rank lives and has hung up.
  void on_unreachable(int rank);

  Presence presence(int rank) const;
  // Whether the rank is known to have died, and not only to be no longer there.
  bool seen_to_die(int rank) const { return peer(rank).announced == Presence::kDied; }
  bool said_goodbye(int rank) const { return peer(rank).announced == Presence::kLeft; }
  // Whether the rank has died or left, and is known never to have gone on without this rank.
  bool gone_without_parting(int rank) const;
  bool has_parted(int rank) const { return peer(rank).parted; }

  bool knows_of_cut() const { return knows_of_cut_; }
  // Some rank has reported `lost` as unreachable. If that is because of a cut between its host and
  // this rank's, returns ranks on the far side of the cut, ascending.
  std::vector<int> far_side(const std::vector<int>& lost, const Topology& world,
                            absl::Duration now) const;

  // Says that this rank means to go on without `ranks`.
  void announce_parting(const std::vector<int>& ranks);
  // Whether no rank can still take this rank's exit for a death that came before its partings.
  bool partings_are_known(absl::Duration now);

 private:
  enum class Kind : uint8_t { kDeath, kCut, kParting, kPartingSeen, kOutcasts };

  struct Peer {
    // What the peer's link, or another rank, has told of its presence.
    Presence announced = Presence::kPresent;
    // The peer was found gone, with no news of how.
    bool vanished = false;
    // The peer's end was seen by a rank that would have known of a parting from this rank.
    bool end_witnessed = false;
    // The peer has announced a parting from this rank.
    bool parted = false;
    bool death_forwarded = false;
    // The first rank that is known to have found the peer unreachable.
    std::optional<int> lost_by;
    std::optional<absl::Duration> heard;
    // Until then, the peer's messages may be old ones that a mended path has let through.
    absl::Duration caught_up_at = -absl::InfiniteDuration();
    // The latest of this rank's partings that the peer has confirmed.
    uint64_t parting_seen = 0;
    uint64_t parting_sent = 0;
  };

  static Writer compose(Kind kind) { return Writer().put(kind); }

  const Peer& peer(int rank) const;
  bool is_valid(int rank) const { return rank >= 0 && rank < size_; }
  // Both are false for a rank that has no link to this rank.
  bool has_fallen_silent(int rank, absl::Duration now) const;
  bool is_heard(int rank, absl::Duration now) const;
  // Whether the rank's silence may be a cut, in which it has given this rank up.
  bool may_be_cut_off(int rank, absl::Duration now) const;
  bool is_witness(int rank, absl::Duration now);
  void hear_of_death(int rank, bool witnessed);
  void hear_of_cut(int finder, int lost);
  void give_up(int rank);
  void tell_of_parting(int rank);
  void add_outcasts(const std::vector<int>& ranks);
  std::vector<int> outcasts() const { return {outcasts_.begin(), outcasts_.end()}; }

  int rank_;
  int size_;
  absl::Duration limit_;
  Outbox& outbox_;
  PauseWatch pauses_;
  std::map<int, Peer> peers_;
  // The ranks that any rank has parted from, and those that this rank has.
  std::set<int> outcasts_;
  std::set<int> parted_from_;
  uint64_t partings_ = 0;
  bool knows_of_cut_ = false;
};

}  // namespace funcol::detail::net
