// What ranks on different hosts tell each other, apart from data. Ranks are ranks of the world.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/recent_keys.h"
#include "gloo/bytes.h"
#include "gloo/links.h"
#include "gloo/peer_progress.h"
#include "transport/backend.h"

namespace funcol::detail::net {

// A member's word in a group that shrinks.
struct Ballot {
  enum class Stage : uint8_t { kCalled, kProposed, kDecided };

  friend bool operator==(const Ballot&, const Ballot&) = default;

  Stage stage = Stage::kCalled;
  // A bit for each rank of the group.
  std::string dropped;
};

// Each rank links to those 1, 2, 4 and so on away from it. Deaths and failed groups, which are
// rare, spread over all links to every rank. Everything else is asked for by a rank that is kept
// waiting, so a healthy call costs nothing here. Any thread may call it.
class NetControlPlane final : private Links::Listener {
 public:
  // One group's share of what is known.
  class GroupState {
   public:
    // Also that of the channel of its collectives.
    uint64_t key() const { return key_; }
    bool failed() const { return failed_.load(); }

   private:
    friend class NetControlPlane;

    uint64_t key_ = 0;
    // seq_cst, since threads test it before they sleep. The rest is under the control's mutex.
    std::atomic<bool> failed_{false};
    absl::Status cause_;
    std::set<int> left_;
    // By channel.
    std::map<uint64_t, PeerProgress> own_;
    // These two are by channel and rank. The offers are wires' addresses.
    std::map<std::pair<uint64_t, int>, ProgressSample> sightings_;
    std::map<std::pair<uint64_t, int>, std::string> offers_;
    std::map<int, Ballot> ballots_;
  };

  // `local` is this host's backend, which holds this rank's own reports.
  NetControlPlane(Links::Setup setup, Backend& local);
  // Says goodbye.
  ~NetControlPlane() override;
  absl::Status start(const Deadline& deadline);

  Workers& workers() { return workers_; }
  const Links& links() const { return links_; }

  // It lasts until `leave`.
  GroupState& join(uint64_t key);
  void leave(GroupState& group);

  void announce_failure(GroupState& group, const absl::Status& cause);
  absl::Status announced_failure(const GroupState& group);
  uint64_t failures() const { return failures_.load(std::memory_order_relaxed); }

  void note_started(GroupState& group, uint64_t channel, uint64_t transfers);
  void note_absent(GroupState& group, uint64_t channel, Absence absence);
  // Gives what is known, and asks again unless a question is open or there has been one `since`.
  ProgressSample ask(GroupState& group, uint64_t channel, int rank, absl::Duration since);
  // The same for the rank's reports, which come with every answer.
  ProbeState ask_after(int rank, absl::Duration since);

  Presence presence(const GroupState& group, int rank);
  // Whether the rank is known to have died, and not only to be no longer there.
  bool seen_to_die(int rank);
  // Why this rank cannot link to that one although it may be there, or OK.
  absl::Status own_trouble(int rank);

  void tell_plight(const ErrorReport& report);
  std::string last_call(int rank);
  WaitReport waits_of(int rank);
  ErrorReport plight_of(int rank);

  // Swaps wires' addresses with a rank that does the same for this channel. Empty once `stop` is
  // set and `wake` called.
  std::string swap_addresses(GroupState& group, uint64_t channel, int rank, const std::string& own,
                             const std::atomic<bool>& stop);
  void wake();

  void cast(const GroupState& group, int rank, const Ballot& ballot);
  std::map<int, Ballot> ballots(const GroupState& group);

 private:
  enum class Kind : uint8_t {
    kHeartbeat,
    kGoodbye,
    kLost,
    kFailure,
    kPlight,
    kQuestion,
    kAnswer,
    kOffer,
    kBallot,
  };

  struct Peer {
    Presence presence = Presence::kPresent;
    // It was found gone, with no word of how.
    bool vanished = false;
    absl::Status own_trouble;
    absl::Duration asked = kLongAgo;
    ProbeState contact{.answered = kLongAgo};
    std::string last_call = "not reported";
    absl::Duration last_call_heard;
    // Null until there is one, since they are large.
    std::unique_ptr<WaitReport> waits;
    std::unique_ptr<ErrorReport> plight;
    // From its goodbye: how many transfers it began in each group.
    std::map<uint64_t, uint64_t> farewell;
  };

  static Writer compose(Kind kind) { return Writer().put(kind); }

  void on_message(int rank, std::string_view message) override;
  void on_loss(int rank, Loss loss, const absl::Status& error) override;
  std::string heartbeat() override;

  void hear_goodbye(int rank, Reader& reader);
  void hear_of_loss(int rank, Presence how);
  void hear_of_failure(uint64_t key, const absl::Status& cause);
  void answer(int rank, Reader& question);
  void hear_answer(int rank, Reader& reader);
  // These need the mutex. A group is null if this rank has left that group.
  GroupState* find_group(uint64_t key);
  std::string pose_question(int rank, uint64_t key, uint64_t channel, absl::Duration now);

  Backend& local_;
  int rank_;
  int size_;

  // Keeps an answer with an older plight from overtaking word of a newer one.
  std::mutex plight_mutex_;
  std::mutex mutex_;
  std::condition_variable offered_;
  std::map<int, Peer> peers_;
  std::map<uint64_t, GroupState> groups_;
  // Failures that this rank has already forwarded. Keys expire by age: with a limit by count, the
  // failures of a large burst would evict each other and be forwarded for ever.
  RecentKeys failed_groups_{absl::Minutes(1)};
  // The latest of each: for a group that this rank joins late, and for ranks that ask after it.
  std::deque<std::pair<uint64_t, absl::Status>> failures_heard_;
  std::deque<std::pair<uint64_t, uint64_t>> departures_;
  bool leaving_ = false;
  // The others count this rank as lost.
  bool given_up_ = false;
  // Relaxed: a hint to look at the reports.
  std::atomic<uint64_t> failures_{0};

  Workers workers_;
  Links links_;
};

}  // namespace funcol::detail::net
