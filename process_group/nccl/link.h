#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_set>

#include "nccl/nccl_api.h"

namespace funcol::detail::nccl {

// A communicator: a group's, or that of two ranks in a group that has none.
struct Link {
  bool in_graph() const { return graphs.use_count() > 1; }

  // NCCL writes it once, at any moment of the set-up and from any thread.
  ncclComm_t comm = nullptr;
  // The set-up has succeeded. The launcher sets it, under the mutex of Links' table.
  bool connected = false;
  // A copy is with each graph that captured a call.
  std::shared_ptr<const void> graphs = std::make_shared<char>();

  // The rest is the launcher's own. The id is set only on the rank that makes it.
  ncclUniqueId id{};
  // Signatures of the collectives that have been launched, for which NCCL has therefore connected.
  std::unordered_set<uint64_t> warm;
  // By rank of the communicator, the messages to and from it that have been launched.
  std::map<int, int64_t> messages;
};

}  // namespace funcol::detail::nccl
