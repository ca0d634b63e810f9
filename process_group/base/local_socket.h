// Unix sockets that carry whole packets with descriptors, between processes of one user. Their
// names are abstract, so nothing is left in the file system.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstddef>
#include <string>
#include <vector>

#include "base/deadline.h"
#include "base/file_descriptor.h"

namespace funcol::detail {

// The kernel passes little more than this many descriptors in one packet.
inline constexpr size_t kMostPacketDescriptors = 250;

absl::StatusOr<FileDescriptor> listen_local(const std::string& name);
absl::StatusOr<FileDescriptor> connect_local(const std::string& name, const Deadline& deadline);
// The result is not valid if no client was waiting, or if the client was another user's.
absl::StatusOr<FileDescriptor> accept_local(int listener);

// send_packet and receive_packet give kUnavailable if the other end has closed.
absl::Status send_packet(int socket, const void* message, size_t bytes,
                         absl::Span<const int> descriptors, const Deadline& deadline);
// A message of any other length is an error. kResourceExhausted means that `message` arrived, but
// not all of its descriptors.
absl::StatusOr<std::vector<FileDescriptor>> receive_packet(int socket, void* message, size_t bytes,
                                                           const Deadline& deadline);

}  // namespace funcol::detail
