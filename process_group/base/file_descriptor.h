#pragma once

#include <unistd.h>

#include <utility>

namespace funcol::detail {

// Puts /dev/null in the place of each closed standard stream, for the direction that the stream is
// not used in, so that using it still fails. Otherwise the next descriptor that funcol or a library
// opens would take that number, and receive the program's output.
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

}  // namespace funcol::detail
