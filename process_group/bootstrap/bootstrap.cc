#include "bootstrap/bootstrap.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/file_descriptor.h"
#include "base/fork.h"
#include "base/processes.h"
#include "base/socket.h"
#include "bootstrap/port_discovery.h"
#include "store/protocol.h"
#include "store/serve_once_resolved.h"
#include "store/tcp_client.h"

namespace funcol::detail {
namespace {

// How long the store of a job that has just ended is given to close.
constexpr absl::Duration kHandOverLimit = absl::Seconds(1);
constexpr absl::Duration kHandOverPause = absl::Milliseconds(50);
// For connecting once time is up, as rank 0 does to publish an error that should not wait long.
constexpr absl::Duration kLastConnectLimit = absl::Seconds(1);
// A claim takes a few requests, so a claim that is unfinished after this long was a dead process's.
constexpr absl::Duration kClaimLimit = absl::Seconds(2);
// Older ids are erased. A rank is never this many failed start-ups behind rank 0.
constexpr int64_t kIdsKept = 64;
// The server's own, the local socket, and both ends of rank 0's connection; each other rank adds 1.
constexpr int kDescriptorsToServe = 8;
// The socket that announces the port, and one rank that is asking there.
constexpr int kDescriptorsToAnnounce = 2;

// Worlds that are alive together share rank 0's server, since only one server can have the port.
absl::StatusOr<std::shared_ptr<TcpStoreServer>> serve_store(const Settings& settings) {
  struct Served {
    TcpStoreServer server;
    std::shared_ptr<const void> announcer;
  };
  struct Running {
    std::mutex mutex;
    std::map<std::pair<std::string, int>, std::weak_ptr<Served>> by_endpoint;
  };
  // A server with no descriptors would leave rank 0's own connection waiting.
  const int needed = kDescriptorsToServe + settings.size - 1 +
                     (settings.announces_port ? kDescriptorsToAnnounce : 0);
  FUNCOL_RETURN_IF_ERROR(check_free_descriptors(
      needed, text("cannot open the ", needed, " descriptors that its store needs")));

  Running& running = process_local<Running>();
  const std::lock_guard lock(running.mutex);
  std::erase_if(running.by_endpoint, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Served>& known = running.by_endpoint[{settings.host, settings.port}];
  std::shared_ptr<Served> served = known.lock();
  if (served == nullptr) {
    FUNCOL_ASSIGN_OR_RETURN(
        TcpStoreServer server,
        TcpStoreServer::listen({settings.host, settings.port, settings.job, settings.secret}));
    known = served = std::make_shared<Served>(Served{std::move(server), nullptr});
    if (settings.announces_port) {
      FUNCOL_ASSIGN_OR_RETURN(served->announcer,
                              announce_port(settings.job, served->server.port()));
    }
  }
  return std::shared_ptr<TcpStoreServer>(served, &served->server);
}

// PyTorch's store names no job, and any number of jobs may share that store.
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

// Fails if another running process of this host has the rank; whether a process elsewhere still
// runs cannot be known. Claims queue up by a counter. Each claim reads the holder that the previous
// claim left and writes the holder now, so of two claims made at once exactly one succeeds.
absl::Status claim_rank(Store& store, const Settings& settings, const std::string& own_name) {
  const std::string claims = text(settings.key_prefix, "claims/", settings.rank);
  FUNCOL_ASSIGN_OR_RETURN(const int64_t claim, store.add(claims, 1));
  std::string holder = own_name;
  if (claim > 1) {
    const std::string previous = text(claims, '/', claim - 1);
    FUNCOL_ASSIGN_OR_RETURN(holder,
                            read_key(store, previous, kClaimLimit, [&] { return own_name; }));
    FUNCOL_RETURN_IF_ERROR(store.erase(previous).status());
  }
  pid_t pid = 0;
  const bool taken = holder != own_name &&
                     absl::SimpleAtoi(holder.substr(0, holder.find(' ')), &pid) &&
                     name_process(pid) == holder;
  FUNCOL_RETURN_IF_ERROR(store.set(text(claims, '/', claim), taken ? holder : own_name));
  if (!taken) return absl::OkStatus();
  return absl::FailedPreconditionError(
      text("rank ", settings.rank, " is taken by process ", pid,
           "; give each process its own RANK, and each job its own MASTER_PORT"));
}

}  // namespace

absl::StatusOr<Bootstrap> Bootstrap::start(const Settings& settings, std::shared_ptr<Store> store,
                                           const Deadline& deadline) {
  Bootstrap bootstrap(settings, std::move(store), deadline);
  // Read before connecting, which may take the last descriptor.
  if (settings.size > 1) bootstrap.process_name_ = name_process(getpid());
  if (settings.rank != 0) {
    FUNCOL_ASSIGN_OR_RETURN(bootstrap.received_id_, bootstrap.receive_id());
  } else if (settings.size > 1 && settings.serves_store()) {
    const auto serve = [&] { return serve_store(settings); };
    FUNCOL_ASSIGN_OR_RETURN(bootstrap.server_,
                            own_step(0, store::serve_once_resolved(bootstrap.deadline_, serve)));
  }
  return bootstrap;
}

absl::Status Bootstrap::publish_id(const ValueOrError& id) {
  const Deadline deadline =
      std::exchange(tried_to_publish_, true) ? Deadline(absl::ZeroDuration()) : deadline_;
  if (!progress_) FUNCOL_RETURN_IF_ERROR(connect(deadline));
  if (published_key_.empty()) {
    FUNCOL_RETURN_IF_ERROR(check_in());
    if (world_ > kIdsKept)
      FUNCOL_RETURN_IF_ERROR(store().erase(id_key(world_ - kIdsKept)).status());
    FUNCOL_ASSIGN_OR_RETURN(published_key_,
                            uses_rounds()
                                ? open_restart_round(store(), settings_, deadline, interruption())
                                : id_key(world_));
    if (progress_) FUNCOL_RETURN_IF_ERROR(progress_->enter_start_up(store()));
  }
  return uses_rounds() ? answer_restart_round(store(), published_key_, id)
                       : write_key(store(), published_key_, id);
}

Interruption Bootstrap::interruption() const {
  if (settings_.restarts != Restarts::kSingleRanks) return nullptr;
  return [this] { return progress_ ? progress_->check(store()) : absl::OkStatus(); };
}

absl::Status Bootstrap::finish(const absl::Status& outcome) const {
  return progress_ ? progress_->end(store(), outcome) : outcome;
}

ValueOrError Bootstrap::receive_id() {
  while (true) {
    ValueOrError id = try_to_receive_id();
    const absl::Status loss = store::why_lost(client_.get());
    if (id.ok() || loss.ok() || settings_.launcher_serves_store) return id;
    // A store that falls silent, and does not hang up, belongs to a paused rank 0.
    if (deadline_.passed() && absl::IsDeadlineExceeded(loss)) {
      return absl::DeadlineExceededError(text("rank 0 did not arrive: ", id.status().message()));
    }
    if (world_ == 1) return with_context(id.status(), "rank 0 died or left during start-up");
    if (deadline_.passed()) return with_context(id.status(), "waiting for rank 0");
    // A rank that starts a second world may first reach the server that rank 0 is about to close.
    world_ = 0;
    absl::SleepFor(absl::Milliseconds(1));
  }
}

ValueOrError Bootstrap::try_to_receive_id() {
  const absl::Status connected = connect(deadline_);
  if (absl::IsResourceExhausted(connected)) return cannot_start(settings_.rank, connected);
  FUNCOL_RETURN_IF_ERROR(connected);
  FUNCOL_RETURN_IF_ERROR(check_in());
  const auto on_timeout = [&] {
    return absl::DeadlineExceededError(text("rank 0 did not arrive within ", settings_.timeout));
  };
  if (!uses_rounds()) return read_key(store(), id_key(world_), deadline_.remaining(), on_timeout);
  ValueOrError id = join_restart_round(store(), settings_, deadline_, on_timeout, interruption());
  if (id.ok() && progress_) FUNCOL_RETURN_IF_ERROR(progress_->enter_start_up(store()));
  return id;
}

absl::Status Bootstrap::check_in() {
  if (process_name_) FUNCOL_RETURN_IF_ERROR(claim_rank(store(), settings_, *process_name_));
  if (settings_.restarts == Restarts::kSingleRanks) {
    FUNCOL_ASSIGN_OR_RETURN(progress_, RoundProgress::begin(store(), settings_));
  }
  if (uses_rounds()) return absl::OkStatus();
  // Each rank counts its own worlds, so that a second `init` does not read the first world's id.
  FUNCOL_ASSIGN_OR_RETURN(world_,
                          store().add(text(settings_.key_prefix, "inits/", settings_.rank), 1));
  return absl::OkStatus();
}

// The key is the same in every release, so that ranks of two builds meet and can say what is wrong.
std::string Bootstrap::id_key(int64_t world) const {
  return text(settings_.key_prefix, "invitation/", world);
}

absl::Status Bootstrap::connect(const Deadline& deadline) {
  if (given_store_ != nullptr) return absl::OkStatus();
  for (std::optional<Deadline> hand_over;; absl::SleepFor(kHandOverPause)) {
    client_ = nullptr;
    absl::StatusOr<std::shared_ptr<Store>> client = reach_store(deadline);
    if (absl::IsDeadlineExceeded(client.status())) {
      return with_context(client.status(), settings_.launcher_serves_store
                                               ? "the launcher serves no store"
                                               : "rank 0 did not arrive");
    }
    FUNCOL_ASSIGN_OR_RETURN(client_, std::move(client));
    absl::Status own = check_job(*client_, settings_);
    if (!hand_over) hand_over.emplace(std::min(kHandOverLimit, deadline.remaining()));
    if (!absl::IsFailedPrecondition(own) || hand_over->passed()) return own;
  }
}

absl::StatusOr<std::shared_ptr<Store>> Bootstrap::reach_store(const Deadline& deadline) const {
  const TcpStoreOptions options = {
      .timeout = deadline.passed() ? kLastConnectLimit : deadline.remaining(),
      .secret = settings_.secret,
      .allow_open_server = settings_.agent_serves_store};
  if (server_ != nullptr) return connect_tcp_store(settings_.host, server_->port(), options);
  if (!settings_.announces_port) return connect_tcp_store(settings_.host, settings_.port, options);
  absl::StatusOr<std::shared_ptr<Store>> client = store::connect_with_retries(
      settings_.host, [&](const Deadline& limit) { return ask_for_port(settings_.job, limit); },
      options);
  if (client.ok()) return client;
  return with_context(client.status(), text("cannot find the store of this job (", settings_.job,
                                            ") in this host's network namespace"));
}

}  // namespace funcol::detail
