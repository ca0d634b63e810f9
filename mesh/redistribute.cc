// Running a plan, for each of the calls that follow one.
#include <optional>
#include <utility>
#include <vector>

#include "base/status.h"
#include "dtensor_access.h"
#include "mesh_access.h"
#include "mesh_call.h"
#include "ops/block_call.h"
#include "plan_state.h"
#include "runtime/checks.h"
#include "runtime/submit.h"

namespace funcol {
namespace detail {
namespace {

// The local result of a plan, with its layout unless there is no plan.
struct Arrival {
  explicit Arrival(const absl::Status& error) : local(error) {}
  Arrival(Future<Tensor> result, const PlanRequest& request)
      : local(std::move(result)), layout(request.to), dtype(request.transport) {}

  Future<DTensor> on(const DeviceMesh& mesh) const {
    if (!layout) return Future<DTensor>(wait_to_pass_on(FutureAccess::work(local)));
    return DTensorAccess::when_filled(local, mesh, *layout, dtype);
  }

  Future<Tensor> local;
  std::optional<Layout> layout;
  DType dtype = DType::kFloat32;
};

Arrival follow(const absl::StatusOr<RedistributePlan>& plan, Inputs input, const DeviceMesh& mesh,
               Call call) {
  MeshCall on_mesh(call.name.text, call.timeout, call.where);
  on_mesh.enter(mesh);
  if (!plan.ok()) return Arrival(on_mesh.refuse(refuse(call, plan.status())));
  const absl::StatusOr<std::vector<int>> coordinate = mesh.coordinate();
  if (!coordinate.ok()) return Arrival(refuse(call, coordinate.status()));
  const PlanState& state = PlanState::of(*plan);
  const auto& moves = state.moves(*coordinate);
  Future<Tensor> result;
  for (size_t index = 0; index < moves.size(); ++index) {
    const Leg& leg = state.legs()[index];
    const absl::StatusOr<ProcessGroup> group = MeshAccess::group_along(mesh, leg.group);
    if (!group.ok()) return Arrival(on_mesh.refuse(refuse(call, group.status())));
    if (index > 0) input = Inputs(Operand(result));
    call.name = CallName(name_of(leg.kind), "step of a plan");
    result = move_blocks(std::exchange(input, {}), moves[index], *group, call);
  }
  return {std::move(result), state.request()};
}

// `choose` gives the placements to go to, or why there are none, for the operand's DTensor.
template <class Choose>
Arrival move_to(const DTensorOperand& x, const Call& call, const RedistributeOptions& options,
                Choose choose) {
  const absl::StatusOr<DTensor>& tensor = DTensorAccess::described(x);
  if (!tensor.ok()) return Arrival(tensor.status());
  const absl::StatusOr<std::vector<Placement>> to = choose(*tensor);
  return follow(
      to.ok() ? RedistributePlan::create(tensor->layout(), *to, tensor->dtype(), options.dtype)
              : to.status(),
      Inputs(DTensorAccess::local(x)), tensor->mesh(), call);
}

template <class Choose>
Future<DTensor> redistribute_to(const DTensorOperand& x, const Call& call,
                                const RedistributeOptions& options, Choose choose) {
  const absl::StatusOr<DTensor>& tensor = DTensorAccess::described(x);
  if (!tensor.ok()) return Future<DTensor>(tensor.status());
  return move_to(x, call, options, choose).on(tensor->mesh());
}

absl::Status await_shape(Inputs& input, const DeviceMesh& mesh) {
  if (input.shapes_known()) return absl::OkStatus();
  const auto& keep_alive = GroupAccess::handle(MeshAccess::parent(mesh));
  input.wake_when_settled(*keep_alive);
  absl::Status outcome;
  input.for_each_pending([&](Completion& source) {
    outcome.Update(wait_to_pass_on(WorkAccess::make(Ref<Completion>::share(&source), keep_alive)));
  });
  outcome.Update(input.failure());
  return outcome;
}

}  // namespace
}  // namespace detail

using detail::CallName;
using PlacementList = std::vector<Placement>;

Future<DTensor> distribute_tensor(Operand whole, const DeviceMesh& mesh, Placements placements,
                                  const DistributeOptions& options, SourceLocation where) {
  const detail::Call call(CallName("distribute_tensor"), options, where);
  detail::Inputs input(std::move(whole));
  if (const absl::Status shaped = detail::await_shape(input, mesh); !shaped.ok()) {
    detail::MeshCall on_mesh(call.name.text, call.timeout, call.where);
    on_mesh.enter(mesh);
    return Future<DTensor>(on_mesh.refuse(shaped));
  }
  const absl::StatusOr<Layout> layout = Layout::create(mesh, placements, input[0].shape);
  const absl::StatusOr<RedistributePlan> plan =
      layout.ok() ? RedistributePlan::distribute(*layout, input[0].dtype, options.source)
                  : layout.status();
  return detail::follow(plan, std::move(input), mesh, call).on(mesh);
}

// NOLINTBEGIN(performance-unnecessary-value-param): operands are passed as the collectives' are.
Future<DTensor> redistribute(DTensorOperand x, Placements placements,
                             const RedistributeOptions& options, SourceLocation where) {
  return detail::redistribute_to(
      x, {CallName("redistribute"), options, where}, options,
      [&](const DTensor&) { return PlacementList(placements.begin(), placements.end()); });
}

Future<DTensor> unshard(DTensorOperand x, std::string_view kept, const RedistributeOptions& options,
                        SourceLocation where) {
  const auto choose = [&](const DTensor& tensor) -> absl::StatusOr<PlacementList> {
    FUNCOL_ASSIGN_OR_RETURN(const int dim, tensor.mesh().dim_index(kept));
    const Placement& placement = tensor.placements()[dim];
    PlacementList placements(tensor.placements().size());
    // With the other shards gone, a strided one is plain.
    placements[dim] = placement.is_shard() ? Placement(Shard(placement.dim())) : placement;
    return placements;
  };
  return detail::redistribute_to(x, {CallName("unshard"), options, where}, options, choose);
}

Future<Tensor> full_tensor(DTensorOperand x, const RedistributeOptions& options,
                           SourceLocation where) {
  const auto choose = [](const DTensor& tensor) {
    return PlacementList(tensor.placements().size());
  };
  return detail::move_to(x, {CallName("full_tensor"), options, where}, options, choose).local;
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
  return detail::redistribute_to(gradient, {CallName("redistribute_adjoint"), options, where},
                                 options, choose);
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace funcol
