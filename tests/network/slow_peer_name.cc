// Preloaded, to widen a race from microseconds to 50 ms. Gloo asks for the peer's address just
// after it has connected, which fails if the peer has reset the connection in between.
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
[[gnu::visibility("default")]] int getpeername(int socket, sockaddr* address, socklen_t* length) {
  constexpr int kRaceMilliseconds = 50;
  pollfd reset{socket, 0, 0};
  poll(&reset, 1, kRaceMilliseconds);
  return static_cast<int>(syscall(SYS_getpeername, socket, address, length));
}
