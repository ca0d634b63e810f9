#include "launch/output_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"

namespace funcol::tools {
namespace {

constexpr std::string_view kLineEnds = "\n\r";
// A longer line is passed on in pieces, and another rank's line may then split it.
constexpr size_t kMaxHeldLineBytes = size_t{16} << 20;
// An unfinished line shows once its rank has written nothing for this long.
constexpr absl::Duration kQuietTime = absl::Milliseconds(100);
// How long an unfinished line is held while it grows, and how long other output waits for its end.
constexpr absl::Duration kLongestHold = absl::Milliseconds(500);
// C, C++ and Python write a full buffer as a block of at least this size, which can end in the
// middle of a line. That line's end comes only with the next block, and showing its start would let
// other ranks split it.
constexpr ssize_t kSmallestBufferBytes = 4096;
// How long a reader that takes nothing can hold up a launcher that has been told to stop.
constexpr absl::Duration kStuckReaderLimit = absl::Seconds(2);

bool is_same_file(int left, int right) {
  struct stat first = {};
  struct stat second = {};
  return fstat(left, &first) == 0 && fstat(right, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

bool ends_line(char last) { return kLineEnds.find(last) != std::string_view::npos; }

// The length of `text` without the start of a UTF-8 character whose other bytes have yet to come.
size_t whole_characters(std::string_view text) {
  for (size_t present = 1; present <= std::min<size_t>(text.size(), 3); ++present) {
    const int ones = std::countl_one(static_cast<uint8_t>(text[text.size() - present]));
    if (ones == 1) continue;
    return ones <= 4 && std::cmp_greater(ones, present) ? text.size() - present : text.size();
  }
  return text.size();
}

}  // namespace

OutputRelay::OutputRelay(std::vector<OutputPipes> pipes, int first_rank, bool label_lines,
                         const SignalForwarding& signals)
    : signals_(signals),
      destinations_are_one_file_(is_same_file(STDOUT_FILENO, STDERR_FILENO)),
      several_ranks_(pipes.size() > 1) {
  for (int rank = 0; rank < std::ssize(pipes); ++rank) {
    const std::string label = label_lines ? detail::text('[', first_rank + rank, "] ") : "";
    sources_.push_back({std::move(pipes[rank].out), STDOUT_FILENO, rank, label});
    sources_.push_back({std::move(pipes[rank].err), STDERR_FILENO, rank, label});
  }
  std::erase_if(sources_, [](const Source& source) { return !source.pipe.valid(); });
  for (const Source& source : sources_) fcntl(source.pipe.get(), F_SETFL, O_NONBLOCK);
}

void OutputRelay::relay_until_readable(int descriptor) {
  std::vector<pollfd> watched;
  do {
    watched.clear();
    for (const Source& source : sources_) watched.push_back({source.pipe.get(), POLLIN, 0});
    watched.push_back({descriptor, POLLIN, 0});
    poll(watched.data(), watched.size(),
         detail::Deadline(next_due_ - detail::monotonic_now()).poll_milliseconds());
    // One time for the whole pass, so that a slow reader does not make the ranks look quiet.
    const absl::Duration now = detail::monotonic_now();
    for (size_t index = 0; index < sources_.size(); ++index) {
      if (watched[index].revents != 0) read_from(sources_[index], now);
    }
    next_due_ = pass_on_all(now);
  } while (watched.back().revents == 0);
}

void OutputRelay::finish() {
  for (Source& source : sources_) read_rest(source);
  pass_on_all(absl::InfiniteDuration());
}

void OutputRelay::replace(int local_rank, OutputPipes pipes) {
  size_t index = 2 * static_cast<size_t>(local_rank);
  for (detail::FileDescriptor* pipe : {&pipes.out, &pipes.err}) {
    Source& source = sources_[index++];
    read_rest(source);
    release(source, source.held.size());
    if (Cursor& cursor = cursor_of(source.destination); cursor.writer == &source) {
      cursor.writer = nullptr;
    }
    source.line_was_ended = false;
    source.pipe = std::move(*pipe);
    fcntl(source.pipe.get(), F_SETFL, O_NONBLOCK);
  }
}

void OutputRelay::say(const std::string& message) {
  end_error_line();
  write_all(STDERR_FILENO, detail::text("funcol: ", message, '\n'));
}

void OutputRelay::read_rest(Source& source) {
  // No more than the pipe holds, in case a process that could not be ended is still writing.
  ssize_t allowance = fcntl(source.pipe.get(), F_GETPIPE_SZ);
  while (allowance > 0) {
    const size_t size = read_from(source, detail::monotonic_now());
    if (size == 0) break;
    allowance -= size;
  }
  source.pipe = {};
}

void OutputRelay::end_error_line() {
  Cursor& cursor = cursor_of(STDERR_FILENO);
  if (cursor.last == '\n') return;
  end_line(cursor);
  write_all(STDERR_FILENO, "\n");
}

size_t OutputRelay::read_from(Source& source, absl::Duration now) {
  std::array<char, 65536> block;
  const ssize_t size = read(source.pipe.get(), block.data(), block.size());
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  if (size <= 0) {
    source.pipe = {};
    return 0;
  }
  const std::string_view fresh(block.data(), size);
  if (source.held.size() == source.whole) source.rest_since = now;
  if (const size_t end = fresh.find_last_of(kLineEnds); end != std::string_view::npos) {
    if (source.whole == 0) source.whole_since = now;
    source.whole = source.held.size() + end + 1;
    source.rest_since = now;
  }
  source.held.append(fresh);
  source.last_read = now;
  source.filled_buffer = size >= kSmallestBufferBytes;
  return size;
}

absl::Duration OutputRelay::pass_on_all(absl::Duration now) {
  // Unfinished lines go first, since their ends may be what the other sources wait for.
  for (const Cursor& cursor : cursors_) {
    if (cursor.writer != nullptr && cursor.last != '\n') pass_on(*cursor.writer, now);
  }
  absl::Duration next = absl::InfiniteDuration();
  for (Source& source : sources_) next = std::min(next, pass_on(source, now));
  return next;
}

absl::Duration OutputRelay::pass_on(Source& source, absl::Duration now) {
  if (source.whole > 0) {
    if (const absl::Duration turn = turn_of(source, source.whole_since); now < turn) return turn;
    release(source, source.whole);
  }
  const size_t size = source.pipe.valid() ? whole_characters(source.held) : source.held.size();
  if (size == 0) return absl::InfiniteDuration();
  if (const absl::Duration turn = turn_of(source, rest_due(source)); now < turn) return turn;
  release(source, size);
  return absl::InfiniteDuration();
}

absl::Duration OutputRelay::rest_due(const Source& source) {
  const Cursor& cursor = cursor_of(source.destination);
  const bool continues_line = cursor.writer == &source && cursor.last != '\n';
  if (continues_line || !source.pipe.valid() || source.held.size() > kMaxHeldLineBytes) {
    return source.last_read;
  }
  if (source.filled_buffer && several_ranks_) return absl::InfiniteDuration();
  return std::min(source.last_read + kQuietTime, source.rest_since + kLongestHold);
}

absl::Duration OutputRelay::turn_of(const Source& source, absl::Duration due) {
  const Cursor& cursor = cursor_of(source.destination);
  const bool waits = must_start_line(source) && cursor.writer != nullptr &&
                     cursor.writer->pipe.valid() && source.held.size() <= kMaxHeldLineBytes;
  return waits ? std::max(due, std::min(due, cursor.since) + kLongestHold) : due;
}

// After "\r" a rank may write over its own line from its other stream, as tqdm.write does.
bool OutputRelay::must_start_line(const Source& source) {
  const Cursor& cursor = cursor_of(source.destination);
  if (cursor.last == '\n' || cursor.writer == &source) return false;
  return cursor.last != '\r' || cursor.writer == nullptr || cursor.writer->rank != source.rank;
}

void OutputRelay::release(Source& source, size_t size) {
  std::string_view text = std::string_view(source.held).substr(0, size);
  if (size > 0 && std::exchange(source.line_was_ended, false) && text.front() == '\n') {
    text.remove_prefix(1);
  }
  if (!text.empty()) {
    Cursor& cursor = cursor_of(source.destination);
    std::string arranged;
    if (must_start_line(source)) {
      end_line(cursor);
      arranged += '\n';
    }
    cursor.writer = &source;
    bool new_line = false;
    while (!text.empty()) {
      const size_t length = std::min(text.find_first_of(kLineEnds), text.size() - 1) + 1;
      const bool completes_crlf = cursor.last == '\r' && text.front() == '\n';
      if (ends_line(cursor.last) && !completes_crlf) arranged += source.label;
      arranged += text.substr(0, length);
      new_line |= std::exchange(cursor.last, text[length - 1]) == '\n';
      text.remove_prefix(length);
    }
    write_all(source.destination, arranged);
    if (new_line) cursor.since = detail::monotonic_now();
  }
  source.held.erase(0, size);
  source.whole = 0;
}

void OutputRelay::end_line(Cursor& cursor) {
  if (cursor.writer != nullptr) cursor.writer->line_was_ended = true;
  cursor.last = '\n';
}

OutputRelay::Cursor& OutputRelay::cursor_of(int destination) {
  return cursors_[destinations_are_one_file_ ? STDOUT_FILENO : destination];
}

void OutputRelay::write_all(int destination, std::string_view bytes) {
  while (!bytes.empty() && !given_up_[destination]) {
    const detail::Deadline stuck(kStuckReaderLimit);
    if (absl::IsDeadlineExceeded(detail::wait_for_descriptor(destination, POLLOUT, stuck))) {
      given_up_[destination] = signals_.stop_signal() != 0;
      continue;
    }
    // A writable pipe takes this much without blocking.
    const ssize_t size = write(destination, bytes.data(), std::min<size_t>(bytes.size(), PIPE_BUF));
    if (size >= 0) {
      bytes.remove_prefix(size);
    } else if (const int error = errno; error != EINTR && error != EAGAIN) {
      given_up_[destination] = true;
      if (error == EPIPE) return;
      status_.Update(detail::system_error("cannot pass on the ranks' output", error));
    }
  }
}

}  // namespace funcol::tools
