#include "bootstrap/invitation_post.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/fork.h"
#include "base/free_descriptors.h"
#include "base/processes.h"
#include "base/socket.h"
#include "base/status.h"
#include "bootstrap/fresh_invitation.h"
#include "bootstrap/port_notice.h"
#include "bootstrap/rank_claim.h"
#include "store/protocol.h"
#include "store/tcp_client.h"

namespace funcol::detail {
namespace {

// How long the store of a job that has just ended is given to close.
constexpr absl::Duration kHandOverLimit = absl::Seconds(1);
constexpr absl::Duration kHandOverPause = absl::Milliseconds(50);
// Rank 0 replaces its invitation when it has failed, and its own error should not wait long.
constexpr absl::Duration kReplaceLimit = absl::Seconds(1);
// Older ones are erased. A rank is never this many failed start-ups behind rank 0.
constexpr int64_t kInvitationsKept = 64;
// The server's own, the local socket, and both ends of rank 0's connection; each other rank adds 1.
constexpr int kDescriptorsToServe = 8;
// The port's notice, and one rank that is asking there.
constexpr int kDescriptorsToAnnounce = 2;

absl::StatusOr<std::shared_ptr<TcpStoreServer>> start_store(const Settings& settings) {
  struct Served {
    TcpStoreServer server;
    std::shared_ptr<store::PortNotice> notice;
  };
  FUNCOL_ASSIGN_OR_RETURN(TcpStoreServer started,
                          TcpStoreServer::listen({.host = settings.host,
                                                  .port = settings.port,
                                                  .job = settings.job,
                                                  .secret = settings.secret}));
  const auto served = std::make_shared<Served>(Served{std::move(started), nullptr});
  if (settings.announces_port) {
    FUNCOL_ASSIGN_OR_RETURN(served->notice,
                            store::announce_port(settings.job, served->server.port()));
  }
  return std::shared_ptr<TcpStoreServer>(served, &served->server);
}

// Worlds that are alive together share rank 0's server, since only one can have the port.
class SharedServers {
 public:
  absl::StatusOr<std::shared_ptr<TcpStoreServer>> serve(const Settings& settings) {
    const std::lock_guard lock(mutex_);
    std::erase_if(servers_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<TcpStoreServer>& known = servers_[{settings.host, settings.port}];
    if (std::shared_ptr<TcpStoreServer> running = known.lock()) return running;
    FUNCOL_ASSIGN_OR_RETURN(std::shared_ptr<TcpStoreServer> server, start_store(settings));
    known = server;
    return server;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<std::string, int>, std::weak_ptr<TcpStoreServer>> servers_;
};

// PyTorch's store names no job, and any number of them may share it.
absl::Status check_job(Store& client, const Settings& settings) {
  const absl::StatusOr<std::string> job = client.get(store::kJobKey, absl::ZeroDuration());
  if (!job.ok()) return absl::IsDeadlineExceeded(job.status()) ? absl::OkStatus() : job.status();
  if (*job == settings.job) return absl::OkStatus();
  const std::string shown =
      absl::StrReplaceAll(absl::CHexEscape(*job), {{"\\\"", "\""}, {"\\\\", "\\"}});
  return absl::FailedPreconditionError(
      text("the store at ",
           settings.announces_port ? "rank 0's port" : endpoint_text(settings.host, settings.port),
           " belongs to another job: it has ", shown, ", and rank ", settings.rank, " has ",
           settings.job, "; give each job its own MASTER_PORT"));
}

}  // namespace

absl::StatusOr<InvitationPost> InvitationPost::open(const Settings& settings,
                                                    std::shared_ptr<Store> store,
                                                    const Deadline& deadline) {
  InvitationPost post(settings, std::move(store), deadline);
  if (settings.size == 1) return post;
  post.process_name_ = name_process(getpid());
  if (!settings.serves_store) return post;
  // A server with no descriptors would leave rank 0's own connection waiting.
  const int needed = kDescriptorsToServe + settings.size - 1 +
                     (settings.announces_port ? kDescriptorsToAnnounce : 0);
  FUNCOL_RETURN_IF_ERROR(check_free_descriptors(
      needed, text("rank 0 cannot open the ", needed, " descriptors that its store needs")));
  FUNCOL_ASSIGN_OR_RETURN(post.server_, process_local<SharedServers>().serve(settings));
  return post;
}

absl::StatusOr<std::string> InvitationPost::pass(const std::string& invitation) {
  absl::StatusOr<std::string> passed =
      store_ != nullptr ? pass_through(*store_, invitation) : pass_over_tcp(invitation);
  // A later call gets kReplaceLimit.
  deadline_ = Deadline(absl::ZeroDuration());
  return passed;
}

absl::StatusOr<std::string> InvitationPost::pass_over_tcp(const std::string& invitation) {
  while (true) {
    const absl::Status connected = connect_to_own_job();
    absl::StatusOr<std::string> passed =
        connected.ok() ? pass_through(*client_, invitation) : connected;
    if (!absl::IsUnavailable(passed.status()) || settings_.rank == 0 ||
        settings_.launcher_serves_store) {
      return passed;
    }
    // A store that falls silent, and does not hang up, is that of a paused rank 0.
    if (deadline_.passed() && absl::IsDeadlineExceeded(store::why_lost(client_.get()))) {
      return absl::DeadlineExceededError(
          text("rank 0 did not arrive: ", passed.status().message()));
    }
    if (world_ == 1) return with_context(passed.status(), "rank 0 died or left during start-up");
    if (deadline_.passed()) return with_context(passed.status(), "waiting for rank 0");
    // A rank that starts a second world may first reach the server that rank 0 is about to close.
    world_ = 0;
    absl::SleepFor(absl::Milliseconds(1));
  }
}

absl::StatusOr<std::shared_ptr<Store>> InvitationPost::reach_store() const {
  const TcpStoreOptions options = {
      .timeout = deadline_.passed() ? kReplaceLimit : deadline_.remaining(),
      .secret = settings_.secret,
      .allow_open_server = settings_.agent_serves_store};
  if (server_ != nullptr) return connect_tcp_store(settings_.host, server_->port(), options);
  if (!settings_.announces_port) return connect_tcp_store(settings_.host, settings_.port, options);
  absl::StatusOr<std::shared_ptr<Store>> client = store::connect_with_retries(
      settings_.host,
      [&](const Deadline& deadline) { return store::ask_for_port(settings_.job, deadline); },
      options);
  if (client.ok()) return client;
  return with_context(client.status(), text("cannot find the store of this job (", settings_.job,
                                            ") in this host's network namespace"));
}

absl::Status InvitationPost::connect_to_own_job() {
  std::optional<Deadline> hand_over;
  while (true) {
    disconnect();
    absl::StatusOr<std::shared_ptr<Store>> client = reach_store();
    if (absl::IsDeadlineExceeded(client.status())) {
      return with_context(client.status(), settings_.launcher_serves_store
                                               ? "the launcher serves no store"
                                               : "rank 0 did not arrive");
    }
    FUNCOL_ASSIGN_OR_RETURN(client_, std::move(client));
    absl::Status own = check_job(*client_, settings_);
    if (!hand_over) hand_over.emplace(std::min(kHandOverLimit, deadline_.remaining()));
    if (!absl::IsFailedPrecondition(own) || hand_over->passed()) return own;
    absl::SleepFor(kHandOverPause);
  }
}

absl::StatusOr<std::string> InvitationPost::pass_through(Store& store,
                                                         const std::string& invitation) {
  const std::string& prefix = settings_.key_prefix;
  if (world_ == 0 && process_name_) {
    FUNCOL_RETURN_IF_ERROR(store::claim_rank(store, prefix, settings_.rank, *process_name_));
  }
  if (settings_.restartable) return pass_afresh(store, invitation);
  if (world_ == 0) {
    // Each rank counts its own worlds, so that a second init does not read the first one's key.
    FUNCOL_ASSIGN_OR_RETURN(world_, store.add(text(prefix, "inits/", settings_.rank), 1));
  }
  const auto key = [&](int64_t world) { return text(prefix, "invitation/", world); };
  if (settings_.rank == 0) {
    if (world_ > kInvitationsKept) {
      FUNCOL_RETURN_IF_ERROR(store.erase(key(world_ - kInvitationsKept)).status());
    }
    FUNCOL_RETURN_IF_ERROR(store.set(key(world_), invitation));
    return invitation;
  }
  absl::StatusOr<std::string> received = store.get(key(world_), deadline_.remaining());
  if (!absl::IsDeadlineExceeded(received.status())) return received;
  return absl::DeadlineExceededError(text("rank 0 did not arrive within ", settings_.timeout));
}

absl::StatusOr<std::string> InvitationPost::pass_afresh(Store& store,
                                                        const std::string& invitation) {
  if (settings_.rank != 0) return store::take_fresh_invitation(store, settings_, deadline_);
  if (world_ == 0) {
    FUNCOL_ASSIGN_OR_RETURN(world_,
                            store::give_fresh_invitation(store, settings_, invitation, deadline_));
  } else {
    FUNCOL_RETURN_IF_ERROR(store::replace_fresh_invitation(store, settings_, world_, invitation));
  }
  return invitation;
}

}  // namespace funcol::detail
