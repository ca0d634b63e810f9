// The calls that bring a tensor, or a list of them, to other layouts.
#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

#include "access.h"
#include "base/checks.h"
#include "base/status.h"
#include "mesh_call.h"
#include "ops/composite.h"
#include "router.h"

namespace funcol {
namespace detail {
namespace {

using PlacementList = absl::InlinedVector<Placement, 4>;

CallName step_name(const char* name) { return CallName(name, "step of a plan"); }

// T is DTensor, or else Tensor for the local piece alone.
template <class T>
Future<T> run_steps(const Router& router, const Itinerary& itinerary, Operand input,
                    const DeviceMesh& mesh, Call call) {
  Future<Tensor> result;
  for (const Itinerary::Step& step : itinerary.steps) {
    if (&step != &itinerary.steps.front()) input = result;
    call.name = step_name(step.name);
    result = move_blocks(router.group(step.group), call, std::exchange(input, Tensor()), step.move);
  }
  if constexpr (std::is_same_v<T, DTensor>) {
    return DTensorAccess::when_filled(result, mesh, itinerary.to,
                                      itinerary.steps.back().move->conversion.to);
  } else {
    return result;
  }
}

// `choose` gives the placements to go to, or why there are none, for the operand's DTensor.
// `target` is null for the operand's own mesh.
template <class T, class Choose>
Future<T> move_to(const DTensorOperand& x, const DeviceMesh* target, const Call& call,
                  const RedistributeOptions& options, Choose choose) {
  const absl::StatusOr<DTensor>& tensor = DTensorAccess::described(x);
  MeshCall on_mesh(call);
  on_mesh.enter(x);
  if (target != nullptr) on_mesh.enter(*target);
  Router router;
  const auto refused = [&](const absl::Status& error) {
    if (target != nullptr) {
      router.refuse_between(tensor.ok() ? &tensor->mesh() : nullptr, *target, call, error);
    }
    return Future<T>(on_mesh.refuse(error));
  };
  if (!tensor.ok()) return refused(tensor.status());
  const DeviceMesh& mesh = target != nullptr ? *target : tensor->mesh();
  const auto to = choose(*tensor);
  const absl::StatusOr<Itinerary> itinerary =
      to.ok() ? router.find(*tensor, mesh, *to, options.dtype.value_or(tensor->dtype()))
              : to.status();
  if (!itinerary.ok()) return refused(refuse(call, itinerary.status()));
  return run_steps<T>(router, *itinerary, DTensorAccess::local(x), mesh, call);
}

// The steps of a list's tensors that run in one phase and one group, as one call.
struct ListStep {
  Itinerary::Phase phase;
  size_t group;
  BlockMoves moves;
};

// Gathers the itineraries of a list's tensors into as few calls as there can be. Each call takes
// the whole list from the call before it, so the last one's future stands for them all.
class ListSteps {
 public:
  explicit ListSteps(size_t tensors) : tensors_(tensors) {}

