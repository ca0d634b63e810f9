// Lets a test watch and fail the library's calls on files, which the linker sends here.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace funcol::test {

// Runs before each write, fsync, mkdir, rename, unlink and rmdir of a save, on the save's thread.
// It returns 0, or else the errno with which the call is to fail.
using FileCallHook = std::function<int(const std::string& call, const std::string& path)>;

// Make it and destroy it while no save is running.
class WatchFileCalls {
 public:
  explicit WatchFileCalls(FileCallHook hook);
  WatchFileCalls(const WatchFileCalls&) = delete;
  WatchFileCalls& operator=(const WatchFileCalls&) = delete;
  ~WatchFileCalls();
};

// What this thread has read with pread so far.
int64_t bytes_read();

}  // namespace funcol::test
