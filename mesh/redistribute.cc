// The calls that run a RedistributePlan.
#include <type_traits>
#include <utility>
#include <vector>

#include "access.h"
#include "base/checks.h"
#include "base/status.h"
#include "mesh_call.h"
#include "ops/composite.h"
#include "plan_state.h"

namespace funcol {
namespace detail {
namespace {

// T is DTensor, or else Tensor for the local piece alone.
template <class T>
Future<T> run_plan(const absl::StatusOr<RedistributePlan>& plan, Operand input,
                   const DeviceMesh& mesh, Call call) {
  MeshCall on_mesh(call);
  on_mesh.enter(mesh);
  if (!plan.ok()) return Future<T>(on_mesh.refuse(refuse(call, plan.status())));
  const absl::StatusOr<std::vector<int>> coordinate = mesh.coordinate();
  if (!coordinate.ok()) return Future<T>(refuse(call, coordinate.status()));
  const PlanState& state = PlanState::of(*plan);
  const auto& moves = state.moves(*coordinate);
  Future<Tensor> result;
  for (size_t index = 0; index < moves.size(); ++index) {
    const Leg& leg = state.legs()[index];
    const absl::StatusOr<ProcessGroup> group = MeshAccess::group_along(mesh, leg.group);
    if (!group.ok()) return Future<T>(on_mesh.refuse(refuse(call, group.status())));
    if (index > 0) input = result;
    call.name = CallName(leg.name(), "step of a plan");
    result = move_blocks(*group, call, std::exchange(input, Tensor()), moves[index]);
  }
  if constexpr (std::is_same_v<T, DTensor>) {
    return DTensorAccess::when_filled(result, mesh, state.request().to, state.request().transport);
  } else {
    return result;
  }
}

// `choose` gives the placements to go to, or why there are none, for the operand's DTensor.
template <class T, class Choose>
Future<T> move_to(const DTensorOperand& x, const Call& call, const RedistributeOptions& options,
                  Choose choose) {
  const absl::StatusOr<DTensor>& tensor = DTensorAccess::described(x);
  if (!tensor.ok()) return Future<T>(tensor.status());
  const absl::StatusOr<std::vector<Placement>> to = choose(*tensor);
  return run_plan<T>(
      to.ok() ? RedistributePlan::create(tensor->layout(), *to, tensor->dtype(), options.dtype)
              : to.status(),
      DTensorAccess::local(x), tensor->mesh(), call);
}

}  // namespace
}  // namespace detail

using detail::CallName;
using PlacementList = std::vector<Placement>;

Future<DTensor> distribute_tensor(Operand whole, const DeviceMesh& mesh, Placements placements,
                                  const DistributeOptions& options, SourceLocation where) {
  const detail::Call call(CallName("distribute_tensor"), options, where);
  const absl::StatusOr<Tensor> meta = detail::await_meta(whole, detail::MeshAccess::parent(mesh));
  if (!meta.ok()) {
    detail::MeshCall on_mesh(call);
    on_mesh.enter(mesh);
    return Future<DTensor>(on_mesh.refuse(meta.status()));
  }
  const absl::StatusOr<Layout> layout = Layout::create(mesh, placements, meta->shape());
  const absl::StatusOr<RedistributePlan> plan =
      layout.ok() ? RedistributePlan::distribute(*layout, meta->dtype(), options.source)
                  : layout.status();
  return detail::run_plan<DTensor>(plan, std::move(whole), mesh, call);
}

// NOLINTBEGIN(performance-unnecessary-value-param): operands are passed as the collectives' are.
Future<DTensor> redistribute(DTensorOperand x, Placements placements,
                             const RedistributeOptions& options, SourceLocation where) {
  return detail::move_to<DTensor>(
      x, {CallName("redistribute"), options, where}, options,
      [&](const DTensor&) { return PlacementList(placements.begin(), placements.end()); });
}

Future<DTensor> unshard(DTensorOperand x, std::string_view kept, const RedistributeOptions& options,
                        SourceLocation where) {
  const auto choose = [&](const DTensor& tensor) -> absl::StatusOr<PlacementList> {
    FUNCOL_ASSIGN_OR_RETURN(const int dim, tensor.mesh().dim_index(kept));
    const Placement& placement = tensor.placements()[dim];
    PlacementList placements(tensor.placements().size());
    // With the other shards gone, a strided shard becomes a plain shard.
    placements[dim] = placement.is_shard() ? Placement(Shard(placement.dim())) : placement;
    return placements;
  };
  return detail::move_to<DTensor>(x, {CallName("unshard"), options, where}, options, choose);
}

Future<Tensor> full_tensor(DTensorOperand x, const RedistributeOptions& options,
                           SourceLocation where) {
  const auto choose = [](const DTensor& tensor) {
    return PlacementList(tensor.placements().size());
  };
  return detail::move_to<Tensor>(x, {CallName("full_tensor"), options, where}, options, choose);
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
  return detail::move_to<DTensor>(gradient, {CallName("redistribute_adjoint"), options, where},
                                  options, choose);
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace funcol
