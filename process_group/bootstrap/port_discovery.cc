#include "bootstrap/port_discovery.h"

#include <absl/time/clock.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <thread>
#include <utility>

#include "base/fork.h"
#include "base/hash.h"
#include "base/local_socket.h"
#include "base/status.h"
#include "base/thread.h"

namespace funcol::detail {
namespace {

constexpr absl::Duration kAnnouncerPause = absl::Milliseconds(50);
// For a child that has just been forked, and has yet to close its copy of the last world's socket.
constexpr absl::Duration kReleaseLimit = absl::Seconds(2);

std::string announcer_name(const std::string& job) {
  return text("funcol-job-", geteuid(), '-', Hash().add_all(job).value());
}

struct PortAnnouncer {
  explicit PortAnnouncer(FileDescriptor socket) : listener(std::move(socket)) {}
  ~PortAnnouncer() {
    stopping = true;
    shutdown(listener.get(), SHUT_RDWR);  // Wakes the thread.
    if (thread.joinable()) thread.join();
  }

  void answer(int32_t port) const {
    const Deadline never(absl::InfiniteDuration());
    while (wait_for_descriptor(listener.get(), POLLIN, never).ok() && !stopping) {
      const absl::StatusOr<FileDescriptor> link = accept_local(listener.get());
      // Out of descriptors, say. The listener stays readable, so going on would spin.
      if (!link.ok()) absl::SleepFor(kAnnouncerPause);
      if (!link.ok() || !link->valid()) continue;
      send_packet(link->get(), &port, sizeof port, {}, Deadline(kAnnouncerPause)).IgnoreError();
    }
  }

  const FileDescriptor listener;
  // A forked child's copy of the socket would keep the name taken for rank 0's next world.
  const ClosedOnFork closed_on_fork{listener.get()};
  // Sequentially consistent, and guards no other data.
  std::atomic<bool> stopping = false;
  std::thread thread;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const void>> announce_port(const std::string& job, int port) {
  const Deadline limit(kReleaseLimit);
  absl::StatusOr<FileDescriptor> listener;
  while (absl::IsUnavailable((listener = listen_local(announcer_name(job))).status())) {
    if (limit.passed()) {
      return with_context(listener.status(),
                          text("another process is rank 0 of this job (", job, ")"));
    }
    absl::SleepFor(absl::Milliseconds(2));
  }
  FUNCOL_RETURN_IF_ERROR(listener.status());
  const auto announcer = make_leaked_on_fork<PortAnnouncer>(*std::move(listener));
  const auto answer = [running = announcer.get(), port] { running->answer(port); };
  FUNCOL_ASSIGN_OR_RETURN(announcer->thread, start_background_thread("funcol-port", answer));
  return announcer;
}

absl::StatusOr<int> ask_for_port(const std::string& job, const Deadline& deadline) {
  FUNCOL_ASSIGN_OR_RETURN(const FileDescriptor link, connect_local(announcer_name(job), deadline));
  int32_t port = 0;
  FUNCOL_RETURN_IF_ERROR(receive_packet(link.get(), &port, sizeof port, deadline).status());
  return port;
}

}  // namespace funcol::detail
