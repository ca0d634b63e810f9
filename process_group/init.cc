#include "funcol/process_group/init.h"

#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "backends.h"
#include "base/file_descriptor.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/status.h"
#include "runtime/submit.h"
#include "runtime/world_scope.h"

namespace funcol {
namespace detail {
namespace {

// A firewall fails a start-up as a death does, but every time, so only this many are tried.
constexpr int kMostFailedStartUps = 16;

// The worlds that `rejoin` may have to abort. Ranks can be threads, so a process can have the
// worlds of several ranks and jobs.
class JoinedWorlds {
 public:
  void add(const Settings& settings, const std::shared_ptr<Store>& store,
           const ProcessGroup& world) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const Entry& entry) { return entry.scope.expired(); });
    entries_.push_back({settings.rank, settings.size, store, communicator_of(world).world().scope});
  }

  void abort(const Settings& settings, const std::shared_ptr<Store>& store) {
    std::unique_lock lock(mutex_);
    const std::vector<Entry> entries = entries_;
    lock.unlock();
    for (const Entry& entry : entries) {
      const bool same_store = !entry.store.owner_before(store) && !store.owner_before(entry.store);
      if (!same_store || entry.rank != settings.rank || entry.size != settings.size) continue;
      if (const auto scope = entry.scope.lock()) scope->abort("it called rejoin");
    }
  }

 private:
  struct Entry {
    int rank;
    int size;
    std::weak_ptr<Store> store;
    std::weak_ptr<WorldScope> scope;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

absl::StatusOr<ProcessGroup> try_to_join(const Settings& settings, const InitOptions& options,
                                         const Deadline& deadline) {
  FUNCOL_ASSIGN_OR_RETURN(Bootstrap bootstrap, Bootstrap::start(settings, options.store, deadline));
  absl::StatusOr<std::unique_ptr<Backend>> backend = start_backend(bootstrap);
  FUNCOL_RETURN_IF_ERROR(bootstrap.finish(backend.status()));
  const bool oversubscribed = (*backend)->oversubscribed();
  WorldConfig config{.device = settings.device,
                     .host_only = settings.host_only,
                     .allocator = options.allocator,
                     .store_server = bootstrap.server()};
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group,
                          start_world(*std::move(backend), std::move(config), settings.timeout));
  log(LogLevel::kInfo, settings.rank,
      text("joined a world of ", settings.size, " on ", group.backend(),
           oversubscribed && group.backend() == "shm" ? ", with more ranks than cores" : ""));
  FUNCOL_RETURN_IF_ERROR(prepare_device(group, std::nullopt, SourceLocation::current()));
  process_local<JoinedWorlds>().add(settings, options.store, group);
  return group;
}

// Tries again after another rank has died, or has run out of its own time.
absl::StatusOr<ProcessGroup> join_through_failures(const Settings& settings,
                                                   const InitOptions& options) {
  const Deadline deadline(settings.timeout);
  for (int failures = 0;;) {
    absl::StatusOr<ProcessGroup> world = try_to_join(settings, options, deadline);
    const absl::Status& status = world.status();
    if (absl::IsDeadlineExceeded(status)) {
      // Ranks that began together give up together, so that none names another as missing.
      if (deadline.remaining() <= settings.timeout / 10 &&
          settings.timeout != absl::InfiniteDuration()) {
        return world;
      }
    } else if (absl::IsUnavailable(status) || absl::IsAborted(status)) {
      if (deadline.passed()) return absl::DeadlineExceededError(status.message());
      if (++failures == kMostFailedStartUps) return world;
    } else {
      return world;
    }
    log(LogLevel::kInfo, settings.rank, text("tries again to join: ", status.message()));
  }
}

enum class EarlierWorlds { kKeep, kAbort };

absl::StatusOr<ProcessGroup> join_job(const InitOptions& options, EarlierWorlds earlier) try {
  reserve_standard_streams();
  FUNCOL_ASSIGN_OR_RETURN(Settings settings, configure(options));
  if (earlier == EarlierWorlds::kAbort) {
    process_local<JoinedWorlds>().abort(settings, options.store);
    settings.restarts = Restarts::kSingleRanks;
  }
  if (settings.restarts == Restarts::kSingleRanks) return join_through_failures(settings, options);
  return try_to_join(settings, options, Deadline(settings.timeout));
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("out of memory");
}

}  // namespace
}  // namespace detail

absl::StatusOr<ProcessGroup> init(const InitOptions& options) {
  absl::StatusOr<ProcessGroup> world = detail::join_job(options, detail::EarlierWorlds::kKeep);
  if (!world.ok()) return detail::with_context(world.status(), "funcol::init");
  return world;
}

absl::StatusOr<ProcessGroup> rejoin(const InitOptions& options) {
  absl::StatusOr<ProcessGroup> world = detail::join_job(options, detail::EarlierWorlds::kAbort);
  if (!world.ok()) return detail::with_context(world.status(), "funcol::rejoin");
  return world;
}

}  // namespace funcol
