#pragma once

#include <cstdint>

#include "base/fork.h"

namespace funcol::detail {

// A shared lock on one byte of a file, which shows other processes that the holder is alive. The
// kernel drops the lock when the holder exits, is killed or calls exec.
//
// The lock is kept by a mapping rather than a descriptor, so it survives a program that closes all
// of its descriptors. If the file cannot be reopened, the lock lasts as long as the file.
class FileLock {
 public:
  enum class OnFork : uint8_t { kStaysInParent, kCopiedToChild };

  FileLock(int descriptor, int64_t byte, OnFork on_fork = OnFork::kStaysInParent);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  // Whether any process, this one included, locks one of `count` bytes. A count of 0 means all
  // from `first` on. True if the system cannot tell.
  static bool is_held(int descriptor, int64_t first, int64_t count);

 private:
  ForkGuard fork_guard_;
  void* mapping_ = nullptr;
};

}  // namespace funcol::detail
