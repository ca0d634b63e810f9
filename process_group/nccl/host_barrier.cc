#include "nccl/host_barrier.h"

#include <absl/time/clock.h>

#include <algorithm>

#include "base/hash.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {

HostBarrier::HostBarrier(const Communicator& group, std::optional<int> peer)
    : engine_(group.engine().weak_from_this()) {
  const Membership& members = group.membership();
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank == group.rank()) {
      rank_ = static_cast<int>(world_ranks_.size());
    } else if (rank != peer.value_or(rank) || members.host_of(rank) != members.host_of(group.rank())) {
      continue;
    }
    world_ranks_.push_back(group.world_ranks()[rank]);
  }
  constexpr CallName kTeardown("teardown");
  key_ = Hash(group.key()).add(kTeardown.hash).add(peer.has_value()).add_all(world_ranks_).value();
}

// Where the ranks cannot meet, the caller does what it would have done without them.
bool HostBarrier::wait(absl::FunctionRef<bool()> give_up) const {
  const std::shared_ptr<Engine> engine = engine_.lock();
  if (engine == nullptr || world_ranks_.size() < 2) return true;
  const auto members = engine->backend().join(key_, world_ranks_, rank_);
  if (!members.ok()) return true;
  const auto channel = (*members)->open_collectives();
  if (!channel.ok()) return true;
  const auto has_gone = [&](int rank) { return (*members)->presence(rank) != Presence::kPresent; };
  Transfer barrier;
  (*channel)->start(barrier);
  bool met = true;
  for (Step step = Step::kAdvanced; step == Step::kAdvanced || step == Step::kBlocked;) {
    step = (*channel)->advance();
    if (step != Step::kBlocked) continue;
    if (std::ranges::all_of((*channel)->missing(), has_gone)) break;
    met = !give_up();
    if (!met) break;
    absl::SleepFor(absl::Milliseconds(2));
  }
  (*channel)->stop();
  return met;
}

}  // namespace funcol::detail::nccl
