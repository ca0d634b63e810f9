#include "net/channel.h"

#include <algorithm>
#include <condition_variable>
#include <new>
#include <optional>
#include <utility>

#include "base/deadline.h"
#include "net/patterns.h"
#include "net/straggler_detector.h"
#include "transport/probe_timing.h"

namespace funcol::detail::net {
namespace {

// Once all ranks have come, a wait is usually only for data.
constexpr absl::Duration kFirstProbeForData = absl::Milliseconds(100);
// A rank that has finished may abort or exit while what it sent is still on its way.
constexpr absl::Duration kGraceAfterAbort = absl::Milliseconds(100);
constexpr absl::Duration kGraceAfterExit = absl::Milliseconds(400);
// A broken wire is usually the first sign of something else, which has this long to be reported.
constexpr absl::Duration kExplanationLimit = absl::Seconds(3);

class NetChannel final : public Channel {
 public:
  NetChannel(std::unique_ptr<Courier> courier, NetControlPlane& control,
             NetControlPlane::GroupState& group, bool collective, Doorbell& bell)
      : courier_(std::move(courier)),
        crew_(courier_->crew()),
        control_(control),
        group_(group),
        collective_(collective),
        bell_(bell) {}
  ~NetChannel() override { NetChannel::stop(); }

  void start(Transfer& transfer) override {
    ++number_;
    control_.note_started(group_, courier_->key(), number_);
    courier_->begin(transfer.fingerprint);
    moved_ = begun_ = monotonic_now();
    lateness_ = Lateness::kNone;
    failure_seen_.reset();
    exit_seen_.reset();
    running_.store(true);
    const absl::Status begun = control_.workers().run([this, &transfer] { run(transfer); });
    if (begun.ok()) return;
    outcome_ = begun;
    running_.store(false);
  }

  TransferState advance() override {
    if (!error_.ok()) return TransferState::kFailed;
    const bool running = running_.load();
    if (!running && outcome_.ok()) return TransferState::kFinished;
    if (!running && courier_->disagreed()) return TransferState::kDisagreed;
    const bool all_came = lateness_ == Lateness::kJustOver;
    if (all_came) lateness_ = Lateness::kOver;
    if (const uint64_t progress = courier_->progress(); progress != progress_ || all_came) {
      progress_ = progress;
      moved_ = monotonic_now();
      return TransferState::kAdvanced;
    }
    if (running) return TransferState::kBlocked;
    // If this rank ran out of a resource, its error is the explanation that the others wait for.
    const bool explainable = courier_->holdup().unwired && !absl::IsResourceExhausted(outcome_);
    if (explainable && monotonic_now() < ended_ + kExplanationLimit) return TransferState::kBlocked;
    error_ = outcome_;
    return TransferState::kFailed;
  }

  MissingRanks missing() override {
    const auto in_transit = [](std::vector<int> ranks) {
      return MissingRanks{std::move(ranks), true, kLongAgo};
    };
    const Courier::Holdup holdup = courier_->holdup();
    const absl::Duration waited = monotonic_now() - moved_;
    const bool agreed = holdup.stage == Courier::Stage::kAgreed;
    if (holdup.ranks.empty() || waited < (agreed ? kFirstProbeForData : kShortestProbeGap)) {
      // Only the ranks' answers can tell a late rank from a slow network.
      return in_transit(agreed ? holdup.ranks : std::vector<int>());
    }
    const absl::Duration gap = probe_gap(waited);
    for (const int rank : holdup.ranks) {
      if (crew_.is_neighbour(rank)) continue;
      probe(rank, gap);
      error_.Update(control_.link_error(crew_.world_rank(rank)));
    }
    if (agreed) return in_transit(holdup.ranks);
    const StragglerDetector detector = detect_stragglers(holdup, gap);
    const Stragglers& stragglers = detector.stragglers();
    if (stragglers.ranks.empty() && !detector.all_answered()) return in_transit({});
    control_.note_stragglers(group_, courier_->key(), stragglers);
    const bool all_came = stragglers.ranks.empty();
    if (!all_came && lateness_ == Lateness::kNone) lateness_ = Lateness::kSome;
    if (all_came && lateness_ == Lateness::kSome) lateness_ = Lateness::kJustOver;
    MissingRanks missing = all_came ? in_transit(holdup.ranks)
                                    : MissingRanks{stragglers.ranks, false,
                                                   stragglers.certain ? stragglers.seen : kLongAgo};
    if (lateness_ == Lateness::kJustOver) missing.ranks.clear();
    return missing;
  }

