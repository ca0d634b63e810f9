#include "memory/file_lock.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/file_descriptor.h"
#include "base/status.h"

namespace funcol::detail {

FileLock::FileLock(int descriptor, int64_t byte, OnFork on_fork) {
  // The lock belongs to an open file description. Other processes share `descriptor`'s description,
  // so open a private one.
  const FileDescriptor reopened = open_descriptor(
      [&] { return open(text("/proc/self/fd/", descriptor).c_str(), O_RDONLY | O_CLOEXEC); });
  void* mapped = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, reopened.get(), 0);
  if (mapped != MAP_FAILED) {
    mapping_ = mapped;
    if (on_fork == OnFork::kStaysInParent) madvise(mapping_, 1, MADV_DONTFORK);
  }
  struct flock range = {
      .l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1, .l_pid = 0};
  fcntl(mapping_ != nullptr ? reopened.get() : descriptor, F_OFD_SETLK, &range);
}

FileLock::~FileLock() {
  if (mapping_ != nullptr && !fork_guard_.inherited()) munmap(mapping_, 1);
}

// Unlike F_OFD_GETLK, F_GETLK also finds the locks of `descriptor`'s own description.
bool FileLock::is_held(int descriptor, int64_t first, int64_t count) {
  struct flock range = {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = count, .l_pid = 0};
  return fcntl(descriptor, F_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

}  // namespace funcol::detail
