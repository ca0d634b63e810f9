#pragma once

#include <absl/status/status.h>

#include <compare>
#include <cstdint>

#include "base/checks.h"

namespace funcol::detail {

// Which of a group's queues a call takes.
struct Route {
  enum class Kind : uint8_t { kCollective, kSend, kRecv };

  static Route send_to(int peer) { return {Kind::kSend, peer}; }
  static Route recv_from(int peer) { return {Kind::kRecv, peer}; }
  absl::Status check(int size) const {
    if (kind == Kind::kCollective) return absl::OkStatus();
    return check_rank(kind == Kind::kSend ? "destination" : "source", peer, size);
  }
  friend auto operator<=>(const Route&, const Route&) = default;

  Kind kind = Kind::kCollective;
  int peer = 0;
};

}  // namespace funcol::detail
