#include "file_calls.h"

#include <pthread.h>
#include <sys/types.h>

#include <cerrno>
#include <filesystem>
#include <utility>

namespace funcol::test {
namespace {

FileCallHook file_call_hook;
thread_local int64_t thread_bytes_read = 0;

bool in_save() {
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof(name));
  return std::string_view(name) == "funcol-save";
}

bool call_fails(const char* call, const std::string& path) {
  if (!in_save() || !file_call_hook) return false;
  errno = file_call_hook(call, path);
  return errno != 0;
}

// Leaves out sockets, pipes and the standard streams.
bool call_fails(const char* call, int descriptor) {
  if (descriptor <= 2 || !in_save()) return false;
  const auto path = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor));
  return path.is_absolute() && call_fails(call, path.string());
}

}  // namespace

WatchFileCalls::WatchFileCalls(FileCallHook hook) { file_call_hook = std::move(hook); }
WatchFileCalls::~WatchFileCalls() { file_call_hook = nullptr; }

int64_t bytes_read() { return thread_bytes_read; }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names.
extern "C" {
int __real_fsync(int descriptor);
int __real_mkdir(const char* path, mode_t mode);
ssize_t __real_pread(int descriptor, void* out, size_t bytes, off_t offset);
int __real_rename(const char* from, const char* to);
int __real_rmdir(const char* path);
int __real_unlink(const char* path);
ssize_t __real_write(int descriptor, const void* data, size_t bytes);

int __wrap_fsync(int descriptor) {
  return call_fails("fsync", descriptor) ? -1 : __real_fsync(descriptor);
}
int __wrap_mkdir(const char* path, mode_t mode) {
  return call_fails("mkdir", path) ? -1 : __real_mkdir(path, mode);
}
ssize_t __wrap_pread(int descriptor, void* out, size_t bytes, off_t offset) {
  const ssize_t count = __real_pread(descriptor, out, bytes, offset);
  thread_bytes_read += count;
  return count;
}
int __wrap_rename(const char* from, const char* to) {
  return call_fails("rename", to) ? -1 : __real_rename(from, to);
}
int __wrap_rmdir(const char* path) { return call_fails("rmdir", path) ? -1 : __real_rmdir(path); }
int __wrap_unlink(const char* path) {
  return call_fails("unlink", path) ? -1 : __real_unlink(path);
}
ssize_t __wrap_write(int descriptor, const void* data, size_t bytes) {
  return call_fails("write", descriptor) ? -1 : __real_write(descriptor, data, bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace funcol::test
