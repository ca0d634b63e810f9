// How a product lies on a mesh. As in an einsum, dims that go together have one label, and each
// mesh dim cuts a label: in every tensor that has the label. A result that lacks the label is
// Partial.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "funcol/mesh/dtensor.h"

namespace funcol::detail {

// A set of labels, as bits. The input's dim d, other than its last, is bit d.
using Labels = uint64_t;
inline constexpr Labels kRowLabel = 1;
inline constexpr Labels kInnerLabel = Labels{1} << kMaxDims;
inline constexpr Labels kColumnLabel = kInnerLabel << 1;
inline constexpr Labels kExpertLabel = kInnerLabel << 2;
inline constexpr Labels kBatchLabel = kInnerLabel << 3;

// The labels of each dim of a tensor; none for a dim that is broadcast.
using DimLabels = std::vector<Labels>;

// An operand or a result of a product: a DTensor, or a tensor, which counts as a DTensor on a mesh
// with no dims.
struct Value {
  explicit Value(Tensor tensor) : piece(std::move(tensor)) {}
  explicit Value(DTensor tensor) : piece(tensor.to_local()), spread(std::move(tensor)) {}

  Dims shape() const { return spread ? spread->shape() : piece.shape(); }
  Placements placements() const { return spread ? spread->placements() : Placements(); }

  Tensor piece;
  // Empty for a tensor.
  std::optional<DTensor> spread;
  // Set only for an operand.
  DimLabels labels;
};

// The ranks that hold all of the tensor's shards between them; empty if it is not sharded, or if
// this rank is outside its mesh.
absl::StatusOr<std::optional<ProcessGroup>> shard_holders(const DTensor& tensor);

// Each rank's shard, in row-major order.
std::vector<ShardExtent> all_shards(const Layout& layout);

class Sharding {
 public:
  // `bounds` are the experts' rows, if there are experts.
  Sharding(const Value& input, const Value& weight, Dims bounds);

  // Leaves whole any of the dims that are summed over, which `value` has in the order of their
  // flattening, if a cut would fall inside a block.
  void keep_blocks_whole(const Value& value, Labels summed, int64_t block, bool grouped);
  void leave_whole(Labels label);

  // A tensor that lacks the label which a mesh dim cuts is Partial if the label is among `summed`,
  // and otherwise replicated.
  std::vector<Placement> place(const DimLabels& labels, Labels summed = 0) const;

 private:
  bool experts_have_their_rows(const Value& input, const Value& weight, Dims bounds) const;
  // Makes plain shards of all sections and sizes, unless they fit both operands. They may not once
  // an earlier cut of their dim has changed.
  void fit_shards();
  std::vector<ShardExtent> shards(const Value& value) const;

  // The labels that each mesh dim cuts. Only rows and experts are ever cut together.
  std::vector<Labels> cuts_;
  // For each mesh dim, how it cuts the label that the weight's own shard cuts, and any other.
  struct Shards {
    Labels in_weight;
    Placement of_weight;
    Placement of_input;
  };
  std::vector<Shards> shards_;
  // The layouts of the operands, and their labels.
  std::vector<std::pair<Layout, DimLabels>> operands_;
};

}  // namespace funcol::detail
