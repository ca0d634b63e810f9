// Cases of one call on a DTensor. The layouts are not checked here, so that a case can test the
// library's refusal.
#include "base/status.h"
#include "funcol/mesh/dtensor.h"
#include "workload/expectation.h"
#include "workload/layouts/geometry.h"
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

absl::Status check_groups_usable(const DeviceMesh& mesh) {
  absl::Status status = barrier({mesh, mesh.names()}).wait();
  for (int dim = 0; dim < mesh.ndim(); ++dim) status.Update(barrier({mesh, dim}).wait());
  return status;
}

}  // namespace

Case read_dtensor_case(DTensorCall call, const Field& line, const MeshSpec& mesh) {
  const Shape shape = read_shape(line["args"]["global_shape"]);
  const auto inputs = read_inputs(line, mesh.size(), /*one_each=*/true);
  const Expectation expectation(line, mesh.size());
  const DTensorArguments arguments = read_dtensor_arguments(call, line["args"], mesh);
  const std::vector<Placement> placements =
      call == DTensorCall::kBackward && !expectation.is_refusal()
          ? read_placements(line["expect_placements"])
          : arguments.to;

  const auto body = [=](const DeviceMesh& devices, int rank,
                        const std::string& /*folder*/) -> absl::Status {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, devices.group(0));
    FUNCOL_ASSIGN_OR_RETURN(const Tensor input, to_tensor(inputs[rank][0], {group.device()}));
    const auto operand = [&] {
      return DTensor::from_local(input, devices, arguments.from, {.shape = shape, .agree = false});
    };
    const auto check = [&](const absl::StatusOr<Tensor>& local) {
      return expectation.check(as_list(local), rank, group.device());
    };
    absl::StatusOr<DTensor> result;
    switch (call) {
      case DTensorCall::kFullTensor:
        return check(full_tensor(operand()).wait());
      case DTensorCall::kDistribute:
        result =
            distribute_tensor(input, devices, arguments.to, {.source = arguments.source}).wait();
        break;
      case DTensorCall::kRedistribute:
        result = redistribute(operand(), arguments.to).wait();
        break;
      case DTensorCall::kBackward:
        result = redistribute_adjoint(operand(), arguments.to).wait();
    }
    if (!result.ok()) return check(result.status());
    FUNCOL_RETURN_IF_ERROR(check(result->to_local()));
    return compare_layout(result->shape(), result->placements(), shape, placements);
  };
  return {mesh, body, expectation.is_refusal() ? check_groups_usable : MeshCheck()};
}

}  // namespace funcol::tools
