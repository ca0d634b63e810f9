#include "workload/call.h"

#include <tuple>
#include <utility>

#include "base/status.h"

namespace funcol::tools {
namespace {

Pending no_such_form(Collective call) {
  return Future<void>(
      absl::InternalError(detail::text(traits_of(call).name, " does not take these inputs")));
}

Pending start_tensor_call(Collective call, const CallArguments& with, Operand x,
                          const ProcessGroup& group) {
  switch (call) {
    case Collective::kAllReduce:
      return all_reduce(std::move(x), with.op, group,
                        with.options(AllReduceOptions{.reproducible = with.reproducible}));
    case Collective::kAllGather:
      return all_gather_tensor(
          std::move(x), with.dim, group,
          with.options(AllGatherOptions{.uneven = with.uneven, .sizes = with.output_splits}));
    case Collective::kReduceScatter:
      return reduce_scatter_tensor(
          std::move(x), with.op, with.dim, group,
          with.options(ReduceScatterOptions{.reproducible = with.reproducible}));
    case Collective::kAllToAllSingle:
      return all_to_all_single(
          std::move(x), group,
          with.options(AllToAllSingleOptions{.input_splits = with.input_splits,
                                             .output_splits = with.output_splits}));
    case Collective::kScatter:
      return scatter(std::move(x), with.dim, with.root, group, with.options<ScatterOptions>());
    case Collective::kBroadcast:
      return broadcast(std::move(x), with.root, group, with.options<BroadcastOptions>());
    case Collective::kGather:
      return gather(
          std::move(x), with.dim, with.root, group,
          with.options(GatherOptions{.uneven = with.uneven, .sizes = with.output_splits}));
    case Collective::kReduce:
      return reduce(std::move(x), with.op, with.root, group,
                    with.options(ReduceOptions{.reproducible = with.reproducible}));
    case Collective::kPermute:
      return permute_tensor(std::move(x), with.destinations, group, with.options<PermuteOptions>());
    default:
      return no_such_form(call);
  }
}

Future<Tensors> send_and_recv(std::vector<Send> sends, const CallArguments& with,
                              const ProcessGroup& group) {
  std::vector<Future<void>> sent;
  std::vector<Future<Tensor>> received;
  in_sender_order(
      group.rank(), with.recvs,
      [&] {
        for (Send& one : sends) {
          sent.push_back(
              send(std::move(one.tensor), one.destination, group, with.options<SendOptions>()));
        }
      },
      [&](const Recv& one) {
        received.push_back(recv(one.shape, one.dtype, one.source, group,
                                with.options(RecvOptions{.device = one.device})));
      });
  return when_all(when_all(sent), when_all(received)).then([](const auto& both) {
    return std::get<Tensors>(both);
  });
}

Pending start_transfers(Collective call, const CallArguments& with, std::vector<Operand> inputs,
                        const ProcessGroup& group) {
  std::vector<Send> sends;
  sends.reserve(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    sends.push_back({std::move(inputs[index]), with.destinations[index]});
  }
  if (call == Collective::kSendRecv) return send_and_recv(std::move(sends), with, group);
  return exchange(std::move(sends), with.recvs, group, with.options<ExchangeOptions>());
}

}  // namespace

Pending start_call(Collective call, const CallArguments& arguments, std::vector<Operand> inputs,
                   const ProcessGroup& group) {
  switch (traits_of(call).arity) {
    case Arity::kNone:
      return barrier(group, arguments.options<BarrierOptions>());
    case Arity::kOne:
      return start_tensor_call(call, arguments, std::move(inputs.at(0)), group);
    case Arity::kOneForEachSend:
      return start_transfers(call, arguments, std::move(inputs), group);
    default:
      return start_list_call(call, arguments, std::move(inputs), group);
  }
}

Pending start_list_call(Collective call, const CallArguments& arguments, OperandList inputs,
                        const ProcessGroup& group) {
  switch (call) {
    case Collective::kAllToAll:
      return all_to_all(
          std::move(inputs), group,
          arguments.options(AllToAllOptions{.output_shapes = arguments.output_shapes}));
    case Collective::kScatterList:
      return scatter(std::move(inputs), arguments.root, group, arguments.options<ScatterOptions>());
    case Collective::kAllReduceCoalesced:
      return all_reduce_coalesced(
          std::move(inputs), arguments.op, group,
          arguments.options(AllReduceCoalescedOptions{.reproducible = arguments.reproducible}));
    case Collective::kAllGatherCoalesced:
      return all_gather_tensor_coalesced(std::move(inputs), arguments.dim, group,
                                         arguments.options<AllGatherCoalescedOptions>());
    case Collective::kReduceScatterCoalesced:
      return reduce_scatter_tensor_coalesced(
          std::move(inputs), arguments.op, arguments.dim, group,
          arguments.options(ReduceScatterCoalescedOptions{.reproducible = arguments.reproducible}));
    default:
      return no_such_form(call);
  }
}

absl::StatusOr<Tensors> as_list(absl::StatusOr<Tensor> outcome) {
  if (!outcome.ok()) return outcome.status();
  return Tensors{*std::move(outcome)};
}

absl::StatusOr<Tensors> as_list(const absl::Status& outcome) {
  if (!outcome.ok()) return outcome;
  return Tensors{};
}

absl::StatusOr<Tensors> wait_for_results(const Pending& pending) {
  return std::visit([](const auto& future) { return as_list(future.wait()); }, pending);
}

}  // namespace funcol::tools
