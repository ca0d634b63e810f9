#pragma once

#include <unistd.h>

#include <utility>

namespace funcol::detail {

// Puts a placeholder in each closed standard stream, on which reads and writes still fail.
// Otherwise the next descriptor that funcol or a library opens would take that number, and receive
// the program's output. Even a file that is open for a moment needs this first: while it holds the
// number, another thread would take the stream for open and leave it unreserved.
void reserve_standard_streams();

// Owns a descriptor, or none if it is negative.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  // A descriptor with the number of a standard stream is moved to another.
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

}  // namespace funcol::detail
