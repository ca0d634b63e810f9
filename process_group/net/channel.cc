#include "net/channel.h"

#include <algorithm>
#include <new>
#include <optional>
#include <utility>

#include "base/deadline.h"
#include "memory/shared_block.h"
#include "net/eager_exchange.h"
#include "net/executor.h"
#include "net/patterns.h"
#include "net/straggler_detector.h"
#include "shm/region.h"
#include "transport/probe_timing.h"

namespace funcol::detail::net {
namespace {

// Once all ranks have come, a wait is usually only for data.
constexpr absl::Duration kFirstProbeForData = absl::Milliseconds(100);
// A rank that has finished may abort or exit while what it sent is still on its way.
constexpr absl::Duration kGraceAfterAbort = absl::Milliseconds(100);
constexpr absl::Duration kGraceAfterExit = absl::Milliseconds(400);
// A broken connection is usually the first sign of something else, which has this long to be
// reported.
constexpr absl::Duration kExplanationLimit = absl::Seconds(3);

class NetChannel final : public Channel {
 public:
  NetChannel(DataPlane& data, NetControlPlane& control, NetControlPlane::GroupState& group,
             uint64_t key, Topology topology, std::unique_ptr<Channel> local)
      : Channel({.looks = 16}),
        control_(control),
        group_(group),
        key_(key),
        topology_(std::move(topology)),
        exchange_(topology_),
        schedule_(topology_),
        executor_(data, connection_key(), topology_, std::move(local)) {}

  void start(Transfer& transfer) override {
    transfer_ = &transfer;
    agreed_ = false;
    error_ = guarded([&] {
      exchange_.plan(transfer, schedule_, executor_.disagreed_locally());
      executor_.start(schedule_);
      // The first message leaves now, and the rest of the call's cost overlaps its journey.
      executor_.begin();
      return provide_result(transfer);
    });
    control_.note_started(group_, key_, ++number_);
    moved_ = begun_ = monotonic_now();
    lateness_ = Lateness::kNone;
    failure_seen_.reset();
    exit_seen_.reset();
    breakage_seen_.reset();
  }

  TransferState advance() override {
    TransferState state = TransferState::kFailed;
    if (error_.ok()) {
      error_ = guarded([&] {
        state = take_steps();
        return state == TransferState::kFailed ? executor_.error() : schedule_.status();
      });
    }
    if (!error_.ok()) return TransferState::kFailed;
    if (lateness_ == Lateness::kJustOver) {
      lateness_ = Lateness::kOver;
      if (state == TransferState::kBlocked) state = TransferState::kAdvanced;
    }
    if (state == TransferState::kAdvanced) moved_ = monotonic_now();
    return state;
  }

  bool peer_has_started() override {
    return executor_.has_message_from(1 - topology_.rank(), EagerExchange::longest_message());
  }

  MissingRanks missing() override {
    const auto in_transit = [](std::vector<int> ranks) {
      return MissingRanks{std::move(ranks), true, kLongAgo};
    };
    const Executor::BlockedOn blocked = blocked_on();
    const absl::Duration waited = monotonic_now() - moved_;
    if (blocked.ranks.empty() || waited < (agreed_ ? kFirstProbeForData : kShortestProbeGap)) {
      // Only the ranks' answers can tell a late rank from a slow network.
      return in_transit(agreed_ ? blocked.ranks : std::vector<int>());
    }
    const absl::Duration gap = probe_gap(waited);
    for (const int rank : blocked.ranks) {
      if (topology_.is_local(rank)) continue;
      probe(rank, gap);
      error_.Update(control_.link_error(topology_.world_rank(rank)));
    }
    if (agreed_) return in_transit(blocked.ranks);
    const StragglerDetector detector = detect_stragglers(blocked, gap);
    const Stragglers& stragglers = detector.stragglers();
    if (stragglers.ranks.empty() && !detector.all_answered()) return in_transit({});
    control_.note_stragglers(group_, key_, stragglers);
    const bool all_came = stragglers.ranks.empty();
    if (!all_came && lateness_ == Lateness::kNone) lateness_ = Lateness::kSome;
    if (all_came && lateness_ == Lateness::kSome) lateness_ = Lateness::kJustOver;
    MissingRanks missing = all_came ? in_transit(blocked.ranks)
                                    : MissingRanks{stragglers.ranks, false,
                                                   stragglers.certain ? stragglers.seen : kLongAgo};
    if (lateness_ == Lateness::kJustOver) missing.ranks.clear();
    return missing;
  }

