#include "net/socket_watcher.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <cerrno>

#include "base/status.h"
#include "base/thread.h"

namespace funcol::detail::net {

absl::StatusOr<std::unique_ptr<SocketWatcher>> SocketWatcher::start(Doorbell& bell) {
  std::unique_ptr<SocketWatcher> watcher(new SocketWatcher);
  watcher->epoll_ = open_descriptor([] { return epoll_create1(EPOLL_CLOEXEC); });
  if (!watcher->epoll_.valid()) return system_error("epoll_create1", errno);
  watcher->stop_ = open_descriptor([] { return eventfd(0, EFD_CLOEXEC); });
  if (!watcher->stop_.valid()) return system_error("eventfd", errno);
  epoll_event stop{.events = EPOLLIN, .data = {.fd = watcher->stop_.get()}};
  if (epoll_ctl(watcher->epoll_.get(), EPOLL_CTL_ADD, watcher->stop_.get(), &stop) != 0) {
    return system_error("epoll_ctl", errno);
  }
  FUNCOL_ASSIGN_OR_RETURN(
      watcher->thread_, start_background_thread(
                            "funcol-sockets", [self = watcher.get(), &bell] { self->run(bell); }));
  return watcher;
}

SocketWatcher::~SocketWatcher() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

// A failure only delays the sleeper, whose sleep is short.
void SocketWatcher::arm(absl::Span<const pollfd> descriptors) const {
  for (const pollfd& descriptor : descriptors) {
    epoll_event event{.events = static_cast<uint32_t>(descriptor.events) | EPOLLONESHOT,
                      .data = {.fd = descriptor.fd}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor.fd, &event) != 0) {
      epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor.fd, &event);
    }
  }
}

void SocketWatcher::run(Doorbell& bell) const {
  std::array<epoll_event, 16> events{};
  while (true) {
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), -1);
    if (count < 0 && errno != EINTR) return;
    for (int index = 0; index < count; ++index) {
      if (events[index].data.fd == stop_.get()) return;
    }
    bell.ring();
  }
}

}  // namespace funcol::detail::net
