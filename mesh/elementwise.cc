#include <exception>
#include <vector>

#include "access.h"
#include "base/checks.h"
#include "base/lists.h"
#include "base/status.h"
#include "mesh_call.h"

namespace funcol {
namespace {

using detail::invalid;

absl::Status check_same_space(const DTensor& first, const DTensor& other) {
  if (other.mesh() != first.mesh()) {
    return invalid("the operands are on different meshes: ", first.mesh(), " and ", other.mesh());
  }
  if (other.shape() == first.shape()) return absl::OkStatus();
  return invalid("the operands have the shapes ", detail::bracketed(first.shape()), " and ",
                 detail::bracketed(other.shape()));
}

absl::StatusOr<DTensor> apply_to_pieces(const detail::Call& call,
                                        absl::Span<const DTensorOperand> operands,
                                        ElementwiseFunction function,
                                        const ElementwiseOptions& options) {
  if (operands.empty()) return refuse(call, invalid("there are no operands"));
  FUNCOL_ASSIGN_OR_RETURN(const DTensor first, operands[0].wait_on(options.stream));
  std::vector<Placement> placements(first.placements().begin(), first.placements().end());
  for (Placement& placement : placements) {
    if (placement.is_partial()) placement = Replicate();
  }

  std::vector<Tensor> pieces;
  for (const DTensorOperand& operand : operands) {
    FUNCOL_ASSIGN_OR_RETURN(DTensor tensor, operand.wait_on(options.stream));
    FUNCOL_RETURN_IF_ERROR(refuse(call, check_same_space(first, tensor)));
    if (tensor.placements() != Placements(placements)) {
      const RedistributeOptions moving{options.timeout, options.stream, options.check_first};
      FUNCOL_ASSIGN_OR_RETURN(
          tensor, redistribute(tensor, placements, moving, call.where).wait_on(options.stream));
    }
    pieces.push_back(std::move(tensor).to_local());
  }

  FUNCOL_ASSIGN_OR_RETURN(Tensor result, function(pieces));
  if (result.shape() != pieces[0].shape()) {
    return refuse(call,
                  invalid("the function made a piece of shape ", detail::bracketed(result.shape()),
                          " from pieces of shape ", detail::bracketed(pieces[0].shape())));
  }
  if (result.wrapper() == nullptr) result = result.wrapped(first.wrapper());
  FUNCOL_ASSIGN_OR_RETURN(const Layout layout, first.layout().with_placements(placements));
  return detail::DTensorAccess::make(std::move(result), first.mesh(), layout);
}

}  // namespace

absl::StatusOr<DTensor> elementwise(absl::Span<const DTensorOperand> operands,
                                    ElementwiseFunction function, const ElementwiseOptions& options,
                                    SourceLocation where) {
  const detail::Call call(detail::CallName("elementwise"), options, where);
  detail::MeshCall on_mesh(call);
  for (const DTensorOperand& operand : operands) on_mesh.enter(operand);
  const auto refuse_for_exception = [&](const char* what) {
    on_mesh.refuse(absl::UnknownError(detail::text("the function threw ", what))).IgnoreError();
  };
  try {
    absl::StatusOr<DTensor> result = apply_to_pieces(call, operands, function, options);
    if (!result.ok()) return on_mesh.refuse(result.status());
    return result;
  } catch (const std::exception& error) {
    refuse_for_exception(error.what());
    throw;
  } catch (...) {
    refuse_for_exception("an exception");
    throw;
  }
}

}  // namespace funcol
