#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_set>

#include "nccl/nccl_api.h"

namespace funcol::detail::nccl {

// An NCCL communicator: a group's own, or a pair's for messages in a group that has none.
struct Comm {
  bool in_graph() const { return graphs.use_count() > 1; }

  // NCCL writes the handle once, at any moment of the set-up and from any thread.
  ncclComm_t handle = nullptr;
  // Whether the set-up has succeeded. Written by the dispatcher, under CommCache's table mutex.
  bool connected = false;
  // Each graph that captured a call holds a copy of this pointer.
  std::shared_ptr<const void> graphs = std::make_shared<char>();

  // Only the dispatcher uses the fields below. `id` is set only on the communicator's rank 0.
  ncclUniqueId id{};
  // Signatures of the collectives that have been launched, for which NCCL has therefore connected.
  std::unordered_set<uint64_t> warm;
  // For each peer in the communicator, how many messages to and from that peer have been launched.
  std::map<int, int64_t> messages;
};

}  // namespace funcol::detail::nccl
