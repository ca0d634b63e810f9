#include "base/file_descriptor.h"

#include <fcntl.h>

#include <cerrno>
#include <vector>

#include "base/status.h"

namespace funcol::detail {

void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) >= 0) continue;
    // If another thread fills this number first, the placeholder lands on a later stream or past
    // them all. An O_PATH descriptor can be neither read nor written, so it suits every stream.
    const int opened = open("/dev/null", O_PATH);
    if (opened > STDERR_FILENO) close(opened);
  }
}

FileDescriptor::FileDescriptor(int number) : number_(number) {
  if (number < 0 || number > STDERR_FILENO) return;
  const bool closes_on_exec = (fcntl(number, F_GETFD) & FD_CLOEXEC) != 0;
  number_ = fcntl(number, closes_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD, STDERR_FILENO + 1);
  close(number);
}

FileDescriptor open_probe_descriptor() {
  return open_descriptor([] { return open("/", O_PATH | O_CLOEXEC); });
}

absl::Status check_free_descriptors(int count, const std::string& action) {
  std::vector<FileDescriptor> opened(count);
  for (FileDescriptor& probe : opened) {
    probe = open_probe_descriptor();
    if (!probe.valid() && (errno == EMFILE || errno == ENFILE)) return system_error(action, errno);
  }
  return absl::OkStatus();
}

}  // namespace funcol::detail
