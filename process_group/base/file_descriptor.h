#pragma once

#include <absl/status/status.h>
#include <unistd.h>

#include <string>
#include <utility>

namespace funcol::detail {

// Opens a placeholder on each closed standard stream; reads and writes on it still fail. Otherwise
// the next descriptor that funcol or a library opens would take the stream's number and receive the
// program's output. Call this even before opening a file briefly: while that file has the number,
// another thread would think the stream open and leave it unreserved.
void reserve_standard_streams();

// Owns a file descriptor. A negative number means none.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  // If `number` belongs to a standard stream, the descriptor is moved to a higher number.
  explicit FileDescriptor(int number);
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor() {
    if (valid()) close(number_);
  }

  int get() const { return number_; }
  bool valid() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Runs `system_call`, which returns a new descriptor or -1, once the standard streams are reserved.
template <class SystemCall>
FileDescriptor open_descriptor(SystemCall system_call) {
  reserve_standard_streams();
  return FileDescriptor(system_call());
}

// Takes the lowest free number, to learn it or to count what is free. The descriptor can be neither
// read nor written, so it does no harm on a standard stream that has just been closed.
FileDescriptor open_probe_descriptor();

// Returns kResourceExhausted, with `action` as context, unless this process could open `count` more
// descriptors now. Use it where running out would otherwise look like a hang or another error.
absl::Status check_free_descriptors(int count, const std::string& action);

}  // namespace funcol::detail
