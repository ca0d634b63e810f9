#include "funcol/process_group/init.h"

#include <memory>
#include <new>
#include <string>
#include <utility>

#include "base/deadline.h"
#include "base/file_descriptor.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/status.h"
#include "bootstrap/environment.h"
#include "bootstrap/invitation_post.h"
#include "gloo/start_up.h"
#include "runtime/submit.h"
#include "shm/backend.h"
#include "shm/rendezvous.h"

namespace funcol {
namespace detail {
namespace {

// A store that only this host can reach settles the question without a search.
bool may_span_hosts(const Settings& settings) {
  if (settings.size == 1 || !settings.network.allowed || !net::is_built()) return false;
  return settings.network.ranks_per_host != 0 || !is_loopback_everywhere(settings.host);
}

// Rank 0 decides how the ranks meet, and its invitation shows which way that is.
absl::StatusOr<std::unique_ptr<Backend>> connect_ranks(const Settings& settings,
                                                       InvitationPost& post,
                                                       const Deadline& deadline) {
  std::string invitation;
  if (settings.rank != 0 || may_span_hosts(settings)) {
    FUNCOL_ASSIGN_OR_RETURN(invitation,
                            post.pass(settings.rank == 0 ? net::make_invitation(settings) : ""));
  }
  if (invitation.starts_with(net::kInvitationMark)) {
    return net::start_backend(settings, post.store(), invitation, deadline);
  }
  post.disconnect();
  shm::Attendee self{settings.rank, settings.size, settings.timeout};
  if (settings.network.ranks_per_host != 0 && net::is_built()) {
    self.objection = absl::FailedPreconditionError(
        "it is to use Gloo, and rank 0 is not; give all ranks the same backend");
  }
  const auto pass = [&](const std::string& words) -> absl::StatusOr<std::string> {
    if (settings.rank != 0) return invitation;
    absl::StatusOr<std::string> passed = post.pass(words);
    post.disconnect();
    return passed;
  };
  FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<shm::Host> host, shm::rendezvous(self, deadline, pass));
  return shm::make_backend(std::move(host));
}

absl::StatusOr<ProcessGroup> start_world(const InitOptions& options) {
  reserve_standard_streams();
  FUNCOL_ASSIGN_OR_RETURN(const Settings settings, read_settings(options));
  const Deadline deadline(settings.timeout);
  FUNCOL_ASSIGN_OR_RETURN(InvitationPost post,
                          InvitationPost::open(settings, options.store, deadline));
  FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                          connect_ranks(settings, post, deadline));
  const bool oversubscribed = backend->oversubscribed();
  FUNCOL_ASSIGN_OR_RETURN(std::shared_ptr<Engine> engine, Engine::start(std::move(backend)));

  auto world = std::make_shared<World>(std::move(engine));
  world->device = settings.device;
  world->host_only = settings.host_only;
  world->allocator = options.allocator;
  world->store_server = post.server();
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
