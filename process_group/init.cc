#include "funcol/process_group/init.h"

#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <string>
#include <utility>

#include "base/deadline.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/status.h"
#include "runtime/environment.h"
#include "runtime/launch.h"
#include "shm/backend.h"
#include "shm/rendezvous.h"

namespace funcol {
namespace detail {
namespace {

// Worlds that are alive together share rank 0's server, since only one can have the port.
class StoreServers {
 public:
  absl::StatusOr<std::shared_ptr<TcpStoreServer>> serve(const std::string& host, int port) {
    const std::lock_guard lock(mutex_);
    std::weak_ptr<TcpStoreServer>& known = servers_[{host, port}];
    if (std::shared_ptr<TcpStoreServer> running = known.lock()) return running;
    FUNCOL_ASSIGN_OR_RETURN(TcpStoreServer started, TcpStoreServer::listen({host, port}));
    auto server = std::make_shared<TcpStoreServer>(std::move(started));
    known = server;
    return server;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<std::string, int>, std::weak_ptr<TcpStoreServer>> servers_;
};

// Rank 0 gives its invitation to the others, which get it back.
absl::StatusOr<std::string> pass_invitation(Store& store, const Settings& settings,
                                            const std::string& invitation,
                                            const Deadline& deadline) {
  // Each rank counts its own worlds, so that a second init does not read the first one's key.
  FUNCOL_ASSIGN_OR_RETURN(const int64_t world,
                          store.add(text(settings.key_prefix, "inits/", settings.rank), 1));
  const std::string key = text(settings.key_prefix, "invitation/", world);
  if (settings.rank == 0) {
    FUNCOL_RETURN_IF_ERROR(store.set(key, invitation));
    return invitation;
  }
  absl::StatusOr<std::string> received = store.get(key, deadline.remaining());
  if (!absl::IsDeadlineExceeded(received.status())) return received;
  return absl::DeadlineExceededError(text("rank 0 did not arrive within ", settings.timeout));
}

absl::StatusOr<std::string> pass_invitation_over_tcp(const Settings& settings,
                                                     const std::string& invitation,
                                                     const Deadline& deadline) {
  absl::StatusOr<std::string> passed;
  // A rank that starts a second world may first reach the server that rank 0 is about to close.
  for (int attempt = 0; attempt < 3; ++attempt) {
    const absl::StatusOr<std::shared_ptr<Store>> store =
        connect_tcp_store(settings.host, settings.port, {.timeout = deadline.remaining()});
    if (!store.ok()) return with_context(store.status(), "no store of rank 0 or of the launcher");
    passed = pass_invitation(**store, settings, invitation, deadline);
    if (!absl::IsUnavailable(passed.status())) break;
  }
  return passed;
}

absl::StatusOr<ProcessGroup> start_world(const InitOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(const Settings settings, read_settings(options));
  const Deadline deadline(settings.timeout);
  std::shared_ptr<TcpStoreServer> server;
  if (settings.serves_store && settings.size > 1) {
    FUNCOL_ASSIGN_OR_RETURN(server,
                            process_local<StoreServers>().serve(settings.host, settings.port));
  }
  const auto pass = [&](const std::string& invitation) {
    return options.store != nullptr
               ? pass_invitation(*options.store, settings, invitation, deadline)
               : pass_invitation_over_tcp(settings, invitation, deadline);
  };
  FUNCOL_ASSIGN_OR_RETURN(
      std::unique_ptr<shm::Host> host,
      shm::rendezvous({settings.rank, settings.size, settings.timeout}, deadline, pass));
  FUNCOL_ASSIGN_OR_RETURN(std::shared_ptr<Engine> engine,
                          Engine::start(shm::make_backend(std::move(host))));

  auto world = std::make_shared<World>(std::move(engine));
  world->device = settings.device;
  world->host_only = settings.host_only;
  world->allocator = options.allocator;
  world->store_server = std::move(server);
  GroupSpec spec{.key = 0,
                 .name = "world",
                 .world_ranks = std::vector<int>(settings.size),
                 .rank = settings.rank,
                 .timeout = settings.timeout};
  std::iota(spec.world_ranks.begin(), spec.world_ranks.end(), 0);
  log(LogLevel::kInfo, settings.rank,
      text("joined a world of ", settings.size, " on ", world->engine->backend().name(),
           world->engine->backend().crowded() ? ", with more ranks than cores" : ""));
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group,
                          GroupAccess::join(std::move(world), std::move(spec)));
  FUNCOL_RETURN_IF_ERROR(prepare_device(group, std::nullopt, SourceLocation::current()));
  return group;
}

}  // namespace
}  // namespace detail

absl::StatusOr<ProcessGroup> init(const InitOptions& options) {
  absl::StatusOr<ProcessGroup> world = detail::start_world(options);
  if (!world.ok()) return detail::with_context(world.status(), "funcol::init");
  return world;
}

}  // namespace funcol
