#include "funcol/process_group/dry_run.h"

#include <memory>
#include <mutex>

#include "base/checks.h"
#include "base/random.h"
#include "base/status.h"
#include "runtime/group_handle.h"

namespace funcol {
namespace detail {
namespace {

class DryChannel final : public Channel {
 public:
  void start(Transfer& /*transfer*/) override {}
  TransferState advance() override { return TransferState::kFinished; }
  bool peer_has_started() override { return true; }
  MissingRanks missing() override { return {}; }
  void stop() override {}
};

class DryMembership final : public Membership {
 public:
  explicit DryMembership(size_t size) : Membership("dry-run"), survivors_(all_ranks(size)) {}

  absl::StatusOr<std::unique_ptr<Channel>> open_collectives() override {
    return std::make_unique<DryChannel>();
  }
  absl::StatusOr<std::unique_ptr<Channel>> open_pair(int /*sender*/, int /*receiver*/,
                                                     bool /*sending*/) override {
    return open_collectives();
  }
  Presence presence(int /*rank*/) override { return Presence::kPresent; }

  void announce_failure(const absl::Status& cause) override {
    const std::lock_guard lock(mutex_);
    cause_.Update(cause);
  }
  bool failure_announced() const override { return !announced_failure().ok(); }
  absl::Status announced_failure() const override {
    const std::lock_guard lock(mutex_);
    return cause_;
  }

  void exclude(int rank) override { std::erase(survivors_, rank); }
  std::optional<ShrinkOutcome> survivors(const Deadline& /*deadline*/) override {
    return ShrinkOutcome{.survivors = survivors_};
  }

 private:
  mutable std::mutex mutex_;
  absl::Status cause_;
  std::vector<int> survivors_;
};

// The stand-ins always agree, and are never late, so there is nothing to learn from them.
class DryBackend final : public Backend, private ControlPlane {
 public:
  DryBackend(int rank, int size)
      : Backend(random_id(), rank, size, false, bell_), ControlPlane(published_) {}

  ControlPlane& control() override { return *this; }
  absl::StatusOr<std::unique_ptr<Membership>> join(uint64_t /*key*/, uint64_t /*parent*/,
                                                   absl::Span<const int> world_ranks,
                                                   int /*rank*/) override {
    return std::make_unique<DryMembership>(world_ranks.size());
  }

 private:
  uint64_t failures() const override { return 0; }
  RankState state_of(int world_rank) override { return {.rank = world_rank}; }

  PublishedState published_;
  Doorbell bell_;
};

absl::StatusOr<ProcessGroup> start_dry_run(int rank, int size) {
  // Each group lists its ranks.
  constexpr int kMostRanks = 1 << 24;
  if (size < 1 || size > kMostRanks) {
    return invalid("the size, ", size, ", is not from 1 to ", kMostRanks);
  }
  FUNCOL_RETURN_IF_ERROR(check_rank("rank", rank, size));
  return start_world(std::make_unique<DryBackend>(rank, size), {.dry_run = true},
                     absl::Minutes(10));
}

}  // namespace
}  // namespace detail

absl::StatusOr<ProcessGroup> init_dry_run(int rank, int size) {
  absl::StatusOr<ProcessGroup> world = detail::start_dry_run(rank, size);
  if (!world.ok()) return detail::with_context(world.status(), "funcol::init_dry_run");
  return world;
}

}  // namespace funcol
