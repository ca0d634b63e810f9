#include <optional>
#include <utility>
#include <vector>

#include "base/asan.h"
#include "memory/poisoned_blocks.h"
#include "memory/shared_block.h"
#include "memory/sweeper.h"
#include "shm/backend.h"
#include "shm/eager_protocol.h"
#include "shm/movement.h"
#include "shm/reduction.h"

namespace funcol::detail::shm {
namespace {

InlineLimits limits_for(const Rounds& rounds) {
  InlineLimits limits{.looks = 100};
  for (size_t pattern = 0; pattern < kPatterns; ++pattern) {
    limits.flat_piece_bytes[pattern] =
        eager_piece_bytes(static_cast<Pattern>(pattern), rounds.size(), rounds.oversubscribed());
  }
  return limits;
}

class ShmChannel final : public Channel {
 public:
  ShmChannel(Rounds rounds, HasGone has_gone)
      : Channel(limits_for(rounds)),
        rounds_(std::move(rounds)),
        has_gone_(std::move(has_gone)),
        eager_(rounds_),
        reduction_(rounds_),
        movement_(rounds_) {}
  ~ShmChannel() override { end_for_good(); }

  void start(Transfer& transfer) override {
    is_eager_ = inline_limits().may_be_flat(transfer);
    // No other rank touches the memory of an eager transfer.
    if (!is_eager_ && !begin_transfer(transfer)) return;
    error_ = is_eager_                   ? eager_.start(transfer)
             : reduces(transfer.pattern) ? reduction_.start(transfer)
                                         : movement_.start(transfer);
    rounds_.wake_peers();
  }

  [[gnu::flatten]] void start_flat(Transfer& transfer) override {
    is_eager_ = true;
    error_ = eager_.start_flat(transfer);
  }

  [[gnu::flatten]] TransferState advance() override {
    rounds_.wake_peers();
    if (!error_.ok()) return TransferState::kFailed;
    return is_eager_ ? eager_.advance() : advance_in_rounds();
  }

  bool peer_has_started() override { return rounds_.peer_has_posted_next(); }

  MissingRanks missing() override {
    if (dead_rank_) return {{*dead_rank_}};
    MissingRanks missing;
    for (int rank = 0; rank < rounds_.size(); ++rank) {
      if (!rounds_.has_posted(rank)) missing.ranks.push_back(rank);
    }
    return missing;
  }

  void stop() override {
    if (in_flight_ != nullptr) quarantine(*in_flight_);
    end_for_good();
  }

 private:
  [[gnu::noinline]] TransferState advance_in_rounds() {
    if (dead_rank_) return TransferState::kBlocked;
    const bool reducing = reduces(in_flight_->pattern);
    const absl::StatusOr<TransferState> step =
        reducing ? reduction_.advance() : movement_.advance();
    if (!step.ok()) {
      error_ = step.status();
      return TransferState::kFailed;
    }
    if (*step == TransferState::kFinished && reducing && reduction_.continue_as_gather()) {
      start(*in_flight_);
      return TransferState::kAdvanced;
    }
    if (*step == TransferState::kFinished || *step == TransferState::kDisagreed) end_transfer();
    return *step;
  }

  // Returns false if a rank has died, since the blocks that its last message names may have been
  // freed.
  bool begin_transfer(Transfer& transfer) {
    for (; reading_ < rounds_.size(); ++reading_) {
      if (heap_of(reading_).begin_reading()) continue;
      dead_rank_ = reading_;
      end_reading();
      return false;
    }
    if (std::exchange(in_flight_, &transfer) == nullptr && under_asan()) {
      PoisonedBlocks::instance().begin_transfer();
    }
    // A block that cannot be published counts as private memory.
    for (View& view : transfer.input.mutable_views()) {
      const SharedBlock* block = SharedBlock::from(view.memory);
      if (block != nullptr && !block->publish()) view.memory = nullptr;
    }
    return true;
  }

  HeapFile& heap_of(int rank) const { return rounds_.host().heap(rounds_.world_rank(rank)); }
  void end_reading() {
    while (reading_ > 0) heap_of(--reading_).end_reading();
  }

  void end_transfer() {
    end_reading();
    if (std::exchange(in_flight_, nullptr) != nullptr && under_asan()) {
      PoisonedBlocks::instance().end_transfer();
    }
    movement_.release();
    reduction_.release();
  }

  // A paused rank may wake and still read an input or write a result, so neither is reused or
  // written until every rank has stopped.
  void quarantine(const Transfer& transfer) {
    std::vector<Ref<Memory>> reachable;
    const auto add = [&](Memory* memory) {
      if (SharedBlock::from(memory) != nullptr) reachable.push_back(Ref<Memory>::share(memory));
    };
    for (const View& view : transfer.input.views()) add(view.memory);
    add(transfer.result.get());
    add(reduction_.stages());
    if (reachable.empty()) return;
    Sweeper::instance().add(
        [held = std::move(reachable), segment = rounds_.segment(), gone = has_gone_] {
          for (int rank = 0; rank < segment.size(); ++rank) {
            if (!segment.member(rank).stopped.load(std::memory_order_acquire) && !gone(rank))
              return false;
          }
          return true;
        });
  }

  void end_for_good() {
    end_transfer();
    rounds_.segment().member(rounds_.rank()).stopped.store(true, std::memory_order_release);
    Sweeper::instance().sweep();
  }

  Rounds rounds_;
  HasGone has_gone_;
  EagerProtocol eager_;
  Reduction reduction_;
  Movement movement_;
  Transfer* in_flight_ = nullptr;
  // The ranks below this number have had HeapFile::begin_reading.
  int reading_ = 0;
  std::optional<int> dead_rank_;
  bool is_eager_ = false;
};

}  // namespace

std::unique_ptr<Channel> make_channel(Rounds rounds, HasGone has_gone) {
  return std::make_unique<ShmChannel>(std::move(rounds), std::move(has_gone));
}

}  // namespace funcol::detail::shm
