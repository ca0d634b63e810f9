#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "funcol/matmul.h"
#include "mesh_call.h"
#include "mxfp8_layout.h"
#include "sharding.h"

namespace funcol::detail {

// The weight is [K, N], [N, K], [E, K, N] or [B, K, N]. A wrapper sees a batch as equal groups.
enum class Form : uint8_t { kMm, kLinear, kGrouped, kBatched };

// One product and its backward pass: the one route to a wrapper, for plain and sharded operands.
class Multiplication {
 public:
  struct Request {
    const char* name;
    Form form;
    Dims offsets;
    SourceLocation where;
  };

  // `gradient` is the result's gradient. `on_mesh` outlives the Multiplication.
  Multiplication(const Request& request, const ProductOptions& options, const MeshCall& on_mesh,
                 Value input, Value weight, std::optional<Value> bias,
                 std::optional<Value> gradient);

  // Must succeed before anything below is called.
  absl::Status check();

  // Offsets and wrappers change a product, but show in no layout that a collective would compare.
  bool needs_comparing() const;
  // The operands' global descriptions and the offsets.
  std::string arguments() const;

  absl::StatusOr<Value> forward();
  // Each gradient needs the result's gradient, and `bias_gradient` needs a bias.
  absl::StatusOr<Value> input_gradient();
  absl::StatusOr<Value> weight_gradient();
  absl::StatusOr<Value> bias_gradient();

 private:
  absl::Status unpack_weight();
  absl::Status label_dims();
  absl::Status label_bias();
  absl::Status read_offsets();
  absl::Status check_kinds();
  absl::Status choose_dtype();
  // Whether the weight's codes, if any, serve a product that sums over that label.
  absl::Status check_block_direction(Labels summed) const;
  absl::Status in_context(const absl::Status& status) const;

  absl::Status add_bias(Tensor& result, Placements placements, const Sharding& sharding);
  Sharding sharding_for(const Value& summed_in, Labels summed) const;
  absl::StatusOr<Factor> place(Value& operand, const Sharding& sharding) const;
  // The weight's matrices, with the dim that is `summed` over as their rows.
  absl::StatusOr<Factor> place_weight(Labels summed, const Sharding& sharding);
  // Empty if the sharding would cut the weight where its codes cannot be.
  std::optional<std::vector<Placement>> place_codes(const Sharding& sharding) const;
  absl::Status move(Value& operand, Placements placements) const;
  // The operand's piece, with zeros for whatever no rank's part of a grouped product uses. The
  // piece is copied only if some of it is unused, and keeps its wrapper.
  absl::StatusOr<Tensor> without_unused(const Value& operand) const;
  // As a matrix with all of its leading dims as rows.
  absl::StatusOr<Factor> place_rows(Value& operand, const Sharding& sharding) const;
  absl::StatusOr<Tensor> multiply(Product::Pass pass, Factor left, Factor right,
                                  const Sharding& sharding) const;
  absl::StatusOr<std::vector<int64_t>> local_bounds(const Sharding& sharding) const;
  absl::StatusOr<ShardExtent> own_shard(Dims shape, Placements placements) const;
  // Whether the operands' mesh leaves this rank out, and its result if so.
  bool is_outside() const { return input_.spread && !input_.spread->mesh().contains_this_rank(); }
  absl::StatusOr<Value> empty_result(Dims shape, Placements placements) const;
  absl::StatusOr<Value> spread_result(Tensor piece, Dims shape, Placements placements) const;
  // `piece` may have any shape with the right elements.
  absl::StatusOr<Value> assemble(const Tensor& piece, Dims shape, Placements placements) const;

  Request request_;
  ProductOptions options_;
  const MeshCall& on_mesh_;
  // The operands, as they were last placed.
  Value input_;
  Value weight_;
  std::optional<Value> bias_;
  std::optional<Value> gradient_;
  // If the weight was given as MXFP8 codes. `weight_` then has only its shape and layout.
  std::optional<Value> codes_;

  std::vector<int64_t> bounds_;
  std::vector<int64_t> result_shape_;
  DimLabels result_labels_;
  DType dtype_ = DType::kFloat32;
  std::shared_ptr<const Wrapper> wrapper_;
  std::optional<Sharding> sharding_;
};

}  // namespace funcol::detail
