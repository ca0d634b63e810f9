#pragma once

#include <absl/status/status.h>
#include <absl/time/clock.h>

#include <algorithm>

#include "base/deadline.h"
#include "base/status.h"

namespace funcol::detail::store {

// Repeats `serve`, which starts a TcpStoreServer, while the server's host name does not resolve. A
// scheduler may publish a host's name only after it has started the host's processes.
template <class Serve>
auto serve_once_resolved(const Deadline& deadline, Serve serve) -> decltype(serve()) {
  constexpr absl::Duration kPause = absl::Milliseconds(100);
  while (true) {
    auto server = serve();
    if (!absl::IsNotFound(server.status())) return server;
    if (deadline.passed()) {
      return absl::DeadlineExceededError(
          text("the store's host got no address in time: ", server.status().message()));
    }
    absl::SleepFor(std::min(kPause, deadline.remaining()));
  }
}

}  // namespace funcol::detail::store
