#include "bootstrap/port_notice.h"

#include <absl/time/clock.h>
#include <poll.h>
#include <pthread.h>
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

namespace funcol::detail::store {
namespace {

constexpr absl::Duration kNoticePause = absl::Milliseconds(50);
// For a child that has just been forked, and has yet to close its copy of the last world's socket.
constexpr absl::Duration kReleaseLimit = absl::Seconds(2);

// A forked child's copy of the socket would keep the name taken for rank 0's next world. A process
// is in one launcher's job, so it has one notice at a time.
std::atomic<int> notice_descriptor = -1;

void close_inherited_notice() {
  if (const int descriptor = notice_descriptor.exchange(-1); descriptor >= 0) close(descriptor);
}

std::string notice_name(const std::string& job) {
  return text("funcol-job-", geteuid(), '-', Hash().add_all(job).value());
}

}  // namespace

class PortNotice {
 public:
  PortNotice(LocalSocket listener, int port) : listener_(std::move(listener)), port_(port) {
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, close_inherited_notice);
    notice_descriptor = listener_.descriptor();
  }

  ~PortNotice() {
    stopping_ = true;
    // This wakes the thread.
    shutdown(listener_.descriptor(), SHUT_RDWR);
    if (thread_.joinable()) thread_.join();
    int own = listener_.descriptor();
    notice_descriptor.compare_exchange_strong(own, -1);
  }

  absl::Status start() {
    FUNCOL_ASSIGN_OR_RETURN(thread_, start_background_thread("funcol-port", [this] { answer(); }));
    return absl::OkStatus();
  }

  bool inherited() const { return fork_guard_.inherited(); }

 private:
  void answer() const {
    const Deadline never(absl::InfiniteDuration());
    while (wait_for_descriptor(listener_.descriptor(), POLLIN, never).ok() && !stopping_) {
      const absl::StatusOr<LocalSocket> link = listener_.accept();
      // Out of descriptors, say. The listener stays readable, so going on would spin.
      if (!link.ok()) absl::SleepFor(kNoticePause);
      if (!link.ok() || !link->valid()) continue;
      link->send(&port_, sizeof port_, {}, Deadline(kNoticePause)).IgnoreError();
    }
  }

  const ForkGuard fork_guard_;
  const LocalSocket listener_;
  const int32_t port_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

absl::StatusOr<std::shared_ptr<PortNotice>> announce_port(const std::string& job, int port) {
  absl::StatusOr<LocalSocket> listener = LocalSocket::listen(notice_name(job));
  for (const Deadline limit(kReleaseLimit);
       absl::IsUnavailable(listener.status()) && !limit.passed();) {
    absl::SleepFor(absl::Milliseconds(2));
    listener = LocalSocket::listen(notice_name(job));
  }
  if (absl::IsUnavailable(listener.status())) {
    return with_context(listener.status(),
                        text("another process is rank 0 of this job (", job, ")"));
  }
  FUNCOL_RETURN_IF_ERROR(listener.status());
  std::shared_ptr<PortNotice> notice(new PortNotice(*std::move(listener), port),
                                     [](const PortNotice* ended) {
                                       if (!ended->inherited()) delete ended;
                                     });
  FUNCOL_RETURN_IF_ERROR(notice->start());
  return notice;
}

absl::StatusOr<int> ask_for_port(const std::string& job, const Deadline& deadline) {
  FUNCOL_ASSIGN_OR_RETURN(const LocalSocket link, LocalSocket::connect(notice_name(job), deadline));
  int32_t port = 0;
  FUNCOL_RETURN_IF_ERROR(link.receive(&port, sizeof port, deadline).status());
  return port;
}

}  // namespace funcol::detail::store