  bool needs(int rank, Presence how) override {
    const Executor::BlockedOn blocked = blocked_on();
    if (blocked.ranks.empty()) return false;
    if (how == Presence::kCutOff) return true;
    const bool awaited = std::ranges::count(blocked.ranks, rank) > 0;
    if (std::ranges::count(blocked.unfinished, rank) > 0) return true;
    if (how == Presence::kLeft && is_collective()) {
      const PeerProgress peer = probe(rank, kShortestProbeGap).progress;
      if (peer.left && peer.started < number_) return true;
    }
    // A child that the rank forked may keep its end of the connection open.
    if (how == Presence::kLeft && !is_collective() && !agreed_) {
      return has_lasted(exit_seen_, kExplanationLimit);
    }
    // Once all have agreed, the ranks that wait for the dead rank find it gone themselves.
    const bool likely = awaited || (!agreed_ && control_.seen_to_die(topology_.world_rank(rank)));
    return how == Presence::kDied && likely && has_lasted(exit_seen_, kGraceAfterExit);
  }

  bool may_yet_finish() override {
    const bool within_grace = !has_lasted(failure_seen_, kGraceAfterAbort);
    // A slow network or a lost packet outlasts the grace, so the awaited ranks are asked.
    const bool may_be_on_its_way = is_collective() && may_have_gone_on(*failure_seen_);
    return within_grace || (may_be_on_its_way && !has_lasted(failure_seen_, kExplanationLimit));
  }

  void stop() override {
    executor_.stop();
    schedule_.clear();
  }

 private:
  // The last rank's coming counts as progress, once.
  enum class Lateness : uint8_t { kNone, kSome, kJustOver, kOver };

  bool is_collective() const { return key_ == group_.key(); }

  // Two ranks have up to three connections in a group: for collectives, and for each direction.
  uint64_t connection_key() const {
    if (is_collective()) return key_;
    return group_.key() + (topology_.world_rank(0) < topology_.world_rank(1) ? 1 : 2);
  }

  template <class Work>
  static absl::Status guarded(const Work& work) {
    try {
      return work();
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError("out of memory");
    }
  }

  // A root's own piece needs no copy, unless the piece would keep a much larger block alive.
  absl::Status provide_result(Transfer& transfer) const {
    const int self = topology_.rank();
    if (!exchange_.carries_data() && only_root_sends(transfer.pattern) && self == transfer.root &&
        shm::may_share_result(transfer)) {
      const Piece piece = transfer.input.piece(self);
      const SharedBlock* block = SharedBlock::from(piece.views[0].memory);
      if (block != nullptr && 2 * piece.bytes >= block->bytes() && block->publish() &&
          shm::alias_result(transfer, piece)) {
        return absl::OkStatus();
      }
    }
    return shm::provide_result(transfer, self);
  }

  // The exchange comes first. If the data did not travel with it, a second schedule follows.
  TransferState take_steps() {
    const TransferState state = executor_.advance();
    if (state != TransferState::kFinished) return state;
    schedule_.clear();
    if (agreed_) return TransferState::kFinished;
    if (executor_.disagreed_locally() || !exchange_.agreed()) return TransferState::kDisagreed;
    agreed_ = true;
    if (exchange_.carries_data()) {
      exchange_.collect(*transfer_);
      return TransferState::kFinished;
    }
    plan_transfer(schedule_, *transfer_);
    executor_.start(schedule_);
    return TransferState::kAdvanced;
  }

