#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <string>

namespace funcol::test {

// The memory behind all heaps that this process has open: its own, and its host's other ranks'.
inline int64_t committed_mebibytes() {
  int64_t bytes = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const std::string name = std::filesystem::read_symlink(entry, closed);
    struct stat file = {};
    if (name.starts_with("/memfd:funcol-heap") && stat(entry.path().c_str(), &file) == 0) {
      bytes += file.st_blocks * 512;
    }
  }
  return bytes >> 20;
}

}  // namespace funcol::test
