#include "nccl/host_barrier.h"

#include <algorithm>

#include "base/hash.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {

HostBarrier::HostBarrier(const Communicator& group, std::optional<int> peer)
    : weak_engine_(group.engine().weak_from_this()) {
  const Membership& members = group.membership();
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank == group.rank()) {
      rank_ = static_cast<int>(world_ranks_.size());
    } else if (rank != peer.value_or(rank) ||
               members.host_of(rank) != members.host_of(group.rank())) {
      continue;
    }
    world_ranks_.push_back(group.world_ranks()[rank]);
  }
  constexpr CallName kTeardown("teardown");
  key_ = Hash(group.key()).add(kTeardown.hash).add(peer.has_value()).add_all(world_ranks_).value();
}

HostBarrier::~HostBarrier() {
  if (channel_ != nullptr) channel_->stop();
}

void HostBarrier::open() {
  if (world_ranks_.size() > 1) engine_ = weak_engine_.lock();
  if (engine_ == nullptr) return;
  // Ranks may join after all have left the world, so the barrier is its own parent.
  members_ = engine_->backend().join(key_, /*parent=*/key_, world_ranks_, rank_).value_or(nullptr);
  if (members_ != nullptr) channel_ = members_->open_collectives().value_or(nullptr);
}

bool HostBarrier::has_lost_a_rank() const {
  for (int rank = 0; channel_ != nullptr && rank < std::ssize(world_ranks_); ++rank) {
    if (has_gone(rank)) return true;
  }
  return false;
}

bool HostBarrier::passed() {
  if (channel_ == nullptr) return true;
  if (arrival_ == nullptr) {
    arrival_ = std::make_unique<Transfer>();
    channel_->start(*arrival_);
  }
  const TransferState step = channel_->advance();
  if (step == TransferState::kBlocked) {
    return std::ranges::all_of(channel_->missing().ranks, [&](int rank) { return has_gone(rank); });
  }
  return step != TransferState::kAdvanced;
}

}  // namespace funcol::detail::nccl
