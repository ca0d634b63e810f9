// Preloaded, to widen a race in Linux from nanoseconds to 100 ms. A read of a SOCK_SEQPACKET socket
// looks for a message and then for a hang-up, so it misses a message that comes between the two.
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

constexpr int kRaceMilliseconds = 100;

bool sees_only_hang_up(int socket) {
  int type = 0;
  socklen_t length = sizeof type;
  pollfd message{socket, POLLIN, 0};
  pollfd hang_up{socket, POLLRDHUP, 0};
  return getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &length) == 0 && type == SOCK_SEQPACKET &&
         poll(&message, 1, 0) == 0 && poll(&hang_up, 1, kRaceMilliseconds) == 1;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
[[gnu::visibility("default")]] ssize_t recv(int socket, void* data, size_t bytes, int flags) {
  if (sees_only_hang_up(socket)) return 0;
  return recvfrom(socket, data, bytes, flags, nullptr, nullptr);
}

[[gnu::visibility("default")]] ssize_t recvmsg(int socket, msghdr* header, int flags) {
  if (!sees_only_hang_up(socket)) return syscall(SYS_recvmsg, socket, header, flags);
  header->msg_controllen = 0;
  return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
