#pragma once

#include <absl/status/status.h>

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_descriptor.h"
#include "launch/rank_start.h"
#include "launch/signal_forwarding.h"

namespace funcol::tools {

// Copies the ranks' pipes to standard output and error, a whole line at a time. A line ends in "\n"
// or, for progress displays, in "\r".
class OutputRelay {
 public:
  OutputRelay(std::vector<OutputPipes> pipes, int first_rank, bool label_lines,
              const SignalForwarding& signals);

  void relay_until_readable(int descriptor);
  // Passes on what is left in the pipes, and last lines that have no end.
  void finish();
  // Finishes the pipes of a rank that is restarted, and takes its new pipes.
  void replace(int local_rank, OutputPipes pipes);
  // Writes a line of the launcher's own to standard error.
  void say(const std::string& message);
  // So that a message of the launcher's own starts a line.
  void end_error_line();

  // The first failure to write. A reader that has gone away, such as `head`, does not count.
  const absl::Status& status() const { return status_; }

 private:
  struct Source {
    detail::FileDescriptor pipe;
    int destination = 0;
    std::string label;
    // The start of a line.
    std::string held = {};
  };

  // How the last write to a file ended.
  struct Cursor {
    const Source* writer = nullptr;
    char last = '\n';
  };

  void drain(Source& source);
  // Returns the number of bytes read.
  size_t read_from(Source& source);
  // Passes on the first `size` bytes that `source` holds, with its label before each line.
  void release(Source& source, size_t size);
  Cursor& cursor_of(int destination);
  void write_all(int destination, std::string_view bytes);

  const SignalForwarding& signals_;
  std::vector<Source> sources_;
  bool destinations_are_one_file_;
  // `cursors_` and `given_up_` are indexed by descriptor.
  std::array<Cursor, 3> cursors_ = {};
  std::array<bool, 3> given_up_ = {};
  absl::Status status_;
};

}  // namespace funcol::tools