  // `is_final` says that the tensor's piece would do as a result: it is funcol's own, and
  // row-major.
  void add(size_t tensor, bool is_final, absl::Span<Itinerary::Step> steps) {
    for (Itinerary::Step& step : steps) {
      const bool changes = !step.move->keeps_all || step.move->conversion.changes();
      // A list in which nothing changes still needs one call.
      if (!changes && is_final) {
        idle_group_ = step.group;
      } else {
        step_for(step.phase, step.group).moves[tensor] = std::move(step.move);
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
    }
    return result;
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
};

// As `move_to` for a list. `choose(index, tensor)` gives the placements, and `specs`, unless it is
// null, the meshes.
template <class Choose>
Future<std::vector<DTensor>> move_list(const DTensorList& list,
                                       const absl::Span<const DTensorSpec>* specs, Call call,
                                       const RedistributeOptions& options, Choose choose) {
  using Result = Future<std::vector<DTensor>>;
  const absl::Span<const DTensorOperand> operands = DTensorAccess::operands(list);
  const absl::Span<const DTensorSpec> targets =
      specs != nullptr ? *specs : absl::Span<const DTensorSpec>();
  MeshCall on_mesh(call);
  Router router;
  const auto refused = [&](const absl::Status& error) {
    for (size_t index = 0; index < targets.size(); ++index) {
      const bool known = index < operands.size() && DTensorAccess::described(operands[index]).ok();
      router.refuse_between(known ? &DTensorAccess::described(operands[index])->mesh() : nullptr,
                            targets[index].mesh, call, error);
    }
    return Result(on_mesh.refuse(error));
  };
  const absl::Status failure = on_mesh.enter(list);
  for (const DTensorSpec& target : targets) on_mesh.enter(target.mesh);
  if (!failure.ok()) return refused(failure);
  if (specs != nullptr && targets.size() != operands.size()) {
    return refused(refuse(
        call, invalid("there are ", targets.size(), " specs for ", operands.size(), " tensors")));
  }
  if (operands.empty()) return Result(std::vector<DTensor>());

  ListSteps steps(operands.size());
  std::vector<DTensor> results;
  results.reserve(operands.size());
  for (size_t index = 0; index < operands.size(); ++index) {
    const DTensor& tensor = *DTensorAccess::described(operands[index]);
    const DeviceMesh& mesh = specs != nullptr ? targets[index].mesh : tensor.mesh();
    const auto to = choose(index, tensor);
    absl::StatusOr<Itinerary> itinerary =
        to.ok() ? router.find(tensor, mesh, *to, options.dtype.value_or(tensor.dtype()))
                : to.status();
    if (!itinerary.ok()) {
      return refused(refuse(call, with_context(itinerary.status(), text("tensor ", index))));
    }
    const Tensor& piece = tensor.to_local();
    steps.add(
        index,
        DTensorAccess::is_pending(list, index) || (piece.is_contiguous() && !piece.is_borrowed()),
        absl::MakeSpan(itinerary->steps));
    results.push_back(DTensorAccess::make({}, mesh, itinerary->to));
  }
  call.name = step_name(call.name.text);
  return DTensorAccess::when_filled(std::move(steps).run(router, DTensorAccess::locals(list), call),
                                    std::move(results));
}

absl::StatusOr<PlacementList> unsharded(const DTensor& tensor, std::string_view kept) {
  FUNCOL_ASSIGN_OR_RETURN(const int dim, tensor.mesh().dim_index(kept));
  const Placement& placement = tensor.placements()[dim];
  PlacementList placements(tensor.placements().size());
  // With the other shards gone, a strided shard becomes a plain shard.
  placements[dim] = placement.kind() == Placement::Kind::kStridedShard
                        ? Placement(Shard(placement.dim()))
                        : placement;
  return placements;
}

// For a `choose` that has only one answer.
auto always(Placements placements) {
  return [placements](const auto&... /*any*/) { return absl::StatusOr<Placements>(placements); };
}

}  // namespace
}  // namespace detail

using detail::CallName;
using detail::PlacementList;

Future<DTensor> distribute_tensor(Operand whole, const DeviceMesh& mesh, Placements placements,
                                  const DistributeOptions& options, SourceLocation where) {
  using namespace detail;
  const Call call(CallName("distribute_tensor"), options, where);
  MeshCall on_mesh(call);
  on_mesh.enter(mesh);
  const absl::StatusOr<Tensor> meta = await_meta(whole, MeshAccess::parent(mesh));
  if (!meta.ok()) return Future<DTensor>(on_mesh.refuse(meta.status()));
  Router router;
  const auto find = [&]() -> absl::StatusOr<Itinerary> {
    FUNCOL_ASSIGN_OR_RETURN(const Layout layout, Layout::create(mesh, placements, meta->shape()));
    FUNCOL_ASSIGN_OR_RETURN(const RedistributePlan plan,
                            RedistributePlan::distribute(layout, meta->dtype(), options.source));
    return router.find(plan, mesh);
  };
  const absl::StatusOr<Itinerary> itinerary = find();
  if (!itinerary.ok()) return Future<DTensor>(on_mesh.refuse(refuse(call, itinerary.status())));
  if (!mesh.contains_this_rank()) {
    whole = DTensorAccess::outside(mesh, itinerary->to, meta->dtype(), meta->device())
                .to_local()
                .wrapped(meta->wrapper());
  }
  return run_steps<DTensor>(router, *itinerary, std::move(whole), mesh, call);
}

// NOLINTBEGIN(performance-unnecessary-value-param): operands are passed as the collectives' are.
Future<DTensor> redistribute(DTensorOperand x, Placements placements,
                             const RedistributeOptions& options, SourceLocation where) {
  return detail::move_to<DTensor>(x, nullptr, {CallName("redistribute"), options, where}, options,
                                  detail::always(placements));
}

Future<DTensor> redistribute(DTensorOperand x, const DeviceMesh& mesh, Placements placements,
                             const RedistributeOptions& options, SourceLocation where) {
  return detail::move_to<DTensor>(x, &mesh, {CallName("redistribute"), options, where}, options,
                                  detail::always(placements));
}

Future<DTensor> unshard(DTensorOperand x, std::string_view kept, const RedistributeOptions& options,
                        SourceLocation where) {
  return detail::move_to<DTensor>(
      x, nullptr, {CallName("unshard"), options, where}, options,
      [&](const DTensor& tensor) { return detail::unsharded(tensor, kept); });
}

Future<Tensor> full_tensor(DTensorOperand x, const RedistributeOptions& options,
                           SourceLocation where) {
  const auto choose = [](const DTensor& tensor) -> absl::StatusOr<PlacementList> {
    return PlacementList(tensor.placements().size());
  };
  return detail::move_to<Tensor>(x, nullptr, {CallName("full_tensor"), options, where}, options,
                                 choose);
}

Future<DTensor> redistribute_adjoint(DTensorOperand gradient, Placements from,
                                     const RedistributeOptions& options, SourceLocation where) {
  const auto choose = [&](const DTensor& tensor) -> absl::StatusOr<PlacementList> {
    FUNCOL_RETURN_IF_ERROR(tensor.layout().with_placements(from).status());
    PlacementList placements(from.begin(), from.end());
    for (size_t dim = 0; dim < from.size(); ++dim) {
      if (!from[dim].is_partial()) continue;
      const Placement& own = tensor.placements()[dim];
      placements[dim] = own.is_partial() ? own : Placement();
    }
    return placements;
  };
  return detail::move_to<DTensor>(
      gradient, nullptr, {CallName("redistribute_adjoint"), options, where}, options, choose);
}
// NOLINTEND(performance-unnecessary-value-param)

Future<std::vector<DTensor>> redistribute(const DTensorList& tensors, Placements placements,
                                          const RedistributeOptions& options,
                                          SourceLocation where) {
  return detail::move_list(tensors, nullptr, {CallName("redistribute"), options, where}, options,
                           detail::always(placements));
}

Future<std::vector<DTensor>> redistribute(const DTensorList& tensors,
                                          absl::Span<const DTensorSpec> specs,
                                          const RedistributeOptions& options,
                                          SourceLocation where) {
  return detail::move_list(tensors, &specs, {CallName("redistribute"), options, where}, options,
                           [&](size_t index, const DTensor& /*tensor*/) {
                             return absl::StatusOr<Placements>(specs[index].placements);
                           });
}

Future<std::vector<DTensor>> unshard(const DTensorList& tensors, std::string_view kept,
                                     const RedistributeOptions& options, SourceLocation where) {
  return detail::move_list(
      tensors, nullptr, {CallName("unshard"), options, where}, options,
      [&](size_t /*index*/, const DTensor& tensor) { return detail::unsharded(tensor, kept); });
}

}  // namespace funcol
