#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/engine.h"

namespace funcol::detail::nccl {

// A meeting of the ranks of a communicator that are on this host, which outlasts their group.
class HostBarrier {
 public:
  // For a communicator of one rank.
  HostBarrier() = default;
  // For the communicator of the whole group, or that of this rank and `peer`.
  HostBarrier(const Communicator& group, std::optional<int> peer);

  // True once each rank has called this or gone, and false if `give_up` says so first.
  bool wait(absl::FunctionRef<bool()> give_up) const;

 private:
  std::weak_ptr<Engine> engine_;
  uint64_t key_ = 0;
  std::vector<int> world_ranks_;
  int rank_ = 0;
};

}  // namespace funcol::detail::nccl
