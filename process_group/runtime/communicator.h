#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "runtime/group_health.h"
#include "runtime/op_queue.h"
#include "runtime/operation.h"
#include "runtime/world.h"
#include "transport/backend.h"
#include "transport/group_spec.h"

namespace funcol::detail {

// The state behind a ProcessGroup. Any thread may call it.
class Communicator {
 public:
  // `channel` carries the collectives. The group also fails when a failure is announced in `scope`,
  // which may be null.
  Communicator(std::shared_ptr<World> world, GroupSpec spec, std::unique_ptr<Membership> membership,
               std::unique_ptr<Channel> channel, std::shared_ptr<Membership> scope);
  // Finishes the queued calls within the timeout, or else aborts.
  ~Communicator();

  const std::shared_ptr<const GroupSpec>& spec() const { return spec_; }
  uint64_t key() const { return spec_->key; }
  std::string_view name() const { return spec_->name; }
  absl::Span<const int> world_ranks() const { return spec_->world_ranks; }
  int rank() const { return spec_->rank; }
  int size() const { return static_cast<int>(spec_->world_ranks.size()); }
  int world_rank() const { return spec_->world_ranks[spec_->rank]; }
  absl::Duration timeout() const { return spec_->timeout; }

  const std::shared_ptr<World>& shared_world() const { return world_; }
  World& world() const { return *world_; }
  Engine& engine() const { return *world_->engine; }
  Membership& membership() const { return *membership_; }
  // A member's state, with its presence in this group.
  RankState state_of(int member) const;
  GroupHealth& health() { return health_; }

  OpQueue& collectives() { return collectives_; }
  // How many collectives this rank has called, refused ones included.
  uint64_t collectives_called() const { return called_.load(std::memory_order_relaxed); }
  void note_collective() { called_.store(collectives_called() + 1, std::memory_order_relaxed); }
  // `route` must have passed its check.
  absl::StatusOr<OpQueue*> queue_for(Route route);
  // Counts the exchanges that named `peer` and took no place in any order, since they also named a
  // rank that does not exist. Later messages match only if both ends have the same count.
  void note_skipped_exchange(int peer);
  int skipped_exchanges(int peer);
  void abort(std::string_view reason);
  // A new key for each call; ranks that call in the same order get the same keys.
  uint64_t next_scope_key();
  // A new key for each call; ranks that have called as often with these arguments get the same.
  uint64_t next_scope_key(std::string_view name, absl::Span<const int> ranks);
  // True only the first time.
  bool begin_shrinking() { return !shrunk_.exchange(true, std::memory_order_relaxed); }

 private:
  // Needs `mutex_`.
  absl::StatusOr<OpQueue*> pair_queue(Route route);
  void drain();

  std::shared_ptr<World> world_;
  std::shared_ptr<const GroupSpec> spec_;
  std::shared_ptr<Membership> scope_;
  std::unique_ptr<Membership> membership_;
  GroupHealth health_;
  OpQueue collectives_;
  // Guards the next four fields.
  std::mutex mutex_;
  std::map<uint64_t, uint64_t> named_scopes_;
  std::map<Route, std::unique_ptr<OpQueue>> pairs_;
  std::unique_ptr<OpQueue> any_rank_;
  std::map<int, int> skipped_exchanges_;
  // The atomics are relaxed: callers order their calls.
  std::atomic<uint64_t> called_{0};
  std::atomic<uint64_t> scopes_{0};
  std::atomic<bool> shrunk_{false};
};

}  // namespace funcol::detail
