#include "launch/output_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"

namespace funcol::tools {
namespace {

constexpr std::string_view kLineEnds = "\n\r";
// A longer line is passed on in pieces, and another rank's line may then split it.
constexpr size_t kMaxHeldLineBytes = size_t{16} << 20;
// How long a reader that takes nothing can hold up a launcher that has been told to stop.
constexpr absl::Duration kStuckReaderLimit = absl::Seconds(2);

bool is_same_file(int left, int right) {
  struct stat first = {};
  struct stat second = {};
  return fstat(left, &first) == 0 && fstat(right, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

bool ends_line(char last) { return kLineEnds.find(last) != std::string_view::npos; }

}  // namespace

OutputRelay::OutputRelay(std::vector<OutputPipes> pipes, int first_rank, bool label_lines,
                         const SignalForwarding& signals)
    : signals_(signals), destinations_are_one_file_(is_same_file(STDOUT_FILENO, STDERR_FILENO)) {
  for (size_t rank = 0; rank < pipes.size(); ++rank) {
    const std::string label = label_lines ? detail::text('[', first_rank + rank, "] ") : "";
    sources_.push_back({std::move(pipes[rank].out), STDOUT_FILENO, label});
    sources_.push_back({std::move(pipes[rank].err), STDERR_FILENO, label});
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
    poll(watched.data(), watched.size(), -1);
    for (size_t index = 0; index < sources_.size(); ++index) {
      if (watched[index].revents != 0) read_from(sources_[index]);
    }
  } while (watched.back().revents == 0);
}

void OutputRelay::finish() {
  for (Source& source : sources_) drain(source);
}

void OutputRelay::replace(int local_rank, OutputPipes pipes) {
  size_t index = 2 * static_cast<size_t>(local_rank);
  for (detail::FileDescriptor* pipe : {&pipes.out, &pipes.err}) {
    Source& source = sources_[index++];
    drain(source);
    cursor_of(source.destination).writer = nullptr;
    source.pipe = std::move(*pipe);
    fcntl(source.pipe.get(), F_SETFL, O_NONBLOCK);
  }
}

void OutputRelay::say(const std::string& message) {
  end_error_line();
  write_all(STDERR_FILENO, detail::text("funcol: ", message, '\n'));
}

void OutputRelay::drain(Source& source) {
  // No more than the pipe holds, in case a process that could not be ended is still writing.
  ssize_t allowance = fcntl(source.pipe.get(), F_GETPIPE_SZ);
  while (allowance > 0) {
    const size_t size = read_from(source);
    if (size == 0) break;
    allowance -= size;
  }
  release(source, source.held.size());
}

void OutputRelay::end_error_line() {
  if (std::exchange(cursor_of(STDERR_FILENO).last, '\n') != '\n') write_all(STDERR_FILENO, "\n");
}

size_t OutputRelay::read_from(Source& source) {
  std::array<char, 65536> block;
  const ssize_t size = read(source.pipe.get(), block.data(), block.size());
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  if (size <= 0) {
    source.pipe = {};
    release(source, source.held.size());
    return 0;
  }
  const std::string_view fresh(block.data(), size);
  const size_t held_before = source.held.size();
  source.held.append(fresh);
  if (const size_t end = fresh.find_last_of(kLineEnds); end != std::string_view::npos) {
    release(source, held_before + end + 1);
  } else if (source.held.size() > kMaxHeldLineBytes) {
    release(source, source.held.size());
  }
  return size;
}

void OutputRelay::release(Source& source, size_t size) {
  if (size == 0) return;
  std::string_view text = std::string_view(source.held).substr(0, size);
  Cursor& cursor = cursor_of(source.destination);
  std::string arranged;
  if (cursor.writer != &source && !ends_line(cursor.last)) arranged += cursor.last = '\n';
  cursor.writer = &source;
  while (!text.empty()) {
    const size_t length = std::min(text.find_first_of(kLineEnds), text.size() - 1) + 1;
    const bool completes_crlf = cursor.last == '\r' && text.front() == '\n';
    if (ends_line(cursor.last) && !completes_crlf) arranged += source.label;
    arranged += text.substr(0, length);
    cursor.last = text[length - 1];
    text.remove_prefix(length);
  }
  write_all(source.destination, arranged);
  source.held.erase(0, size);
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
