#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#include "funcol/process_group/reduce_op.h"

namespace funcol {

// How a tensor lies along one dim of a mesh. Write Shard(0), Replicate(), Partial() or
// StridedShard(0, 4).
class Placement {
 public:
  enum class Kind : uint8_t { kReplicate = 0, kShard = 1, kStridedShard = 2, kPartial = 3 };

  // Replicate().
  constexpr Placement() = default;

  constexpr Kind kind() const { return kind_; }
  constexpr bool is_replicate() const { return kind_ == Kind::kReplicate; }
  constexpr bool is_partial() const { return kind_ == Kind::kPartial; }
  // Strided or not.
  constexpr bool is_shard() const { return !is_replicate() && !is_partial(); }

  // For a shard.
  constexpr int dim() const { return dim_; }
  // For a strided shard.
  constexpr int split_factor() const { return split_factor_; }
  // For a partial.
  constexpr ReduceOp op() const { return op_; }

  friend constexpr bool operator==(const Placement&, const Placement&) = default;

 protected:
  constexpr Placement(Kind kind, int dim, int split_factor, ReduceOp op)
      : kind_(kind), op_(op), dim_(dim), split_factor_(split_factor) {}

 private:
  Kind kind_ = Kind::kReplicate;
  ReduceOp op_ = ReduceOp::kSum;
  int dim_ = 0;
  int split_factor_ = 1;
};

// Every coordinate holds the same values.
struct Replicate : Placement {};

// Of the L indices of `dim` that earlier mesh dims leave, coordinate c of n holds those from c * k
// up to (c + 1) * k, where k = ceil(L / n). So the last shards may be short or empty.
struct Shard : Placement {
  constexpr explicit Shard(int dim) : Placement(Kind::kShard, dim, 1, ReduceOp::kSum) {}
};

// A shard that cuts after the later mesh dims' Shard(dim), not before, as FSDP does under tensor
// parallelism. `split_factor` is the product of those mesh dims' sizes.
struct StridedShard : Placement {
  constexpr StridedShard(int dim, int split_factor)
      : Placement(Kind::kStridedShard, dim, split_factor, ReduceOp::kSum) {}
};

// Every coordinate holds a term, and the true value is their reduction.
struct Partial : Placement {
  constexpr explicit Partial(ReduceOp op = ReduceOp::kSum) : Placement(Kind::kPartial, 0, 1, op) {}
};

// A placement for each mesh dim, not owned: write {Shard(0), Replicate()}, or pass a vector.
using Placements = absl::Span<const Placement>;

// "R", "S(0)", "SS(0,4)" or "P(sum)", which `parse_placement` reads. Parsing gives kInvalidArgument
// for other text.
std::string to_string(const Placement& placement);
std::ostream& operator<<(std::ostream& out, const Placement& placement);
absl::StatusOr<Placement> parse_placement(std::string_view text);

}  // namespace funcol
