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

absl::StatusOr<ProcessGroup> join_job(const InitOptions& options) {
  reserve_standard_streams();
  FUNCOL_ASSIGN_OR_RETURN(const Settings settings, configure(options));
  FUNCOL_ASSIGN_OR_RETURN(Bootstrap bootstrap, Bootstrap::start(settings, options.store));
  FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, start_backend(bootstrap));
  const bool oversubscribed = backend->oversubscribed();
  WorldConfig config{.device = settings.device,
                     .host_only = settings.host_only,
                     .allocator = options.allocator,
                     .store_server = bootstrap.server()};
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group,
                          start_world(std::move(backend), std::move(config), settings.timeout));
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
    world = detail::join_job(options);
  } catch (const std::bad_alloc&) {
    world = absl::ResourceExhaustedError("out of memory");
  }
  if (!world.ok()) return detail::with_context(world.status(), "funcol::init");
  return world;
}

}  // namespace funcol
