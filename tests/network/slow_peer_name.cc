// Preloaded, to widen a race from microseconds to tens of milliseconds. Gloo asks for the peer's
// address just after it has connected, which fails if the peer has reset the connection in between.
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

constexpr int kAcceptDelayMilliseconds = 20;
constexpr int kRaceMilliseconds = 60;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
// Late, so that a failure here resets a connection which the peer has already found good.
[[gnu::visibility("default")]] int accept(int socket, sockaddr* address, socklen_t* length) {
  poll(nullptr, 0, kAcceptDelayMilliseconds);
  return accept4(socket, address, length, 0);
}

[[gnu::visibility("default")]] int getpeername(int socket, sockaddr* address, socklen_t* length) {
  pollfd reset{socket, 0, 0};
  poll(&reset, 1, kRaceMilliseconds);
  return static_cast<int>(syscall(SYS_getpeername, socket, address, length));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
