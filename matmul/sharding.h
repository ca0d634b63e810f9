// How a product lies on a mesh. As in an einsum, dims that go together have one label, and each
// mesh dim cuts a label: in every tensor that has the label. A result that lacks the label is
// Partial.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "funcol/mesh/placement.h"
#include "value.h"

namespace funcol::detail {

// A set of labels, as bits. The input's dim d, other than its last, is bit d.
using Labels = uint64_t;
inline constexpr Labels kRowLabel = 1;
inline constexpr Labels kInnerLabel = Labels{1} << kMaxDims;
inline constexpr Labels kColumnLabel = kInnerLabel << 1;
inline constexpr Labels kExpertLabel = kInnerLabel << 2;

// The labels of each dim of a tensor; none for a dim that is broadcast.
using DimLabels = std::vector<Labels>;

// The ranks that hold all of the tensor's shards between them; empty if it is not sharded.
absl::StatusOr<std::optional<ProcessGroup>> shard_holders(const DTensor& tensor);

class Sharding {
 public:
  // `bounds` are the experts' rows, if there are experts.
  Sharding(const Value& input, const DimLabels& input_labels, const Value& weight,
           const DimLabels& weight_labels, Dims bounds);

  // Leaves whole any of the dims that are summed over, which `value` has in the order of their
  // flattening, if a cut would fall inside a block.
  absl::Status keep_blocks_whole(const Value& value, const DimLabels& labels, Labels summed,
                                 int64_t block, bool grouped);

  // A tensor that lacks the label which a mesh dim cuts is Partial if the label is among `summed`,
  // and otherwise replicated.
  std::vector<Placement> place(const DimLabels& labels, Labels summed = 0) const;

 private:
  bool experts_have_their_rows(const Value& input, const DimLabels& input_labels,
                               const Value& weight, const DimLabels& weight_labels,
                               Dims bounds) const;
  // Each rank's shard, in row-major order.
  absl::StatusOr<std::vector<ShardExtent>> shards(const Value& value,
                                                  const DimLabels& labels) const;

  // The labels that each mesh dim cuts. Only rows and experts are ever cut together.
  std::vector<Labels> cuts_;
};

}  // namespace funcol::detail
