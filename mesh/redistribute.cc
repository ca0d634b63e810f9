// The calls that bring a tensor to another layout.
#include <type_traits>
#include <utility>

#include "access.h"
#include "base/checks.h"
#include "base/status.h"
#include "mesh_call.h"
#include "ops/composite.h"
#include "redistribution.h"
#include "router.h"

namespace funcol {
namespace detail {
namespace {

// T is DTensor, or else Tensor for the local piece alone. Steps match only if `purpose` does.
template <class T>
Future<T> run_steps(const Router& router, const Itinerary& itinerary, Operand input,
                    const DeviceMesh& mesh, Call call, uint64_t purpose = 0) {
  StepsOnBorrowedMemory borrowing;
  if (itinerary.steps.size() > 1) borrowing.note_input(input);
  Future<Tensor> result;
  for (const Itinerary::Step& step : itinerary.steps) {
    if (&step != &itinerary.steps.front()) input = result;
    call.name = step_name(step.name);
    call.name.hash ^= purpose;
    result = move_blocks(router.group(step.group), call, std::exchange(input, Tensor()), step.move);
    borrowing.add(result);
  }
  result = borrowing.finish(std::move(result));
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
                  const RedistributeOptions& options, Choose choose, uint64_t purpose = 0) {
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
  return run_steps<T>(router, *itinerary, DTensorAccess::local(x), mesh, call, purpose);
}

// The placements of the gradient of a tensor that had the placements `from` on `mesh`.
absl::StatusOr<PlacementList> for_gradient(const DTensor& gradient, const DeviceMesh& mesh,
                                           Placements from) {
  FUNCOL_RETURN_IF_ERROR(Layout::create(mesh, from, gradient.shape()).status());
  const bool stays = gradient.mesh() == mesh;
  PlacementList placements(from.begin(), from.end());
  for (size_t dim = 0; dim < from.size(); ++dim) {
    if (!from[dim].is_partial()) continue;
    const bool keeps_terms = stays && gradient.placements()[dim].is_partial();
    placements[dim] = keeps_terms ? gradient.placements()[dim] : Placement();
  }
  return placements;
}

}  // namespace

Future<Tensor> reduce_for(const Call& call, std::string_view subject, const DTensor& x,
                          Placements placements, Stream stream) {
  const RedistributeOptions options = {call.timeout, stream};
  return move_to<Tensor>(x, nullptr, {call.name, options, call.where}, options, always(placements),
                         call.hash().add_all(subject).value());
}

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
  return detail::move_to<DTensor>(
      gradient, nullptr, {CallName("redistribute_adjoint"), options, where}, options,
      [&](const DTensor& tensor) { return detail::for_gradient(tensor, tensor.mesh(), from); });
}

Future<DTensor> redistribute_adjoint(DTensorOperand gradient, const DeviceMesh& mesh,
                                     Placements from, const RedistributeOptions& options,
                                     SourceLocation where) {
  return detail::move_to<DTensor>(
      gradient, &mesh, {CallName("redistribute_adjoint"), options, where}, options,
      [&](const DTensor& tensor) { return detail::for_gradient(tensor, mesh, from); });
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace funcol
