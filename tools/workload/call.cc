#include "workload/call.h"

#include <utility>

#include "base/status.h"

namespace funcol::tools {
namespace {

Pending no_such_form(Collective call) {
  return Future<void>(
      absl::InternalError(detail::text(traits_of(call).name, " does not take these inputs")));
}

template <class Options>
Options gather_options(const CallArguments& arguments) {
  return arguments.options(Options{.uneven = arguments.uneven, .sizes = arguments.output_splits});
}

Pending start_transfers(Collective call, const CallArguments& arguments,
                        std::vector<Operand> inputs, const ProcessGroup& group,
                        MessageFutures* messages) {
  std::vector<Send> sends;
  sends.reserve(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    sends.push_back(
        {std::move(inputs[index]), arguments.destinations[index], arguments.tag_of(index)});
  }
  if (call == Collective::kExchange) {
    return exchange(std::move(sends), arguments.recvs, group, arguments.options<ExchangeOptions>(),
                    arguments.where);
  }
  std::vector<Future<void>> sent;
  std::vector<Future<Tensor>> received;
  in_sender_order(
      group.rank(), arguments,
      [&] {
        for (Send& message : sends) {
          sent.push_back(send(std::move(message.tensor), message.destination, group,
                              arguments.options(SendOptions{.tag = message.tag}), arguments.where));
        }
      },
      [&](size_t index) {
        const Recv& message = arguments.recvs[index];
        const RecvOptions own = {
            .device = message.device, .tag = message.tag, .envelope = message.envelope};
        const RecvOptions options = arguments.options(own);
        return received.emplace_back(message.any_shape
                                         ? recv(message.source, group, options, arguments.where)
                                         : recv(message.shape, message.dtype, message.source, group,
                                                options, arguments.where));
      });
  if (messages != nullptr) *messages = {sent, received};
  return when_all(when_all(sent), when_all(received)).then([](const auto& both) {
    return std::get<Tensors>(both);
  });
}

}  // namespace

Pending start_call(Collective call, const CallArguments& arguments, std::vector<Operand> inputs,
                   const ProcessGroup& group, MessageFutures* messages) {
  switch (traits_of(call).arity) {
    case Arity::kNone:
      return barrier(group, arguments.options<BarrierOptions>(), arguments.where);
    case Arity::kOne:
      return start_tensor_call(call, arguments, std::move(inputs.at(0)), group);
    case Arity::kOneForEachSend:
      return start_transfers(call, arguments, std::move(inputs), group, messages);
    default:
      return start_list_call(call, arguments, std::move(inputs), group);
  }
}

Pending start_tensor_call(Collective call, const CallArguments& arguments, Operand input,
                          const ProcessGroup& group) {
  const SourceLocation where = arguments.where;
  switch (call) {
    case Collective::kAllReduce:
      return all_reduce(std::move(input), arguments.op, group,
                        arguments.reduce_options<AllReduceOptions>(), where);
    case Collective::kAllGather:
      return all_gather_tensor(std::move(input), arguments.dim, group,
                               gather_options<AllGatherOptions>(arguments), where);
    case Collective::kReduceScatter:
      return reduce_scatter_tensor(std::move(input), arguments.op, arguments.dim, group,
                                   arguments.reduce_options<ReduceScatterOptions>(), where);
    case Collective::kAllToAllSingle:
      return all_to_all_single(
          std::move(input), group,
          arguments.options(AllToAllSingleOptions{.input_splits = arguments.input_splits,
                                                  .output_splits = arguments.output_splits}),
          where);
    case Collective::kScatter:
      return scatter(std::move(input), arguments.dim, arguments.root, group,
                     arguments.options<ScatterOptions>(), where);
    case Collective::kBroadcast:
      return broadcast(std::move(input), arguments.root, group,
                       arguments.options<BroadcastOptions>(), where);
    case Collective::kGather:
      return gather(std::move(input), arguments.dim, arguments.root, group,
                    gather_options<GatherOptions>(arguments), where);
    case Collective::kReduce:
      return reduce(std::move(input), arguments.op, arguments.root, group,
                    arguments.reduce_options<ReduceOptions>(), where);
    case Collective::kPermute:
      return permute_tensor(std::move(input), arguments.destinations, group,
                            arguments.options<PermuteOptions>(), where);
    default:
      return no_such_form(call);
  }
}

Pending start_list_call(Collective call, const CallArguments& arguments, OperandList inputs,
                        const ProcessGroup& group) {
  const SourceLocation where = arguments.where;
  switch (call) {
    case Collective::kAllToAll:
      return all_to_all(
          std::move(inputs), group,
          arguments.options(AllToAllOptions{.output_shapes = arguments.output_shapes}), where);
    case Collective::kScatterList:
      return scatter(std::move(inputs), arguments.root, group, arguments.options<ScatterOptions>(),
                     where);
    case Collective::kAllReduceCoalesced:
      return all_reduce_coalesced(std::move(inputs), arguments.op, group,
                                  arguments.reduce_options<AllReduceCoalescedOptions>(), where);
    case Collective::kAllGatherCoalesced:
      return all_gather_tensor_coalesced(std::move(inputs), arguments.dim, group,
                                         arguments.options<AllGatherCoalescedOptions>(), where);
    case Collective::kReduceScatterCoalesced:
      return reduce_scatter_tensor_coalesced(
          std::move(inputs), arguments.op, arguments.dim, group,
          arguments.reduce_options<ReduceScatterCoalescedOptions>(), where);
    default:
      return no_such_form(call);
  }
}

Work start_buffer_call(Collective call, const CallArguments& arguments, ConstBuffer input,
                       Buffer output, const ProcessGroup& group) {
  const auto plain = arguments.options<BufferOptions>();
  const auto reducing = arguments.reduce_options<BufferReduceOptions>();
  const SourceLocation where = arguments.where;
  switch (call) {
    case Collective::kAllReduce:
      return group.all_reduce(input, output, arguments.op, reducing, where);
    case Collective::kReduce:
      return group.reduce(input, output, arguments.op, arguments.root, reducing, where);
    case Collective::kReduceScatter:
      return group.reduce_scatter(input, output, arguments.op, reducing, where);
    case Collective::kAllGather:
      return group.all_gather(input, output, plain, where);
    case Collective::kGather:
      return group.gather(input, output, arguments.root, plain, where);
    case Collective::kScatter:
      return group.scatter(input, output, arguments.root, plain, where);
    case Collective::kBroadcast:
      return group.broadcast(input, output, arguments.root, plain, where);
    default:
      return group.all_to_all(
          input, output,
          arguments.options(BufferAllToAllOptions{.input_counts = arguments.input_splits,
                                                  .output_counts = arguments.output_splits}),
          where);
  }
}

Work start_buffer_list_call(Collective call, const CallArguments& arguments,
                            const std::vector<Buffer>& inputs, const std::vector<Buffer>& outputs,
                            const ProcessGroup& group) {
  const auto plain = arguments.options<BufferOptions>();
  const SourceLocation where = arguments.where;
  switch (call) {
    case Collective::kReduceScatter:
      return group.reduce_scatter(inputs, outputs.at(0), arguments.op,
                                  arguments.reduce_options<BufferReduceOptions>(), where);
    case Collective::kAllGather:
      return group.all_gather(inputs.at(0), outputs, plain, where);
    case Collective::kGather:
      return group.gather(inputs.at(0), outputs, arguments.root, plain, where);
    case Collective::kScatter:
      return group.scatter(inputs, outputs.at(0), arguments.root, plain, where);
    default:
      return group.all_to_all(inputs, outputs, plain, where);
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
