// Cases of one collective or its adjoint. The arguments are not checked here, so that a case can
// test the library's refusal.
#include <utility>

#include "base/status.h"
#include "funcol/adjoints.h"
#include "workload/compare.h"
#include "workload/expectation.h"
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
                                  const Tensors& inputs, const ProcessGroup& group) {
  std::vector<Operand> operands(inputs.begin(), inputs.end());
  if (call == Collective::kGather) operands[0] = inputs[0].unsqueeze(0);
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

Case read_collective(Collective call, const Field& line, const MeshSpec& mesh) {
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

  const auto body = [=](const DeviceMesh& devices, int rank,
                        const std::string& /*folder*/) -> absl::Status {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, devices.group(dim));
    // An error here must not pass for the call's refusal.
    Tensors tensors;
    for (const Array& input : inputs[rank]) {
      FUNCOL_ASSIGN_OR_RETURN(tensors.emplace_back(), to_tensor(input, {group.device()}));
    }
    const absl::StatusOr<Tensors> results =
        backward ? as_list(start_adjoint(call, arguments[rank], tensors[0], group).wait())
                 : make_call(call, arguments[rank], tensors, group);
    FUNCOL_RETURN_IF_ERROR(expectation.check(results, rank, group.device()));
    if (backward && results.ok() && results->at(0).shape() != Dims(forward_shapes[rank])) {
      return wrong_result("the gradient has shape ", bracketed(results->at(0).shape()),
                          ", but the forward input ", bracketed(forward_shapes[rank]));
    }
    return absl::OkStatus();
  };
  const auto check_usable = [dim](const DeviceMesh& devices) {
    return barrier({devices, dim}).wait();
  };
  return {mesh, body, expectation.is_refusal() ? check_usable : MeshCheck()};
}

}  // namespace funcol::tools
