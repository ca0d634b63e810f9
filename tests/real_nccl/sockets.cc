// Wraps NCCL's socket calls, with two changes. A call that finds nothing sleeps, since NCCL's
// spinning starves other ranks where cores are few. A call that finds something is counted, so that
// a test can stop a rank at each step of a set-up.
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "real_library.h"
#include "simulator/machine.h"

namespace funcol::real_nccl {
namespace {

template <class Result>
Result after_socket_call(Result result) {
  constexpr int kNapMicroseconds = 50;
  const int error = errno;
  if (result >= 0) {
    const std::lock_guard lock(simulator::machine().mutex);
    simulator::count_call();
  } else if (error == EAGAIN) {
    usleep(kNapMicroseconds);
  }
  errno = error;
  return result;
}

ssize_t receive_bytes(int socket, void* data, size_t bytes, int flags) {
  return after_socket_call(recv(socket, data, bytes, flags));
}

int accept_connection(int socket, sockaddr* address, socklen_t* length) {
  return after_socket_call(accept(socket, address, length));
}

}  // namespace

Replacements socket_functions() { return {{"recv", receive_bytes}, {"accept", accept_connection}}; }

}  // namespace funcol::real_nccl
