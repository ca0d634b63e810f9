#include "workload/program/recipe.h"

#include <numeric>

#include "base/status.h"
#include "workload/program/fold.h"

namespace funcol::tools {
namespace {

using detail::invalid;
using enum CollectiveTraits::Trait;

// Works out one rank's results.
class ResultRules {
 public:
  ResultRules(const Step& step, const std::vector<Role>& roles, int rank)
      : step_(step), roles_(roles), own_(roles[rank]), size_(std::ssize(own_.members)) {}

  absl::StatusOr<std::vector<Recipe>> results() const {
    if (traits_of(step_.call).arity == Arity::kOneForEachSend) return from_senders();
    std::vector<Recipe> recipes(step_.call == Collective::kScatterList ? 1 : own_.inputs.size());
    for (int index = 0; index < std::ssize(recipes); ++index) {
      FUNCOL_ASSIGN_OR_RETURN(recipes[index], collective_result(index));
    }
    return recipes;
  }

 private:
  const TensorType& input(int member, int index) const {
    return roles_[own_.members[member]].inputs[index];
  }
  const Part& part(int member) const { return step_.parts[own_.members[member]]; }

  Recipe whole(int member, int index) const {
    const TensorType& type = input(member, index);
    return {type, 1, {{own_.members[member], index, 0, product(type.shape)}}};
  }

  // Indices [start, start + length) along `dim` of an input, which is taken to have `shape`.
  Recipe slice(int member, int index, const Shape& shape, int dim, int64_t start,
               int64_t length) const {
    const int64_t inner = product(Dims(shape).subspan(dim + 1));
    Recipe recipe = {input(member, index),
                     product(Dims(shape).first(dim)),
                     {{own_.members[member], index, start * inner, length * inner}}};
    recipe.type.shape = shape;
    recipe.type.shape[dim] = length;
    return recipe;
  }

  absl::StatusOr<int> dim_of(const Shape& shape) const {
    const int dim = front_dim(step_, shape.size());
    if (dim >= 0 && dim < std::ssize(shape)) return dim;
    return invalid("shape ", bracketed(shape), " has no dim ", step_.dim);
  }

  // This rank's part of a member's input: an equal part, unless the member gives splits.
  absl::StatusOr<Recipe> share(int member, int index) const {
    const Shape& shape = input(member, index).shape;
    const std::vector<int64_t>& splits = part(member).splits;
    FUNCOL_ASSIGN_OR_RETURN(const int dim, dim_of(shape));
    if (splits.empty()) {
      if (shape[dim] % size_ != 0) {
        return invalid("dim ", dim, " of ", bracketed(shape), " does not divide by ", size_);
      }
      const int64_t length = shape[dim] / size_;
      return slice(member, index, shape, dim, own_.place * length, length);
    }
    const int64_t start = std::accumulate(splits.begin(), splits.begin() + own_.place, int64_t{0});
    return slice(member, index, shape, dim, start, splits[own_.place]);
  }

  // What one member adds to a result that all members have a part in.
  absl::StatusOr<Recipe> contribution(int member, int index) const {
    if (has(step_.call, kSplitsInput)) return share(member, index);
    if (has(step_.call, kReduces)) return whole(member, index);
    const Shape shape = at_least_1d(input(member, index).shape);
    FUNCOL_ASSIGN_OR_RETURN(const int dim, dim_of(shape));
    return slice(member, index, shape, dim, 0, shape[dim]);
  }

  absl::StatusOr<Recipe> from_all(int index) const {
    FUNCOL_ASSIGN_OR_RETURN(Recipe result, contribution(0, index));
    if (has(step_.call, kReduces)) {
      if (!can_fold(result.type.dtype, step_.op)) {
        return invalid(result.type.dtype, " has no ", step_.op);
      }
      result.op = step_.op;
      result.type.computed = true;
    }
    for (int member = 1; member < size_; ++member) {
      FUNCOL_ASSIGN_OR_RETURN(const Recipe next, contribution(member, index));
      result.pieces.push_back(next.pieces[0]);
      result.type.computed |= next.type.computed;
      if (result.op) continue;
      const int dim = front_dim(step_, result.type.shape.size());
      result.type.shape[dim] += next.type.shape[dim];
    }
    result.type.meta = has(step_.call, kRooted) && own_.place != step_.root;
    return result;
  }

  absl::StatusOr<Recipe> collective_result(int index) const {
    switch (step_.call) {
      case Collective::kAllToAll:
        return whole(index, own_.place);
      case Collective::kScatter:
        return share(step_.root, index);
      case Collective::kScatterList:
        return whole(step_.root, own_.place);
      case Collective::kBroadcast:
        return whole(step_.root, index);
      case Collective::kPermute:
        return whole(index_of(step_.destinations, own_.place), index);
      default:
        return from_all(index);
    }
  }

  std::vector<Recipe> from_senders() const {
    std::vector<Recipe> recipes;
    recipes.reserve(own_.arrivals.size());
    for (const Arrival& one : own_.arrivals) recipes.push_back(whole(one.sender, one.input));
    return recipes;
  }

  const Step& step_;
  const std::vector<Role>& roles_;
  const Role& own_;
  int64_t size_;
};

}  // namespace

absl::StatusOr<std::vector<Recipe>> recipes_for(const Step& step, const std::vector<Role>& roles,
                                                int rank) {
  return ResultRules(step, roles, rank).results();
}

}  // namespace funcol::tools
