#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#include "funcol/process_group/detail/ref.h"
#include "funcol/process_group/reduce_op.h"
#include "funcol/tensor.h"

namespace funcol {
namespace detail {
struct ShardLengths;
void retain(const ShardLengths* lengths);
void release(const ShardLengths* lengths);
bool same_lengths(const ShardLengths* left, const ShardLengths* right);
}  // namespace detail

// How a tensor lies along one dim of a mesh. Write Shard(0), Replicate(), Partial(), or one of the
// other shards below.
class Placement {
 public:
  enum class Kind : uint8_t {
    kReplicate = 0,
    kShard = 1,
    kStridedShard = 2,
    kPartial = 3,
    kUnitShard = 4,
    kSectionShard = 5,
    kSizedShard = 6,
  };

  // Replicate().
  constexpr Placement() = default;

  constexpr Kind kind() const { return kind_; }
  constexpr bool is_replicate() const { return kind_ == Kind::kReplicate; }
  constexpr bool is_partial() const { return kind_ == Kind::kPartial; }
  // Of any kind.
  constexpr bool is_shard() const { return !is_replicate() && !is_partial(); }

  // For a shard: its dim, and the same shard of another dim.
  constexpr int dim() const { return dim_; }
  constexpr Placement with_dim(int dim) const {
    Placement moved = *this;
    moved.dim_ = dim;
    return moved;
  }
  // For a strided shard.
  constexpr int split_factor() const { return split_factor_; }
  // The unit of a UnitShard, or of each section of a SectionShard. Like the next two, it is empty
  // for other kinds, and good as long as this placement is.
  Dims units() const;
  // The lengths of a SectionShard's sections, and of a SizedShard's shards.
  Dims sections() const;
  Dims sizes() const;
  // For a partial.
  constexpr ReduceOp op() const { return op_; }

  friend constexpr bool operator==(const Placement& left, const Placement& right) {
    return left.kind_ == right.kind_ && left.op_ == right.op_ && left.dim_ == right.dim_ &&
           left.split_factor_ == right.split_factor_ &&
           (left.lengths_.get() == right.lengths_.get() ||
            detail::same_lengths(left.lengths_.get(), right.lengths_.get()));
  }

 protected:
  constexpr Placement(Kind kind, int dim, int split_factor, ReduceOp op)
      : kind_(kind), op_(op), dim_(dim), split_factor_(split_factor) {}
  Placement(Kind kind, int dim, Dims lengths, Dims units);

 private:
  Kind kind_ = Kind::kReplicate;
  ReduceOp op_ = ReduceOp::kSum;
  int dim_ = 0;
  int split_factor_ = 1;
  detail::Ref<const detail::ShardLengths> lengths_;
};

// Every coordinate holds the same values.
struct Replicate : Placement {};

// Of the L indices of `dim` that earlier mesh dims leave, coordinate c of n holds those from c * k
// up to (c + 1) * k, where k = ceil(L / n). So the last shards may be short or empty.
struct Shard : Placement {
  constexpr explicit Shard(int dim) : Placement(Kind::kShard, dim, 1, ReduceOp::kSum) {}
};

// Deals out whole units of `unit` indices, such as attention heads, as evenly as they go: 12 units
// on 5 ranks are 3, 3, 2, 2 and 2. The dim's last unit may be short.
struct UnitShard : Placement {
  UnitShard(int dim, int64_t unit) : Placement(Kind::kUnitShard, dim, {}, {unit}) {}
};

// For a dim that joins `sections` of these lengths, as a fused QKV does. Each section is cut as by
// a UnitShard, and a rank holds its part of each, joined in order. There is one unit for all
// sections, or one for each.
struct SectionShard : Placement {
  SectionShard(int dim, Dims sections, int64_t unit = 1)
      : Placement(Kind::kSectionShard, dim, sections, {unit}) {}
  SectionShard(int dim, Dims sections, Dims units)
      : Placement(Kind::kSectionShard, dim, sections, units) {}
};

// Coordinate c holds the next sizes[c] indices. Only DTensor::from_local takes it with no sizes,
// and reads them off the ranks' pieces.
struct SizedShard : Placement {
  explicit SizedShard(int dim, Dims sizes = {}) : Placement(Kind::kSizedShard, dim, sizes, {}) {}
};

// A shard that cuts after the later mesh dims' shards of `dim`, not before, as FSDP does under
// tensor parallelism. `split_factor` is the product of those mesh dims' sizes.
struct StridedShard : Placement {
  constexpr StridedShard(int dim, int split_factor)
      : Placement(Kind::kStridedShard, dim, split_factor, ReduceOp::kSum) {}
};

// Every coordinate holds a partial value, and the true value is their reduction.
struct Partial : Placement {
  constexpr explicit Partial(ReduceOp op = ReduceOp::kSum) : Placement(Kind::kPartial, 0, 1, op) {}
};

// A placement for each mesh dim, not owned: write {Shard(0), Replicate()}, or pass a vector.
using Placements = absl::Span<const Placement>;

// "R", "S(0)", "SS(0,4)", "S(0,unit=64)", "S(0,sections=[8,4],units=[2,1])", "S(0,sizes=[5,0])" or
// "P(sum)", which `parse_placement` reads. Parsing gives kInvalidArgument for other text.
std::string to_string(const Placement& placement);
std::ostream& operator<<(std::ostream& out, const Placement& placement);
absl::StatusOr<Placement> parse_placement(std::string_view text);

}  // namespace funcol
