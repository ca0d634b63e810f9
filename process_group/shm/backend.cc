#include "shm/backend.h"

#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/status.h"
#include "memory/sweeper.h"
#include "shm/segment.h"

namespace funcol::detail::shm {
namespace {

class ShmMembership final : public Membership {
 public:
  ShmMembership(const Host& host, uint64_t key, Segment segment, absl::Span<const int> world_ranks,
                int rank)
      : Membership("shm"),
        host_(host),
        key_(key),
        segment_(std::move(segment)),
        world_ranks_(world_ranks.begin(), world_ranks.end()),
        rank_(rank) {}
  ~ShmMembership() override {
    segment_.leave(rank_);
    Sweeper::instance().sweep();
    for (int rank = 0; rank < segment_.size(); ++rank) {
      if (ShmMembership::presence(rank) == Presence::kPresent) return;
    }
    Segment::forget_unjoined(host_, key_);
  }

  absl::StatusOr<std::unique_ptr<Channel>> open_collectives() override {
    return make_channel({host_, segment_, world_ranks_, rank_},
                        watch(all_ranks(world_ranks_.size())));
  }

  absl::StatusOr<std::unique_ptr<Channel>> open_pair(int sender, int receiver,
                                                     bool sending) override {
    constexpr int kPairs = -1;
    const uint64_t key = Hash(key_).add(kPairs).add(sender).add(receiver).value();
    FUNCOL_ASSIGN_OR_RETURN(Segment segment, Segment::join(host_, key, key_, 2));
    return make_channel({host_,
                         std::move(segment),
                         {world_ranks_[sender], world_ranks_[receiver]},
                         sending ? 0 : 1},
                        watch({sender, receiver}));
  }

  Presence presence(int rank) override {
    if (segment_.member(rank).left.load()) return Presence::kLeft;
    return host_.page(world_ranks_[rank]).liveness.presence();
  }

  void announce_failure(const absl::Status& cause) override {
    if (segment_.announce_failure(cause)) {
      host_.directory().failures.fetch_add(1, std::memory_order_relaxed);
    }
    for (const int rank : world_ranks_) host_.page(rank).bell.ring();
  }
  bool failure_announced() const override { return segment_.failure_announced(); }
  absl::Status announced_failure() const override { return segment_.announced_failure(); }

  void exclude(int rank) override { settle(rank, ShrinkDecision::kDropped); }

  // Each decision is settled once, by whoever is first, so all find the same whatever happens
  // meanwhile.
  std::optional<ShrinkOutcome> survivors(const Deadline& deadline) override {
    if (settle(rank_, ShrinkDecision::kStays) != ShrinkDecision::kStays) {
      return ShrinkOutcome{.kind = ShrinkOutcome::Kind::kDropped};
    }
    ShrinkOutcome outcome;
    for (int rank = 0; rank < segment_.size(); ++rank) {
      const bool lost = presence(rank) != Presence::kPresent || deadline.passed();
      const ShrinkDecision decision =
          settle(rank, lost ? ShrinkDecision::kDropped : ShrinkDecision::kOpen);
      if (decision == ShrinkDecision::kOpen) return std::nullopt;
      if (decision == ShrinkDecision::kStays) outcome.survivors.push_back(rank);
    }
    return outcome;
  }

 private:
  ShrinkDecision settle(int rank, ShrinkDecision proposal) {
    ShrinkDecision decision = ShrinkDecision::kOpen;
    return segment_.member(rank).decision.compare_exchange_strong(decision, proposal) ? proposal
                                                                                      : decision;
  }

  HasGone watch(std::vector<int> members) const {
    std::vector<LivenessLock*> locks;
    locks.reserve(members.size());
    for (const int member : members) locks.push_back(&host_.page(world_ranks_[member]).liveness);
    return [members = std::move(members), locks = std::move(locks), segment = segment_,
            board = host_.board()](int rank) {
      return segment.member(members[rank]).left.load(std::memory_order_acquire) ||
             locks[rank]->presence() != Presence::kPresent;
    };
  }

  const Host& host_;
  uint64_t key_;
  Segment segment_;
  std::vector<int> world_ranks_;
  int rank_;
};

std::vector<const LastSpin*> spins_of_peers(const Host& host) {
  std::vector<const LastSpin*> spins;
  for (int rank = 0; rank < host.size(); ++rank) {
    if (rank != host.rank()) spins.push_back(&host.page(rank).last_spin);
  }
  return spins;
}

class ShmBackend final : public Backend, private ControlPlane {
 public:
  explicit ShmBackend(std::unique_ptr<Host> host)
      : Backend(host->directory().world_id, host->rank(), host->size(),
                host->oversubscribed(host->rank()), host->page(host->rank()).bell),
        ControlPlane(host->page(host->rank()).state),
        host_(std::move(host)),
        core_sharing_(host_->page(host_->rank()).last_spin, spins_of_peers(*host_)) {}

  ~ShmBackend() override {
    host_->leave();
    Sweeper::instance().sweep();
    for (int rank = 0; rank < host_->size(); ++rank) {
      if (host_->page(rank).liveness.presence() == Presence::kPresent) return;
    }
    Segment::forget_unjoined(*host_);
  }

  ControlPlane& control() override { return *this; }
  void note_spin() override { core_sharing_.note_spin(); }

  absl::StatusOr<std::unique_ptr<Membership>> join(uint64_t key, uint64_t parent,
                                                   absl::Span<const int> world_ranks,
                                                   int rank) override {
    Sweeper::instance().sweep();
    FUNCOL_ASSIGN_OR_RETURN(
        Segment segment, Segment::join(*host_, key, parent, static_cast<int>(world_ranks.size())));
    return std::make_unique<ShmMembership>(*host_, key, std::move(segment), world_ranks, rank);
  }

 private:
  uint64_t failures() const override {
    return host_->directory().failures.load(std::memory_order_relaxed);
  }
  RankState state_of(int world_rank) override {
    RankPage& page = host_->page(world_rank);
    const Presence presence = page.liveness.presence();
    RankState state = page.state.read();
    state.rank = world_rank;
    state.presence = presence;
    return state;
  }

  std::unique_ptr<Host> host_;
  CoreSharing core_sharing_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::unique_ptr<Host> host) {
  host->compare_cores();
  return std::make_unique<ShmBackend>(std::move(host));
}

}  // namespace funcol::detail::shm
