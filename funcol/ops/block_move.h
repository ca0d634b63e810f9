// A collective in which each rank holds one region of a global tensor, and wants another.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/types/span.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ops/region.h"
#include "transport/transfer.h"

namespace funcol::detail {

// Boxes that are one box, moved on by equal steps along one dim.
struct Progression {
  int dim = 0;
  int64_t step = 0;
};

// Boxes of a local tensor, which travel one after another.
using Boxes = absl::InlinedVector<Box, 1>;

// The boxes of a local tensor that one side of a transfer reads or writes.
struct BoxSide {
  // The piece for each rank, if the move is uneven and cuts this side. Otherwise rank 0's piece,
  // from which `progression` leads to each next rank's. Empty on a rank that does not use the side.
  std::vector<Boxes> pieces = {};
  Progression progression = {};
  // Whether every box is known to have elements, and all indices of each dim but the first.
  bool whole_rows = false;
};

// One rank's part in the collective.
struct BlockMove {
  // `held` and `wanted` have a region for each rank of the group, and `pattern` fits them. Unless
  // the pattern cuts its output, what a rank wants must be one box of each sender's piece. Where
  // the regions are regular, the move takes the form that NCCL has a collective for.
  BlockMove(Pattern kind, absl::Span<const Region> held, absl::Span<const Region> wanted, int rank,
            int root_rank);
  // An uneven all-to-all among `ranks` ranks, whose pieces are all empty so far.
  BlockMove(int ranks, DimVector shape);

  Pattern pattern = Pattern::kAllToAll;
  int root = 0;
  // The same on all ranks.
  bool uneven = true;
  // For a group of one: the result is the whole input.
  bool keeps_all = false;
  // The same on all ranks. In a list, a large move has a transfer of its own, since peers can read
  // in place only a piece that is one view.
  bool large = false;
  BoxSide sent;
  BoxSide received;
  DimVector result_shape;

  ReduceOp op = ReduceOp::kSum;
  // From the input's dtype to the result's.
  Conversion conversion;
  // What the move is for, as a hash that all ranks share and in words.
  uint64_t signature = 0;
  std::string purpose;
};

// A move for each tensor of a list, or null for a tensor that is passed on as it is.
using BlockMoves = absl::InlinedVector<std::shared_ptr<const BlockMove>, 1>;

// Whether the move's result may be the very storage of `input`.
bool can_share_input(const BlockMove& move, const TensorState& input);

}  // namespace funcol::detail
