#pragma once

#include <absl/functional/function_ref.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <exception>

#include "base/file_descriptor.h"
#include "support/checks.h"

namespace funcol::test {

// A forked child that runs `body` once its parent says so or has died, with a minute for it all.
class ForkedChild {
 public:
  explicit ForkedChild(absl::FunctionRef<void()> body) {
    std::array<int, 2> ends{};
    EXPECT(pipe(ends.data()) == 0);
    const detail::FileDescriptor waits(ends[0]);
    go_ = detail::FileDescriptor(ends[1]);
    pid_ = fork();
    EXPECT(pid_ >= 0);
    if (pid_ > 0) return;
    alarm(60);
    go_ = {};
    // `body` may close the standard streams.
    const detail::FileDescriptor errors(dup(STDERR_FILENO));
    try {
      char signal = 0;
      EXPECT(read(waits.get(), &signal, 1) >= 0);
      body();
    } catch (const std::exception& failure) {
      dprintf(errors.get(), "%s\n", failure.what());
      _exit(1);
    }
    _exit(0);
  }

  // Lets it run, and says whether its checks held.
  bool passes() const {
    int status = -1;
    return write(go_.get(), "", 1) == 1 && waitpid(pid_, &status, 0) == pid_ && status == 0;
  }

 private:
  detail::FileDescriptor go_;
  pid_t pid_ = -1;
};

}  // namespace funcol::test
