#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <string>
#include <string_view>
#include <utility>

#include "base/file_descriptor.h"

namespace funcol::tools {

// Messages over one end of a socket pair, between processes of this program.
class MessageSocket {
 public:
  MessageSocket() = default;
  explicit MessageSocket(detail::FileDescriptor socket) : socket_(std::move(socket)) {}
  // The two ends stay open across exec.
  static absl::StatusOr<std::pair<MessageSocket, MessageSocket>> make_pair();

  int descriptor() const { return socket_.get(); }
  absl::Status send(std::string_view message,
                    absl::Duration limit = absl::InfiniteDuration()) const;
  // kUnavailable once every copy of the other end is closed.
  absl::StatusOr<std::string> receive(absl::Duration limit) const;
  // Also gives up, with kCancelled, once an interruption is overdue.
  absl::StatusOr<std::string> receive_until_interrupted(absl::Duration limit) const;

 private:
  detail::FileDescriptor socket_;
};

}  // namespace funcol::tools
