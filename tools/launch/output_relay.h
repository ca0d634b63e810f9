#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_descriptor.h"
#include "launch/rank_start.h"
#include "launch/signal_forwarding.h"

namespace funcol::tools {

// Copies the ranks' pipes to standard output and error, so that no two ranks share a line. Whole
// lines pass at once. An unfinished line, such as a prompt or a progress bar, passes after a short
// wait, and other ranks' output then waits a little for its end before it starts a new line.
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
    int rank = 0;
    std::string label;
    // What has been read and not passed on. Its first `whole` bytes end in "\n" or "\r".
    std::string held = {};
    size_t whole = 0;
    // On the clock of monotonic_now: when `whole` ceased to be 0, and when the first and the last
    // of the bytes after those were read.
    absl::Duration whole_since = {};
    absl::Duration rest_since = {};
    absl::Duration last_read = {};
    // The last read looked like a full buffer, and not like a flush.
    bool filled_buffer = false;
    // The relay has ended this source's unfinished line, and so has already written its "\n".
    bool line_was_ended = false;
  };

  // How the last write to a file ended.
  struct Cursor {
    Source* writer = nullptr;
    char last = '\n';
    // When the unfinished line first showed.
    absl::Duration since = {};
  };

  void read_rest(Source& source);
  // Returns the number of bytes read.
  size_t read_from(Source& source, absl::Duration now);
  // The next two functions pass on what is due, and return when more will be.
  absl::Duration pass_on_all(absl::Duration now);
  absl::Duration pass_on(Source& source, absl::Duration now);
  // When the source's unfinished line should show.
  absl::Duration rest_due(const Source& source);
  // When text that is `due` may be written, given the line that another source has left unfinished.
  absl::Duration turn_of(const Source& source, absl::Duration due);
  bool must_start_line(const Source& source);
  // Passes on the first `size` bytes that `source` holds, with its label before each line.
  void release(Source& source, size_t size);
  static void end_line(Cursor& cursor);
  Cursor& cursor_of(int destination);
  void write_all(int destination, std::string_view bytes);

  const SignalForwarding& signals_;
  std::vector<Source> sources_;
  bool destinations_are_one_file_;
  bool several_ranks_;
  absl::Duration next_due_ = absl::InfiniteDuration();
  // `cursors_` and `given_up_` are indexed by descriptor.
  std::array<Cursor, 3> cursors_ = {};
  std::array<bool, 3> given_up_ = {};
  absl::Status status_;
};

}  // namespace funcol::tools
