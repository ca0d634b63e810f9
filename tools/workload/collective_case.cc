// Cases of one collective or its adjoint. The arguments are not checked here, so that a case can
// test the library's refusal.
#include <array>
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

// Knows which of a case's `args` were asked for, so that any other key can be refused.
class Args {
 public:
  Args(const Field& line, int rank, int ranks)
      : args_(line.find("args")), line_(line), rank_(rank), ranks_(ranks) {}

  Field get(std::string_view key) {
    known_.push_back(key);
    return line_["args"][key];
  }

  // This rank's entry in an optional list that has an entry for each rank.
  std::optional<Field> own(std::string_view key) {
    known_.push_back(key);
    const std::optional<Field> all = args_ ? args_->find(key) : std::nullopt;
    if (!all) return std::nullopt;
    return all->for_each_of(ranks_).at(rank_);
  }

  void refuse_others() const {
    if (args_) args_->allow_only(known_);
  }

 private:
  std::optional<Field> args_;
  const Field& line_;
  int rank_;
  int ranks_;
  std::vector<std::string_view> known_;
};

CallArguments read_arguments(Collective call, Args args) {
  const auto lengths = [](const Field& list) { return list.integers<int64_t>(); };
  CallArguments arguments;
  if (has(call, CollectiveTraits::kReduces)) arguments.op = read_reduce_op(args.get("reduce_op"));
  if (has(call, CollectiveTraits::kRooted)) arguments.root = args.get("root").integer();
  if (call == Collective::kAllGather) arguments.dim = args.get("gather_dim").integer();
  if (call == Collective::kReduceScatter) arguments.dim = args.get("scatter_dim").integer();
  if (call == Collective::kPermute) arguments.destinations = args.get("src_dst").integers();
  if (call == Collective::kAllToAll) {
    if (const auto shapes = args.own("output_shapes"))
      arguments.output_shapes = shapes->list(lengths);
  }
  if (call == Collective::kAllToAllSingle) {
    if (const auto rows = args.own("input_split_sizes")) arguments.input_splits = lengths(*rows);
    if (const auto rows = args.own("output_split_sizes")) arguments.output_splits = lengths(*rows);
  }
  args.refuse_others();
  return arguments;
}

absl::StatusOr<Tensors> unstack(const Tensor& stacked) {
  Tensors parts(stacked.shape()[0]);
  for (int64_t index = 0; index < std::ssize(parts); ++index) {
    FUNCOL_ASSIGN_OR_RETURN(parts[index], stacked.select(0, index));
  }
  return parts;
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
  for (const Tensor& result : results)
    FUNCOL_RETURN_IF_ERROR(compare_device(result, group.device()));
  if (call == Collective::kGather && !results.empty()) return unstack(results[0]);
  return results;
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

std::string read_mesh_dim(const Field& line, const MeshSpec& mesh) {
  std::string dim = line["mesh_dim"].string();
  line["mesh_dim"].require(mesh.members(0, {dim}));
  return dim;
}

CaseBody read_collective_backward(Collective call, const Field& line, const MeshSpec& mesh) {
  const std::string dim = read_mesh_dim(line, mesh);
  const auto gradients = read_inputs(line, mesh.size(), /*one_each=*/true);
  std::vector<CallArguments> arguments;
  std::vector<Shape> input_shapes;
  for (int rank = 0; rank < mesh.size(); ++rank) {
    Args args(line, rank, mesh.size());
    args.get("forward");
    input_shapes.push_back(read_shape(args.get("input_shapes").for_each_of(mesh.size()).at(rank)));
    arguments.push_back(read_arguments(call, args));
  }
  const Expectation expectation(line, mesh.size());
  return [=](const DeviceMesh& devices, int rank, std::optional<int>& collectives) -> absl::Status {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, devices.group(dim));
    FUNCOL_ASSIGN_OR_RETURN(const Tensor gradient, to_tensor(gradients[rank][0], {group.device()}));
    const absl::StatusOr<Tensor> result = counting_collectives(
        collectives, [&] { return start_adjoint(call, arguments[rank], gradient, group).wait(); });
    absl::Status status = expectation.check(as_list(result), rank);
    if (expectation.is_refusal()) {
      status.Update(barrier(group).wait());
    } else if (status.ok()) {
      status = compare_device(*result, group.device());
      if (result->shape() != Dims(input_shapes[rank])) {
        status.Update(wrong_result("the gradient has shape ", shape_text(result->shape()),
                                   ", but the forward input ", shape_text(input_shapes[rank])));
      }
    }
    return status;
  };
}

}  // namespace

CaseBody read_backward(const Field& line, const MeshSpec& mesh) {
  constexpr std::array kCalls = {Collective::kAllReduce, Collective::kAllGather,
                                 Collective::kReduceScatter, Collective::kAllToAllSingle,
                                 Collective::kPermute};
  std::vector<std::string_view> names(kCalls.size());
  std::ranges::transform(kCalls, names.begin(),
                         [](Collective call) { return traits_of(call).name; });
  names.emplace_back("redistribute");
  const auto forward = line["args"]["forward"].choice<size_t>(names);
  return forward < kCalls.size() ? read_collective_backward(kCalls[forward], line, mesh)
                                 : read_redistribute_backward(line, mesh);
}

CaseBody read_collective(Collective call, const Field& line, const MeshSpec& mesh) {
  const std::string dim = read_mesh_dim(line, mesh);
  const auto inputs = read_inputs(line, mesh.size(), traits_of(call).arity == Arity::kOne);
  std::vector<CallArguments> arguments(mesh.size());
  for (int rank = 0; rank < mesh.size(); ++rank) {
    arguments[rank] = read_arguments(call, Args(line, rank, mesh.size()));
  }
  const Expectation expectation(line, mesh.size());
  return [=](const DeviceMesh& devices, int rank,
             std::optional<int>& /*collectives*/) -> absl::Status {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, devices.group(dim));
    absl::Status status =
        expectation.check(make_call(call, arguments[rank], inputs[rank], group), rank);
    // A call that every rank refuses leaves the group usable.
    if (expectation.is_refusal()) status.Update(barrier(group).wait());
    return status;
  };
}

}  // namespace funcol::tools
