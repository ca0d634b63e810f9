// What ranks on different hosts tell each other, apart from data. Ranks are ranks of the world.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/recent_keys.h"
#include "net/ballot.h"
#include "net/bytes.h"
#include "net/departure_log.h"
#include "net/failure_detector.h"
#include "net/links.h"
#include "net/outbox.h"
#include "net/peer_progress.h"
#include "net/shrink_consensus.h"
#include "net/topology.h"
#include "transport/backend.h"

namespace funcol::detail::net {

// Each rank links to the ranks 1, 2, 4 and so on away from it. Deaths, cuts and failed groups,
// which are rare, spread over all links to every rank. A rank that is kept waiting probes for
// everything else, so a healthy call costs nothing here. Any thread may call this class.
class NetControlPlane final : public ControlPlane, private Links::Listener {
 public:
  // One group's share of what is known.
  class GroupState {
   public:
    // Also the key of the channel of the group's collectives.
    uint64_t key() const { return key_; }
    bool failed() const { return failed_.load(); }

   private:
    friend class NetControlPlane;

    uint64_t key_ = 0;
    // seq_cst, since threads test the flag before they sleep. `mutex_` guards the other fields.
    std::atomic<bool> failed_{false};
    absl::Status cause_;
    // Null until this rank has joined.
    const Topology* members_ = nullptr;
    std::set<int> left_;
    // By channel.
    std::map<uint64_t, PeerProgress> own_;
    // By channel and rank.
    std::map<std::pair<uint64_t, int>, ProgressSample> samples_;
    BallotBox ballots_;
  };

  // `local` is this host's backend, which holds the states of this rank and its neighbours.
  NetControlPlane(Links::Setup setup, const Topology& world, Backend& local);
  // Says goodbye.
  ~NetControlPlane() override;
  absl::Status start(const Deadline& deadline);

  void post_error(const absl::Status& error, absl::Duration since) override;
  uint64_t failures() const override { return failures_.load(std::memory_order_relaxed); }
  RankState state_of(int rank) override;
  void probe(int rank, absl::Duration since) override;

  const Links& links() const { return links_; }

  // The state lasts until `leave`, and so must `members`.
  GroupState& join(uint64_t key, const Topology& members);
  void leave(GroupState& group);

  // Tells all ranks, unless the news has already passed through this rank.
  void announce_failure(uint64_t key, const absl::Status& cause);
  absl::Status announced_failure(const GroupState& group);

  void note_started(GroupState& group, uint64_t channel, uint64_t transfers);
  void note_stragglers(GroupState& group, uint64_t channel, Stragglers stragglers);
  // Returns the rank's latest answer about a channel, and probes it as ControlPlane::probe does.
  ProgressSample probe_channel(GroupState& group, uint64_t channel, int rank, absl::Duration since);

  Presence presence(const GroupState& group, int rank);
  // Whether the rank is known to have died, and not only to be no longer there.
  bool seen_to_die(int rank);
  // Why this rank cannot link to a peer that may well be there, or OK.
  absl::Status link_error(int rank);

  // For a shrink, as in BallotBox and FailureDetector.
  bool note_shrinking(GroupState& group);
  void cast(const GroupState& group, int rank, const Ballot& ballot, bool rules_it_out);
  std::optional<std::map<int, Ballot>> changed_ballots(GroupState& group);
  ShrinkConsensus::Standing standing(const GroupState& group, int rank);
  void announce_parting(const std::vector<int>& ranks);
  bool partings_are_known();

 private:
  enum class Kind : uint8_t {
    kHeartbeat,
    kGoodbye,
    kDetector,
    kDepartures,
    kFailure,
    kError,
    kProbe,
    kAnswer,
    kBallot,
  };

  // Sends the messages of one part of the control plane, marked with that part's kind.
  class PartOutbox final : public Outbox {
   public:
    PartOutbox(NetControlPlane& control, Kind kind) : control_(control), kind_(kind) {}
    void send(int rank, const std::string& message) override {
      control_.links_.send(rank, compose(kind_).bytes() + message);
    }
    void send_to_all(const std::string& message) override {
      control_.links_.send_to_all(compose(kind_).bytes() + message);
    }
    void drop(int rank) override { control_.links_.drop(rank); }

   private:
    NetControlPlane& control_;
    Kind kind_;
  };

  struct Peer {
    ProbeState probe{.answered = kLongAgo};
    std::optional<LastCall> last_call;
    // Null unless the peer is waiting, since a report is large and a shrink probes every member.
    std::unique_ptr<WaitReport> report;
    absl::Status error;
    absl::Duration error_since;
    absl::Status link_error;
    absl::Duration asked = kLongAgo;
    absl::Duration last_call_heard;
    // From the peer's goodbye: how many transfers it began in each group.
    std::map<uint64_t, uint64_t> farewell;
  };

  static Writer compose(Kind kind) { return Writer().put(kind); }

  void on_message(int rank, std::string_view message) override;
  void on_loss(int rank, Loss loss, const absl::Status& error) override;
  std::string heartbeat() override;

  void hear_goodbye(int rank, Reader& reader);
  void hear_ballot(int rank, Reader& reader);
  void answer(int rank, Reader& reader);
  void hear_answer(int rank, Reader& reader);
  // `lock` holds `mutex_`, and is let go before the probe is sent.
  void send_probe(std::unique_lock<std::mutex> lock, int rank, uint64_t key, uint64_t channel,
                  absl::Duration now);

  // These need `mutex_`.
  GroupState& state_for(uint64_t key);
  void tell_of_withdrawal(const GroupState& group, const std::vector<int>& ranks);
  absl::Status cut_within(const GroupState& group) const;
  void hear_error(Peer& peer, Reader& reader);
  absl::Status as_seen_here(const absl::Status& error) const;

  const Topology& world_;
  Backend& local_;

  // Keeps an answer with an older error from overtaking news of a newer error.
  std::mutex error_mutex_;
  // May be held while sending, since Links holds no lock when it calls back.
  std::mutex mutex_;
  std::map<int, Peer> peers_;
  std::map<uint64_t, GroupState> groups_;
  // Failures that this rank has already forwarded. Keys expire by age: with a limit by count, the
  // failures of a large burst would evict each other and be forwarded for ever.
  RecentKeys failed_groups_{absl::Minutes(1)};
  // The latest failed groups, for a late join. A rank that joins later still learns of the failure
  // when it probes a member.
  std::deque<std::pair<uint64_t, absl::Status>> failures_heard_;
  PartOutbox detector_outbox_{*this, Kind::kDetector};
  FailureDetector detector_;
  PartOutbox departures_outbox_{*this, Kind::kDepartures};
  DepartureLog departures_{departures_outbox_};
  bool leaving_ = false;
  // Relaxed: a hint to look at the ranks' states.
  std::atomic<uint64_t> failures_{0};

  Links links_;
};

}  // namespace funcol::detail::net
