#pragma once

#include <string>

namespace funcol::detail::net {

// How a part of the control plane reaches the same part on other ranks of the world. Messages
// between two ranks arrive in order. No call blocks, and none calls back.
class Outbox {
 public:
  virtual ~Outbox() = default;
  virtual void send(int rank, const std::string& message) = 0;
  // On every link that there is.
  virtual void send_to_all(const std::string& message) = 0;
  // Ends the link to `rank` for good.
  virtual void drop(int rank) = 0;
};

}  // namespace funcol::detail::net
