// Cases of one collective or its adjoint. The arguments are not checked here, so that a case can
// test the library's refusal.
#include <utility>

#include "base/status.h"
#include "funcol/adjoints.h"
#include "workload/compare.h"
#include "workload/expectation.h"
#include "workload/issued.h"
#include "workload/ops.h"
#include "workload/program/staged_input.h"
#include "workload/values_json.h"

namespace funcol::tools {
namespace {

// Refuses any key of `args` that is neither in `keys` nor the call's own.
CallArguments read_arguments(Collective call, const Field& line, int rank, int ranks,
                             std::vector<std::string_view> keys) {
  const std::optional<Field> args = line.find("args");
  const auto get = [&](std::string_view key) { return line["args"][keys.emplace_back(key)]; };
  // This rank's entry in an optional list that has an entry for each rank.
  const auto own = [&](std::string_view key) {
    keys.push_back(key);
    const std::optional<Field> all = args ? args->find(key) : std::nullopt;
    return all ? all->for_each_of(ranks).at(rank) : all;
  };
  const auto lengths = [](const Field& list) { return list.integers<int64_t>(); };
  CallArguments arguments;
  if (has(call, CollectiveTraits::kReduces)) arguments.op = read_reduce_op(get("reduce_op"));
  if (has(call, CollectiveTraits::kRooted)) arguments.root = get("root").integer();
  if (call == Collective::kAllGather) arguments.dim = get("gather_dim").integer();
  if (call == Collective::kReduceScatter) arguments.dim = get("scatter_dim").integer();
  if (call == Collective::kPermute) arguments.destinations = get("src_dst").integers();
  if (call == Collective::kAllToAll) {
    if (const auto shapes = own("output_shapes")) arguments.output_shapes = shapes->list(lengths);
  }
  if (call == Collective::kAllToAllSingle) {
    if (const auto rows = own("input_split_sizes")) arguments.input_splits = lengths(*rows);
    if (const auto rows = own("output_split_sizes")) arguments.output_splits = lengths(*rows);
  }
  if (args) args->allow_only(keys);
  return arguments;
}

// In the format, a gather gives a tensor for each member, and a meta result is no tensor.
absl::StatusOr<Tensors> make_call(Collective call, const CallArguments& arguments,
                                  const std::vector<Array>& inputs, const ProcessGroup& group) {
  std::vector<Operand> operands;
  for (const Array& input : inputs) {
    FUNCOL_ASSIGN_OR_RETURN(const Tensor tensor, to_tensor(input, {group.device()}));
    operands.push_back(call == Collective::kGather ? Operand(tensor.unsqueeze(0))
                                                   : Operand(tensor));
  }
  FUNCOL_ASSIGN_OR_RETURN(
      Tensors results, wait_for_results(start_call(call, arguments, std::move(operands), group)));
  std::erase_if(results, [](const Tensor& result) { return result.is_meta(); });
  if (call != Collective::kGather || results.empty()) return results;
  Tensors parts(results[0].shape()[0]);
  for (int64_t index = 0; index < std::ssize(parts); ++index) {
    FUNCOL_ASSIGN_OR_RETURN(parts[index], results[0].select(0, index));
  }
  return parts;
}

// `forward` has the forward call's arguments.
Future<Tensor> start_adjoint(Collective call, const CallArguments& forward, Operand gradient,
                             const ProcessGroup& group) {
  switch (call) {
    case Collective::kAllReduce:
      return all_reduce_adjoint(std::move(gradient), forward.op, group);
    case Collective::kAllGather:
      return all_gather_tensor_adjoint(std::move(gradient), forward.dim, group);
    case Collective::kReduceScatter:
      return reduce_scatter_tensor_adjoint(std::move(gradient), forward.op, forward.dim, group);
    case Collective::kAllToAllSingle:
      return all_to_all_single_adjoint(
          std::move(gradient), group,
          {.input_splits = forward.input_splits, .output_splits = forward.output_splits});
    default:
      return permute_tensor_adjoint(std::move(gradient), forward.destinations, group);
  }
}

}  // namespace

CaseBody read_collective(Collective call, const Field& line, const MeshSpec& mesh) {
  const bool backward = line["op"].string() == "backward";
  const std::string dim = line["mesh_dim"].string();
  line["mesh_dim"].require(mesh.members(0, {dim}));
  const auto inputs = read_inputs(line, mesh.size(), traits_of(call).arity == Arity::kOne);
  std::vector<CallArguments> arguments;
  std::vector<Shape> forward_shapes;
  for (int rank = 0; rank < mesh.size(); ++rank) {
    std::vector<std::string_view> keys;
    if (backward) {
      keys = {"forward", "input_shapes"};
      forward_shapes.push_back(
          read_shape(line["args"]["input_shapes"].for_each_of(mesh.size()).at(rank)));
    }
    arguments.push_back(read_arguments(call, line, rank, mesh.size(), keys));
  }
  const Expectation expectation(line, mesh.size());

  return [=](const DeviceMesh& devices, int rank, std::optional<int>& collectives) -> absl::Status {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, devices.group(dim));
    const auto run_adjoint = [&] {
      const Operand gradient = to_tensor(inputs[rank][0], {group.device()});
      return as_list(start_adjoint(call, arguments[rank], gradient, group).wait());
    };
    const absl::StatusOr<Tensors> results =
        backward ? counting_collectives(collectives, run_adjoint)
                 : make_call(call, arguments[rank], inputs[rank], group);
    absl::Status status = expectation.check(results, rank, group.device());
    if (expectation.is_refusal()) {
      // A call that every rank refuses leaves the group usable.
      status.Update(barrier(group).wait());
    } else if (status.ok() && backward && results->at(0).shape() != Dims(forward_shapes[rank])) {
      return wrong_result("the gradient has shape ", shape_text(results->at(0).shape()),
                          ", but the forward input ", shape_text(forward_shapes[rank]));
    }
    return status;
  };
}

}  // namespace funcol::tools