  bool needs(int rank, Presence how) override {
    const Courier::Holdup holdup = courier_->holdup();
    if (holdup.ranks.empty()) return false;
    if (how == Presence::kCutOff) return true;
    const bool awaited = std::ranges::count(holdup.ranks, rank) > 0;
    if (awaited && (holdup.unwired || holdup.local)) return true;
    if (how == Presence::kLeft && collective_) {
      const PeerProgress peer = probe(rank, kShortestProbeGap).progress;
      if (peer.left && peer.started < number_) return true;
    }
    // A child that the rank forked may keep its end of the wire open.
    if (how == Presence::kLeft && !collective_ && holdup.stage != Courier::Stage::kAgreed) {
      return has_lasted(exit_seen_, kExplanationLimit);
    }
    // Once all have agreed, the ranks that wait for the dead rank find it gone themselves.
    const bool likely = awaited || (holdup.stage != Courier::Stage::kAgreed &&
                                    control_.seen_to_die(crew_.world_rank(rank)));
    return how == Presence::kDied && likely && has_lasted(exit_seen_, kGraceAfterExit);
  }

  bool may_yet_finish() override {
    return running_.load() && !has_lasted(failure_seen_, kGraceAfterAbort);
  }

  void stop() override {
    if (running_.load()) courier_->interrupt();
    std::unique_lock lock(mutex_);
    stopped_.wait(lock, [&] { return !running_.load(); });
    courier_->close();
  }

 private:
  // The last rank's coming counts as progress, once.
  enum class Lateness : uint8_t { kNone, kSome, kJustOver, kOver };

  void run(Transfer& transfer) {
    absl::Status outcome;
    try {
      outcome = carry_out(*courier_, transfer);
      if (outcome.ok() || courier_->disagreed()) courier_->end(transfer);
    } catch (const std::bad_alloc&) {
      outcome = absl::ResourceExhaustedError("out of memory");
    }
    // The channel may be destroyed once the mutex is free.
    Doorbell& bell = bell_;
    {
      const std::lock_guard lock(mutex_);
      outcome_ = std::move(outcome);
      ended_ = monotonic_now();
      running_.store(false);
      stopped_.notify_all();
    }
    bell.ring();
  }

  // Whether the transfer has been stalled for `limit` since something was first noticed.
  bool has_lasted(std::optional<absl::Duration>& noticed, absl::Duration limit) const {
    const absl::Duration now = monotonic_now();
    if (!noticed) noticed = now;
    return now - std::max(*noticed, moved_) >= limit;
  }

  ProgressSample probe(int rank, absl::Duration gap) {
    return control_.probe_channel(group_, courier_->key(), crew_.world_rank(rank),
                                  std::max(begun_, monotonic_now() - gap));
  }

  // In a small group a rank probes all the others, and otherwise only the ranks that it waits for.
  StragglerDetector detect_stragglers(const Courier::Holdup& holdup, absl::Duration gap) {
    StragglerDetector detector(crew_.rank(), crew_.size(), number_, begun_, monotonic_now());
    const bool asks_all = crew_.size() <= kSmallGroup;
    for (const int rank : holdup.ranks) {
      if (holdup.stage == Courier::Stage::kMeetingNeighbours) {
        detector.add(rank);
      } else if (!asks_all) {
        detector.follow(rank, [&](int other) { return probe(other, gap); });
      }
    }
    for (int rank = 0; asks_all && rank < crew_.size(); ++rank) {
      if (!crew_.is_neighbour(rank)) detector.weigh(rank, probe(rank, gap));
    }
    return detector;
  }

  std::unique_ptr<Courier> courier_;
  const Crew& crew_;
  NetControlPlane& control_;
  NetControlPlane::GroupState& group_;
  bool collective_;
  Doorbell& bell_;

  uint64_t number_ = 0;
  uint64_t progress_ = 0;
  absl::Duration begun_;
  absl::Duration moved_;
  std::optional<absl::Duration> failure_seen_;
  std::optional<absl::Duration> exit_seen_;
  Lateness lateness_ = Lateness::kNone;

  std::mutex mutex_;
  std::condition_variable stopped_;
  // Clearing the flag publishes `outcome_`, `ended_` and the transfer's output. seq_cst, for the
  // doorbell.
  std::atomic<bool> running_{false};
  absl::Status outcome_;
  absl::Duration ended_;
};

}  // namespace

std::unique_ptr<Channel> make_channel(std::unique_ptr<Courier> courier, NetControlPlane& control,
                                      NetControlPlane::GroupState& group, bool collective,
                                      Doorbell& bell) {
  return std::make_unique<NetChannel>(std::move(courier), control, group, collective, bell);
}

}  // namespace funcol::detail::net
