#pragma once

#include <algorithm>
#include <cstdint>

#include "funcol/process_group/reduce_op.h"
#include "funcol/tensor.h"
#include "workload/collective.h"

namespace funcol::tools::bench {

// One line of nccl-tests' table: a collective with its size, dtype, op and root.
struct SweepPoint {
  Collective collective = Collective::kAllReduce;
  int ranks = 1;
  // Elements in one rank's part, or in the whole if there are no parts.
  int64_t count = 0;
  DType dtype = DType::kFloat32;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  // Whether a GPU reduces with NCCL's arithmetic, as the option `native` asks.
  bool native = false;

  bool reduces() const { return has(collective, CollectiveTraits::kReduces); }
  bool rooted() const { return has(collective, CollectiveTraits::kRooted); }
  // Whether the buffer holds `count` elements for each rank, and not just `count`.
  bool input_in_parts() const { return has(collective, CollectiveTraits::kSplitsInput); }
  bool output_in_parts() const { return has(collective, CollectiveTraits::kJoinsOutput); }
  bool has_parts() const { return input_in_parts() || output_in_parts(); }
  bool has_result_on(int rank) const {
    return rank == root || !has(collective, CollectiveTraits::kWritesRootOnly);
  }

  int64_t input_count() const { return input_in_parts() ? count * ranks : count; }
  int64_t output_count() const { return output_in_parts() ? count * ranks : count; }
  // The size of the larger of a rank's two buffers.
  int64_t bytes() const { return std::max(input_count(), output_count()) * element_size(dtype); }

  // Sets `count` so that bytes() is at most `size`. As in nccl-tests, a part is rounded down to 16
  // bytes.
  void set_size(int64_t size) {
    count = (has_parts() ? size / ranks / 16 * 16 : size) / element_size(dtype);
  }
};

}  // namespace funcol::tools::bench
