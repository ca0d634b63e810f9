// Child processes for tests. A failure of the helper itself throws, which fails the test.
#pragma once

#include <absl/time/time.h>
#include <sys/types.h>

#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "base/file_descriptor.h"

namespace funcol::test {

// Those that would make a process part of the job, if any, that the tests themselves run in.
std::vector<const char*> job_variables();

// The child gets this process's environment without job_variables, then without `unset`, then with
// `environment`.
struct ProcessOptions {
  std::vector<std::pair<std::string, std::string>> environment = {};
  std::vector<std::string> unset = {};
  // All of standard input.
  std::string input = {};
  // The working directory; this process's if empty.
  std::string directory = {};
  // From the start. A process still running then is killed, with its process group.
  absl::Duration timeout = absl::Seconds(120);
};

struct ProcessResult {
  // -1 if a signal killed the process.
  int exit_status = -1;
  int signal = 0;
  bool timed_out = false;
  std::string out;
  std::string err;
};

// For INFO(result).
std::ostream& operator<<(std::ostream& out, const ProcessResult& result);

// A running command, looked up in PATH, in a process group of its own that dies with this object.
class Subprocess {
 public:
  explicit Subprocess(const std::vector<std::string>& command, const ProcessOptions& options = {});
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  pid_t pid() const { return pid_; }
  void send_signal(int signal) const;

  // What it has written so far.
  std::string out() const;
  std::string err() const;
  // Whether `text` showed on standard output or error before the process ended or timed out.
  bool wait_for_output(std::string_view text) const;

  ProcessResult wait();

 private:
  // Leaves the process unreaped, so that its id cannot pass to another.
  std::optional<ProcessResult> peek_at_end() const;

  detail::Deadline deadline_;
  detail::FileDescriptor out_;
  detail::FileDescriptor err_;
  pid_t pid_ = -1;
};

ProcessResult run_process(const std::vector<std::string>& command,
                          const ProcessOptions& options = {});

}  // namespace funcol::test
