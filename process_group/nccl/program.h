#pragma once

#include <array>
#include <cstddef>
#include <variant>
#include <vector>

#include "kernels/view.h"
#include "nccl/kernel_parameters.h"
#include "nccl/nccl_api.h"
#include "transport/transfer.h"

namespace funcol::detail::nccl {

struct NcclCall {
  // kPermute is a send if `output` is null, and otherwise a receive. Never kBarrier.
  Pattern pattern;
  ncclComm_t comm;
  const void* input;
  void* output;
  size_t count;
  // The root or the peer.
  int rank = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t op = ncclSum;
};

struct Copy {
  View source;
  View target;
};

// What one launch puts on a stream. The calls of a stage are one NCCL group, so no call may read
// the output of another in its stage.
struct Program {
  struct Stage {
    void add_copy(const View& source, const View& target) {
      auto& copy = std::get<Copy>(kernels.emplace_back());
      copy.source = source;
      copy.target = target;
    }

    std::vector<std::variant<Copy, FoldParameters>> kernels;
    std::vector<NcclCall> calls;
  };

  void clear() {
    for (Stage& stage : stages) {
      stage.kernels.clear();
      stage.calls.clear();
    }
  }

  // In each stage, kernels run before calls. The first stage packs and transfers; the second
  // unpacks or folds, and transfers again only to gather a fold's shares.
  std::array<Stage, 2> stages;
};

}  // namespace funcol::detail::nccl
