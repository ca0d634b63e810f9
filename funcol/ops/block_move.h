// A collective in which each rank holds one box of a global tensor, and wants another.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/types/span.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tensor/tensor_state.h"
#include "transport/transfer.h"

namespace funcol::detail {

struct Interval {
  int64_t length() const { return end - begin; }
  bool covers(const Interval& other) const { return begin <= other.begin && other.end <= end; }
  friend bool operator==(const Interval&, const Interval&) = default;

  int64_t begin = 0;
  int64_t end = 0;
};

// Indices of a tensor, with an interval for each dim.
using Box = absl::InlinedVector<Interval, 4>;

Box whole_box(Dims shape);
DimVector shape_of(const Box& box);
int64_t volume(const Box& box);
Box intersect(const Box& left, const Box& right);

// Boxes that are one box, moved on by equal steps along one dim.
struct Progression {
  int dim = 0;
  int64_t step = 0;
};

// The boxes of a local tensor that one side of a transfer reads or writes.
struct BoxSide {
  void add_to(Side& side, const TensorState& tensor, const Conversion& conversion) const;

  // A box for each rank if `listed`. Otherwise rank 0's box, from which `progression` leads to each
  // next rank's. Empty on a rank that does not use the side.
  std::vector<Box> boxes = {};
  bool listed = false;
  Progression progression = {};
};

// One rank's part in the collective.
struct BlockMove {
  // `held` and `wanted` have a box for each rank of the group, in global indices, and `pattern`
  // fits them. Where the boxes are regular, the move takes the form that NCCL has a collective for.
  BlockMove(Pattern kind, absl::Span<const Box> held, absl::Span<const Box> wanted, int rank,
            int root_rank);

  Pattern pattern;
  int root;
  // The same on all ranks.
  bool uneven = false;
  // For a group of one: the result is the whole input.
  bool keeps_all;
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

}  // namespace funcol::detail
