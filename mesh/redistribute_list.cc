// The calls that bring a list of tensors to other layouts.
#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "access.h"
#include "base/checks.h"
#include "base/status.h"
#include "layout_state.h"
#include "mesh_call.h"
#include "ops/composite.h"
#include "redistribution.h"
#include "router.h"

namespace funcol {
namespace detail {
namespace {

// A model's tensors have few shapes, and finding an itinerary costs more than moving a small
// tensor. So tensors of a list that are alike share one. The tensors and meshes must outlive this
// object.
class ListItineraries {
 public:
  explicit ListItineraries(Router& router) : router_(router) {}

  // Good until the next call.
  absl::StatusOr<const Itinerary*> find(const DTensor& x, const DeviceMesh& target, Placements to,
                                        DType transport) {
    std::optional<Known>& known = known_[state_of(x.layout()).key % known_.size()];
    if (known && known->target == MeshAccess::identity(target) && is_like(*known->tensor, x) &&
        std::ranges::equal(state_of(known->itinerary.to).placements, to)) {
      return &known->itinerary;
    }
    FUNCOL_ASSIGN_OR_RETURN(Itinerary itinerary, router_.find(x, target, to, transport));
    return &known.emplace(&x, MeshAccess::identity(target), std::move(itinerary)).itinerary;
  }

 private:
  struct Known {
    Known(const DTensor* x, const void* mesh, Itinerary&& found)
        : tensor(x), target(mesh), itinerary(std::move(found)) {}

    const DTensor* tensor;
    const void* target;
    Itinerary itinerary;
  };

  // One call gives tensors of one dtype the same transport.
  static bool is_like(const DTensor& left, const DTensor& right) {
    return MeshAccess::identity(left.mesh()) == MeshAccess::identity(right.mesh()) &&
           left.dtype() == right.dtype() && left.wrapper() == right.wrapper() &&
           is_like(state_of(left.layout()), state_of(right.layout()));
  }
  // For layouts on one mesh.
  static bool is_like(const LayoutState& left, const LayoutState& right) {
    return std::ranges::equal(left.geometry.shape, right.geometry.shape, std::equal_to()) &&
           std::ranges::equal(left.placements, right.placements);
  }

  Router& router_;
  // By the source layout's key.
  std::array<std::optional<Known>, 61> known_;
};

// The steps of a list's tensors that run in one phase and one group, as one call.
struct ListStep {
  // The moves stay together, so one tensor's share of a move serves the others that have it.
  void set_move(size_t tensor, const std::shared_ptr<const BlockMove>& move) {
    const BlockMove*& slot = shared[move->signature % shared.size()];
    if (std::exchange(slot, move.get()) == move.get()) {
      moves[tensor] = {std::shared_ptr<void>(), move.get()};
    } else {
      moves[tensor] = move;
    }
  }

  Itinerary::Phase phase;
  size_t group;
  BlockMoves moves;
  // Some of the moves that `moves` has a share of.
  std::array<const BlockMove*, 61> shared = {};
};

// Gathers the itineraries of a list's tensors into as few calls as there can be. Each call takes
// the whole list from the call before it, so the last one's future stands for them all.
class ListSteps {
 public:
  explicit ListSteps(size_t tensors) : tensors_(tensors) {}

  // `piece` is null if it is the result of a call that may still run.
  void add(size_t tensor, const Tensor* piece, absl::Span<const Itinerary::Step> steps) {
    const Memory* memory = piece != nullptr ? state_of(*piece).memory.get() : nullptr;
    const bool is_borrowed = memory != nullptr && memory->kind() == Memory::Kind::kBorrowed;
    if (is_borrowed) borrowing_.note_input(*piece);
    for (const Itinerary::Step& step : steps) {
      const bool changes = !step.move->keeps_all || step.move->conversion.changes();
      // A result is funcol's own, and row-major.
      if (!changes && !is_borrowed && (piece == nullptr || piece->is_contiguous())) {
        // A list in which nothing changes still needs one call.
        idle_group_ = step.group;
      } else {
        step_for(step.phase, step.group).set_move(tensor, step.move);
      }
    }
  }

  Future<std::vector<Tensor>> run(const Router& router, OperandList inputs, const Call& call) && {
    if (steps_.empty()) step_for(Itinerary::Phase::kLocal, idle_group_);
    Future<std::vector<Tensor>> result;
    for (ListStep& step : steps_) {
      result =
          move_blocks(router.group(step.group), call, std::move(inputs), std::move(step.moves));
      inputs = result;
      borrowing_.add(result);
    }
    return borrowing_.finish(std::move(result));
  }