  Executor::BlockedOn blocked_on() {
    Executor::BlockedOn blocked = executor_.blocked_on();
    if (!blocked.broken.ok() && has_lasted(breakage_seen_, kExplanationLimit)) {
      error_.Update(blocked.broken);
    }
    return blocked;
  }

  // Whether an awaited rank has begun a later transfer, or may yet say so in answer to a probe that
  // was sent after `since`.
  bool may_have_gone_on(absl::Duration since) {
    constexpr absl::Duration kProbeLimit = absl::Milliseconds(500);
    const Executor::BlockedOn blocked = blocked_on();
    if (!blocked.unfinished.empty()) return false;
    bool found = false;
    for (const int rank : blocked.ranks) {
      if (control_.presence(group_, topology_.world_rank(rank)) != Presence::kPresent) continue;
      const ProgressSample sample = probe(rank, kShortestProbeGap);
      found |= sample.progress.started > number_ ||
               (sample.answered < since && monotonic_now() - sample.asked < kProbeLimit);
    }
    return found;
  }

  // Whether the transfer has been stalled for `limit` since something was first noticed.
  bool has_lasted(std::optional<absl::Duration>& noticed, absl::Duration limit) const {
    const absl::Duration now = monotonic_now();
    if (!noticed) noticed = now;
    return now - std::max(*noticed, moved_) >= limit;
  }

  ProgressSample probe(int rank, absl::Duration gap) {
    return control_.probe_channel(group_, key_, topology_.world_rank(rank),
                                  std::max(begun_, monotonic_now() - gap));
  }

  // In a small group a rank probes all the others, and otherwise only the ranks that it waits for.
  StragglerDetector detect_stragglers(const Executor::BlockedOn& blocked, absl::Duration gap) {
    StragglerDetector detector(topology_.rank(), topology_.size(), number_, begun_,
                               monotonic_now());
    const bool asks_all = topology_.size() <= kSmallGroup;
    for (const int rank : blocked.ranks) {
      if (topology_.is_local(rank) && executor_.steps_taken() == 0) {
        detector.add(rank);
      } else if (!asks_all) {
        detector.follow(rank, [&](int other) { return probe(other, gap); });
      }
    }
    for (int rank = 0; asks_all && rank < topology_.size(); ++rank) {
      if (!topology_.is_local(rank)) detector.weigh(rank, probe(rank, gap));
    }
    return detector;
  }

  NetControlPlane& control_;
  NetControlPlane::GroupState& group_;
  uint64_t key_;
  Topology topology_;
  // The executor comes last, so that it lets go of the memory before the memory is freed.
  EagerExchange exchange_;
  Schedule schedule_;
  Executor executor_;

  Transfer* transfer_ = nullptr;
  // All ranks have arrived, with the same fingerprint.
  bool agreed_ = false;
  uint64_t number_ = 0;
  absl::Duration begun_;
  absl::Duration moved_;
  std::optional<absl::Duration> failure_seen_;
  std::optional<absl::Duration> exit_seen_;
  std::optional<absl::Duration> breakage_seen_;
  Lateness lateness_ = Lateness::kNone;
};

}  // namespace

std::unique_ptr<Channel> make_channel(DataPlane& data, NetControlPlane& control,
                                      NetControlPlane::GroupState& group, uint64_t key,
                                      Topology topology, std::unique_ptr<Channel> local) {
  return std::make_unique<NetChannel>(data, control, group, key, std::move(topology),
                                      std::move(local));
}

void retire_connections(DataPlane& data, uint64_t group_key) {
  const std::lock_guard lock(data.mutex());
  for (const uint64_t offset : {0, 1, 2}) data.endpoint().retire(group_key + offset);
}

}  // namespace funcol::detail::net
