#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "net/connection.h"

namespace funcol::detail::net {

// Messages of any length over a connection. It keeps a copy of each until the message has left.
class MessageStream {
 public:
  explicit MessageStream(std::unique_ptr<Connection> connection);

  const Connection& connection() const { return *connection_; }

  void send(const std::string& message);
  // Whether all messages have left this process.
  bool flush();
  // Appends the whole messages that have arrived.
  void take_received(std::vector<std::string>& messages);

 private:
  void drain();

  // Messages travel as their length and their bytes, cut into frames.
  std::deque<std::string> unsent_frames_;
  std::vector<std::byte> frame_;
  std::string received_;
  // Last, so that it ends before the memory that it uses.
  std::unique_ptr<Connection> connection_;
};

}  // namespace funcol::detail::net
