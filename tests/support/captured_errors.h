#pragma once

#include <absl/strings/str_split.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/file_descriptor.h"
#include "support/checks.h"

namespace funcol::test {

// Takes in what the process writes to standard error while it lives.
class CapturedErrors {
 public:
  CapturedErrors() { EXPECT(dup2(file_.get(), STDERR_FILENO) == STDERR_FILENO); }
  CapturedErrors(const CapturedErrors&) = delete;
  CapturedErrors& operator=(const CapturedErrors&) = delete;
  ~CapturedErrors() { dup2(original_.get(), STDERR_FILENO); }

  // The lines so far about errors that nobody collected.
  std::vector<std::string> lines() const {
    std::string written(lseek(file_.get(), 0, SEEK_CUR), '\0');
    EXPECT(pread(file_.get(), written.data(), written.size(), 0) == std::ssize(written));
    std::vector<std::string> lines = absl::StrSplit(written, '\n');
    std::erase_if(lines, [](const std::string& line) {
      return line.find("nobody collected") == std::string::npos;
    });
    return lines;
  }

 private:
  detail::FileDescriptor original_{dup(STDERR_FILENO)};
  detail::FileDescriptor file_{memfd_create("standard error", MFD_CLOEXEC)};
};

}  // namespace funcol::test
