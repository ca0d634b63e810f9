#include "runtime/communicator.h"

#include <algorithm>
#include <exception>

#include "base/hash.h"
#include "base/status.h"
#include "funcol/process_group/process_group.h"
#include "runtime/world_scope.h"

namespace funcol::detail {

Communicator::Communicator(std::shared_ptr<World> world, GroupSpec spec,
                           std::unique_ptr<Membership> membership, std::unique_ptr<Channel> channel,
                           std::shared_ptr<Membership> scope)
    : world_(std::move(world)),
      spec_(std::make_shared<GroupSpec>(std::move(spec))),
      scope_(std::move(scope)),
      membership_(std::move(membership)),
      health_(*membership_, scope_.get(), world_->scope ? &world_->scope->control() : nullptr,
              engine().rank_error(), world_rank()),
      collectives_(*this, Route(), std::move(channel)) {}

Communicator::~Communicator() {
  drain();
  if (DeviceQueue* queue = world_->device_queue()) queue->close(*this);
}

absl::StatusOr<OpQueue*> Communicator::queue_for(Route route) {
  if (route.kind == Route::Kind::kCollective) return &collectives_;
  const std::lock_guard lock(mutex_);
  if (!route.from_any_rank()) return pair_queue(route);
  if (any_rank_ == nullptr) {
    std::vector<OpQueue*> senders(size());
    for (int sender = 0; sender < size(); ++sender) {
      FUNCOL_ASSIGN_OR_RETURN(senders[sender], pair_queue(Route::recv_from(sender)));
    }
    any_rank_ = std::make_unique<OpQueue>(*this, std::move(senders));
  }
  return any_rank_.get();
}

absl::StatusOr<OpQueue*> Communicator::pair_queue(Route route) {
  if (const auto known = pairs_.find(route); known != pairs_.end()) return known->second.get();
  const bool sending = route.kind == Route::Kind::kSend;
  FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Channel> channel,
                          membership_->open_pair(sending ? rank() : route.peer,
                                                 sending ? route.peer : rank(), sending));
  return (pairs_[route] = std::make_unique<OpQueue>(*this, route, std::move(channel))).get();
}

RankState Communicator::state_of(int member) const {
  // Read first, so that the rest shows all that the member did before it went.
  const Presence presence = membership_->presence(member);
  RankState state = engine().control().state_of(world_ranks()[member]);
  state.presence = presence;
  return state;
}

void Communicator::note_skipped_exchange(int peer) {
  if (engine().inherited()) return;
  const std::lock_guard lock(mutex_);
  ++skipped_exchanges_[peer];
}

int Communicator::skipped_exchanges(int peer) {
  if (engine().inherited()) return 0;
  const std::lock_guard lock(mutex_);
  const auto found = skipped_exchanges_.find(peer);
  return found == skipped_exchanges_.end() ? 0 : found->second;
}

void Communicator::abort(std::string_view reason) {
  health_.fail(aborted(world_rank(), key(), text("group \"", name(), "\""), reason,
                       engine().rank_error().current()));
}

uint64_t Communicator::next_scope_key() {
  return Hash(key()).add(scopes_.fetch_add(1, std::memory_order_relaxed)).value();
}

uint64_t Communicator::next_scope_key(std::string_view name, absl::Span<const int> ranks) {
  const uint64_t named = Hash(key()).add_all(name).add_all(ranks).value();
  const std::lock_guard lock(mutex_);
  return Hash(named).add(named_scopes_[named]++).value();
}

void Communicator::drain() {
  // A timeout of the markers' own would race with the limit below.
  const Call call(CallName("end"), BufferOptions{.timeout = absl::InfiniteDuration()},
                  SourceLocation::current());
  std::vector<Ref<Completion>> ends;
  const auto mark = [&](OpQueue& queue) {
    auto marker = std::make_unique<ControlOp>(call, 0, "", Operation::Role::kEndMarker);
    marker->queued.completion = new Completion;
    ends.push_back(Ref<Completion>::adopt(marker->queued.completion));
    engine().submit(queue, std::move(marker));
  };
  // The exception is what the user needs to see, and the peers may never match these calls.
  constexpr absl::Duration kUnwindingLimit = absl::Seconds(1);
  const bool unwinding = std::uncaught_exceptions() > 0;
  const absl::Duration limit = unwinding ? std::min(timeout(), kUnwindingLimit) : timeout();
  Deadline deadline(limit);
  const auto await_ends = [&] {
    for (const Ref<Completion>& end : std::exchange(ends, {})) {
      while (!engine().drive_until([&] { return end->ready(); }, deadline.remaining(), end.get())) {
        abort(text("it was destroyed", unwinding ? " by an exception" : "",
                   ", and its queued calls did not finish within ", limit));
        deadline = Deadline(absl::InfiniteDuration());
      }
    }
  };
  // First, since its receives go on to the queues of their pairs.
  if (any_rank_ != nullptr) mark(*any_rank_);
  await_ends();
  mark(collectives_);
  for (const auto& [route, queue] : pairs_) mark(*queue);
  await_ends();
}

}  // namespace funcol::detail