 private:
  ListStep& step_for(Itinerary::Phase phase, size_t group) {
    auto step = steps_.begin();
    for (; step != steps_.end() && step->phase <= phase; ++step) {
      if (step->phase == phase && step->group == group) return *step;
    }
    return *steps_.insert(step, {phase, group, BlockMoves(tensors_)});
  }

  size_t tensors_;
  size_t idle_group_ = 0;
  // By phase, and then in the order in which the list first needs them.
  std::vector<ListStep> steps_;
  StepsOnBorrowedMemory borrowing_;
};

// As `move_to` for a list. `choose(index, tensor)` gives the placements, and `specs`, unless it is
// null, the meshes.
template <class Choose>
Future<std::vector<DTensor>> move_list(const DTensorOperandList& list,
                                       const absl::Span<const DTensorSpec>* specs, Call call,
                                       const RedistributeOptions& options, Choose choose) {
  using Result = Future<std::vector<DTensor>>;
  const size_t count = DTensorAccess::size(list);
  const absl::Span<const DTensorSpec> targets =
      specs != nullptr ? *specs : absl::Span<const DTensorSpec>();
  MeshCall on_mesh(call);
  Router router;
  const auto refused = [&](const absl::Status& error) {
    for (size_t index = 0; index < targets.size(); ++index) {
      const DTensor* tensor = index < count ? DTensorAccess::described(list, index) : nullptr;
      router.refuse_between(tensor != nullptr ? &tensor->mesh() : nullptr, targets[index].mesh,
                            call, error);
    }
    return Result(on_mesh.refuse(error));
  };
  const absl::Status failure = on_mesh.enter(list);
  for (const DTensorSpec& target : targets) on_mesh.enter(target.mesh);
  if (!failure.ok()) return refused(failure);
  if (specs != nullptr && targets.size() != count) {
    return refused(
        refuse(call, invalid("there are ", targets.size(), " specs for ", count, " tensors")));
  }
  if (count == 0) return Result(std::vector<DTensor>());

  ListItineraries itineraries(router);
  ListSteps steps(count);
  std::vector<DTensor> results;
  results.reserve(count);
  for (size_t index = 0; index < count; ++index) {
    const DTensor& tensor = *DTensorAccess::described(list, index);
    const DeviceMesh& mesh = specs != nullptr ? targets[index].mesh : tensor.mesh();
    const auto to = choose(index, tensor);
    const absl::StatusOr<const Itinerary*> itinerary =
        to.ok() ? itineraries.find(tensor, mesh, *to, options.dtype.value_or(tensor.dtype()))
                : to.status();
    if (!itinerary.ok()) {
      return refused(refuse(call, with_context(itinerary.status(), text("tensor ", index))));
    }
    steps.add(index, DTensorAccess::is_pending(list, index) ? nullptr : &tensor.to_local(),
              (*itinerary)->steps);
    results.emplace_back(DTensorAccess::Unfilled{mesh, (*itinerary)->to});
  }
  call.name = step_name(call.name.text);
  return DTensorAccess::when_filled(std::move(steps).run(router, DTensorAccess::locals(list), call),
                                    std::move(results));
}

}  // namespace
}  // namespace detail

using detail::CallName;

Future<std::vector<DTensor>> redistribute(const DTensorOperandList& tensors, Placements placements,
                                          const RedistributeOptions& options,
                                          SourceLocation where) {
  return detail::move_list(tensors, nullptr, {CallName("redistribute"), options, where}, options,
                           detail::always(placements));
}

Future<std::vector<DTensor>> redistribute(const DTensorOperandList& tensors,
                                          absl::Span<const DTensorSpec> specs,
                                          const RedistributeOptions& options,
                                          SourceLocation where) {
  return detail::move_list(tensors, &specs, {CallName("redistribute"), options, where}, options,
                           [&](size_t index, const DTensor& /*tensor*/) {
                             return absl::StatusOr<Placements>(specs[index].placements);
                           });
}

Future<std::vector<DTensor>> unshard(const DTensorOperandList& tensors, std::string_view kept,
                                     const RedistributeOptions& options, SourceLocation where) {
  return detail::move_list(
      tensors, nullptr, {CallName("unshard"), options, where}, options,
      [&](size_t /*index*/, const DTensor& tensor) { return detail::unsharded(tensor, kept); });
}

}  // namespace funcol
