#include "funcol/process_group/init.h"

#include <memory>
#include <new>
#include <string>
#include <utility>

#include "base/deadline.h"
#include "base/log.h"
#include "base/status.h"
#include "runtime/environment.h"
#include "runtime/launch.h"
#include "shm/backend.h"
#include "shm/rendezvous.h"
#include "store/invitation_post.h"

namespace funcol {
namespace detail {
namespace {

absl::StatusOr<ProcessGroup> start_world(const InitOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(const Settings settings, read_settings(options));
  const Deadline deadline(settings.timeout);
  FUNCOL_ASSIGN_OR_RETURN(InvitationPost post,
                          InvitationPost::open(settings, options.store, deadline));
  const auto pass = [&](const std::string& invitation) {
    absl::StatusOr<std::string> passed = post.pass(invitation);
    post.disconnect();
    return passed;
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
  world->store_server = post.server();
  log(LogLevel::kInfo, settings.rank,
      text("joined a world of ", settings.size, " on ", world->engine->backend().name(),
           world->engine->backend().crowded() ? ", with more ranks than cores" : ""));
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group,
                          GroupAccess::join_all(std::move(world), settings.timeout));
  FUNCOL_RETURN_IF_ERROR(prepare_device(group, std::nullopt, SourceLocation::current()));
  return group;
}

}  // namespace
}  // namespace detail

absl::StatusOr<ProcessGroup> init(const InitOptions& options) {
  absl::StatusOr<ProcessGroup> world;
  try {
    world = detail::start_world(options);
  } catch (const std::bad_alloc&) {
    world = absl::ResourceExhaustedError("out of memory");
  }
  if (!world.ok()) return detail::with_context(world.status(), "funcol::init");
  return world;
}

}  // namespace funcol
