#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "base/file_descriptor.h"

namespace funcol::detail {

// A Unix socket that carries whole messages with descriptors, between processes of one user. The
// name is abstract, so nothing is left in the file system.
class LocalSocket {
 public:
  // The kernel passes little more than this many descriptors in one message.
  static constexpr size_t kMostDescriptors = 250;

  LocalSocket() = default;
  static absl::StatusOr<LocalSocket> listen(const std::string& name);
  static absl::StatusOr<LocalSocket> connect(const std::string& name, const Deadline& deadline);
  // The result is not valid if no client was waiting, or if the client was another user's.
  absl::StatusOr<LocalSocket> accept() const;

  bool valid() const { return descriptor_.valid(); }
  int descriptor() const { return descriptor_.get(); }

  // send and receive give kUnavailable if the other end has closed.
  absl::Status send(const void* message, size_t bytes, absl::Span<const int> descriptors,
                    const Deadline& deadline) const;
  // A message of any other length is an error. kResourceExhausted means that `message` arrived,
  // but not all of its descriptors.
  absl::StatusOr<std::vector<FileDescriptor>> receive(void* message, size_t bytes,
                                                      const Deadline& deadline) const;

 private:
  explicit LocalSocket(FileDescriptor descriptor) : descriptor_(std::move(descriptor)) {}
  static absl::StatusOr<LocalSocket> open();
  bool peer_is_same_user() const;

  FileDescriptor descriptor_;
};

}  // namespace funcol::detail
