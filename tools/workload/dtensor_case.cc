// Cases of one call on a DTensor. The layouts are not checked here, so that a case can test the
// library's refusal.
#include "base/status.h"
#include "funcol/mesh/dtensor.h"
#include "workload/expectation.h"
#include "workload/issued.h"
#include "workload/layouts/geometry.h"
#include "workload/ops.h"
#include "workload/program/staged_input.h"
#include "workload/values_json.h"

namespace funcol::tools {
namespace {

// For kBackward, `from` is the layout of the given gradient, and `to` that of the forward input.
struct DTensorArguments {
  std::vector<Placement> to = {};
  std::vector<Placement> from = {};
  int source = 0;
};

// The row-major place of (root, root, ...), or -1 if that is outside the mesh.
int place_of_root(int root, const MeshSpec& mesh) {
  int place = 0;
  for (const int size : mesh.shape) {
    if (root < 0 || root >= size) return -1;
    place = place * size + root;
  }
  return place;
}

DTensorArguments read_dtensor_arguments(DTensorCall call, const Field& args, const MeshSpec& mesh) {
  switch (call) {
    case DTensorCall::kDistribute:
      args.allow_only({"global_shape", "to", "root"});
      return {.to = read_placements(args["to"]),
              .source = place_of_root(args["root"].integer(), mesh)};
    case DTensorCall::kRedistribute:
      args.allow_only({"global_shape", "from", "to"});
      return {.to = read_placements(args["to"]), .from = read_placements(args["from"])};
    case DTensorCall::kFullTensor:
      args.allow_only({"global_shape", "from"});
      return {.from = read_placements(args["from"])};
    default:
      args.allow_only({"forward", "global_shape", "from", "to", "grad"});
      // The adjoint does not depend on "to", but the key must be well formed.
      read_placements(args["to"]);
      return {.to = read_placements(args["from"]), .from = read_placements(args["grad"])};
  }
}

// Returns this rank's tensor, and sets `layout` if the result is a DTensor.
absl::StatusOr<Tensor> make_dtensor_call(DTensorCall call, const DTensorArguments& arguments,
                                         const Shape& shape, const Tensor& input,
                                         const DeviceMesh& mesh,
                                         std::optional<funcol::Layout>& layout) {
  const auto operand = [&] {
    return DTensor::from_local(input, mesh, arguments.from, {.shape = shape, .agree = false});
  };
  Future<DTensor> future;
  if (call == DTensorCall::kFullTensor) return full_tensor(operand()).wait();
  if (call == DTensorCall::kRedistribute) future = redistribute(operand(), arguments.to);
  if (call == DTensorCall::kBackward) future = redistribute_adjoint(operand(), arguments.to);
  if (call == DTensorCall::kDistribute) {
    future = distribute_tensor(input, mesh, arguments.to, {.source = arguments.source});
  }
  FUNCOL_ASSIGN_OR_RETURN(const DTensor result, future.wait());
  layout = result.layout();
  return result.to_local();
}

}  // namespace

CaseBody read_dtensor_case(DTensorCall call, const Field& line, const MeshSpec& mesh) {
  const Shape shape = read_shape(line["args"]["global_shape"]);
  const auto inputs = read_inputs(line, mesh.size(), /*one_each=*/true);
  const Expectation expectation(line, mesh.size());
  const DTensorArguments arguments = read_dtensor_arguments(call, line["args"], mesh);
  const std::vector<Placement> placements =
      call == DTensorCall::kBackward && !expectation.is_refusal()
          ? read_placements(line["expect_placements"])
          : arguments.to;

  return [=](const DeviceMesh& devices, int rank, std::optional<int>& collectives) -> absl::Status {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup all, devices.group(devices.names()));
    FUNCOL_ASSIGN_OR_RETURN(const Tensor input, to_tensor(inputs[rank][0], {all.device()}));
    std::optional<funcol::Layout> layout;
    const auto results = counting_collectives(collectives, [&] {
      return as_list(make_dtensor_call(call, arguments, shape, input, devices, layout));
    });
    absl::Status status = expectation.check(results, rank, all.device());
    if (expectation.is_refusal()) {
      // A call that every rank refuses leaves the mesh's groups usable.
      status.Update(barrier(all).wait());
      for (int dim = 0; dim < devices.ndim(); ++dim) status.Update(barrier({devices, dim}).wait());
    } else if (layout) {
      status.Update(compare_layout(layout->shape(), layout->placements(), shape, placements));
    }
    return status;
  };
}

}  // namespace funcol::tools
