#include "funcol/process_group/init.h"

#include <memory>
#include <new>
#include <utility>

#include "backends.h"
#include "base/file_descriptor.h"
#include "base/log.h"
#include "base/status.h"
#include "runtime/submit.h"

namespace funcol {
namespace detail {
namespace {

absl::StatusOr<ProcessGroup> start_world(const InitOptions& options) {
  reserve_standard_streams();
  FUNCOL_ASSIGN_OR_RETURN(const Settings settings, configure(options));
  FUNCOL_ASSIGN_OR_RETURN(Bootstrap bootstrap, Bootstrap::start(settings, options.store));
  FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, start_backend(bootstrap));
  const bool oversubscribed = backend->oversubscribed();
  FUNCOL_ASSIGN_OR_RETURN(std::shared_ptr<Engine> engine, Engine::start(std::move(backend)));

  auto world = std::make_shared<World>(std::move(engine));
  world->device = settings.device;
  world->host_only = settings.host_only;
  world->allocator = options.allocator;
  world->store_server = bootstrap.server();
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group,
                          GroupAccess::join_all(std::move(world), settings.timeout));
  log(LogLevel::kInfo, settings.rank,
      text("joined a world of ", settings.size, " on ", group.backend(),
           oversubscribed && group.backend() == "shm" ? ", with more ranks than cores" : ""));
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
