#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/deadline.h"
#include "base/file_descriptor.h"
#include "base/fork.h"
#include "base/socket.h"

namespace funcol::detail::net {

// A rank's one fixed address. Gloo listens anew for each connection, so a rank that wants one drops
// a note with its Gloo address here. The kernel answers the door, which tells a paused rank from a
// dead one and from one that is cut off.
class Door {
 public:
  using Note = absl::FunctionRef<void(int rank, const std::string& wire_address)>;

  // Takes only notes from the same `world`.
  static absl::StatusOr<std::unique_ptr<Door>> open(const std::string& numeric_address,
                                                    uint64_t world);
  int port() const { return port_; }

  // Gives kNotFound if that rank's process has gone.
  absl::Status knock(const SocketAddress& door, int own_rank, const std::string& wire_address,
                     const Deadline& deadline) const;

  // One thread calls it. Returns after some activity, or `limit`, or `wake`.
  void answer(absl::Duration limit, Note note);
  void wake() const;

 private:
  struct Visitor {
    FileDescriptor socket;
    Deadline deadline;
    std::string bytes;
  };

  Door(FileDescriptor listener, int port, FileDescriptor waker, uint64_t world);
  // False once the visitor is done with.
  bool hear(Visitor& visitor, Note note) const;

  FileDescriptor listener_;
  // Or a child that outlived the rank would go on answering for it.
  ClosedOnFork closed_on_fork_;
  int port_;
  FileDescriptor waker_;
  uint64_t world_;
  std::vector<Visitor> visitors_;
};

}  // namespace funcol::detail::net
