#include "workload/call.h"

#include <array>
#include <tuple>
#include <utility>

#include "base/status.h"

namespace funcol::tools {
namespace {

using enum CallTraits::Trait;

// In the order of Call.
constexpr std::array<CallTraits, kCallCount> kTraits = {{
    {"all_reduce", Arity::kOne, kReduces | kOnBuffers | kInPlace},
    {"all_gather_tensor", Arity::kOne, kTakesDim | kMayBeUneven | kOnBuffers | kInPlace},
    {"reduce_scatter_tensor", Arity::kOne, kReduces | kTakesDim | kDivides | kOnBuffers | kInPlace},
    {"all_to_all", Arity::kOneForEachMember, 0},
    {"all_to_all_single", Arity::kOne, kDivides | kOnBuffers},
    {"scatter", Arity::kOne,
     kTakesDim | kTakesRoot | kDivides | kReadsRootOnly | kOnBuffers | kInPlace},
    {"scatter_list", Arity::kOneForEachMember, kTakesRoot | kReadsRootOnly},
    {"broadcast", Arity::kOne, kTakesRoot | kReadsRootOnly | kOnBuffers | kInPlace},
    {"gather", Arity::kOne, kTakesDim | kTakesRoot | kMayBeUneven | kOnBuffers | kInPlace},
    {"reduce", Arity::kOne, kReduces | kTakesRoot | kOnBuffers | kInPlace},
    {"permute_tensor", Arity::kOne, 0},
    {"barrier", Arity::kNone, kOnBuffers},
    {"all_reduce_coalesced", Arity::kSeveral, kReduces},
    {"all_gather_tensor_coalesced", Arity::kSeveral, kTakesDim},
    {"reduce_scatter_tensor_coalesced", Arity::kSeveral, kReduces | kTakesDim | kDivides},
    {"send_recv", Arity::kOneForEachSend, kOnBuffers},
    {"exchange", Arity::kOneForEachSend, kOnBuffers},
}};

Pending no_such_form(Call call) {
  return Future<void>(
      absl::InternalError(detail::text(traits_of(call).name, " does not take these inputs")));
}

Pending start_tensor_call(Call call, const CallArguments& with, Operand x,
                          const ProcessGroup& group) {
  switch (call) {
    case Call::kAllReduce:
      return all_reduce(std::move(x), with.op, group,
                        with.options(AllReduceOptions{.reproducible = with.reproducible}));
    case Call::kAllGather:
      return all_gather_tensor(
          std::move(x), with.dim, group,
          with.options(AllGatherOptions{.uneven = with.uneven, .sizes = with.output_splits}));
    case Call::kReduceScatter:
      return reduce_scatter_tensor(
          std::move(x), with.op, with.dim, group,
          with.options(ReduceScatterOptions{.reproducible = with.reproducible}));
    case Call::kAllToAllSingle:
      return all_to_all_single(
          std::move(x), group,
          with.options(AllToAllSingleOptions{.input_splits = with.input_splits,
                                             .output_splits = with.output_splits}));
    case Call::kScatter:
      return scatter(std::move(x), with.dim, with.root, group, with.options<ScatterOptions>());
    case Call::kBroadcast:
      return broadcast(std::move(x), with.root, group, with.options<BroadcastOptions>());
    case Call::kGather:
      return gather(
          std::move(x), with.dim, with.root, group,
          with.options(GatherOptions{.uneven = with.uneven, .sizes = with.output_splits}));
    case Call::kReduce:
      return reduce(std::move(x), with.op, with.root, group,
                    with.options(ReduceOptions{.reproducible = with.reproducible}));
    case Call::kPermute:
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

Pending start_transfers(Call call, const CallArguments& with, std::vector<Operand> inputs,
                        const ProcessGroup& group) {
  std::vector<Send> sends;
  sends.reserve(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    sends.push_back({std::move(inputs[index]), with.destinations[index]});
  }
  if (call == Call::kSendRecv) return send_and_recv(std::move(sends), with, group);
  return exchange(std::move(sends), with.recvs, group, with.options<ExchangeOptions>());
}

}  // namespace

const CallTraits& traits_of(Call call) { return kTraits.at(static_cast<size_t>(call)); }

Pending start_call(Call call, const CallArguments& arguments, std::vector<Operand> inputs,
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

Pending start_list_call(Call call, const CallArguments& arguments, OperandList inputs,
                        const ProcessGroup& group) {
  switch (call) {
    case Call::kAllToAll:
      return all_to_all(
          std::move(inputs), group,
          arguments.options(AllToAllOptions{.output_shapes = arguments.output_shapes}));
    case Call::kScatterList:
      return scatter(std::move(inputs), arguments.root, group, arguments.options<ScatterOptions>());
    case Call::kAllReduceCoalesced:
      return all_reduce_coalesced(
          std::move(inputs), arguments.op, group,
          arguments.options(AllReduceCoalescedOptions{.reproducible = arguments.reproducible}));
    case Call::kAllGatherCoalesced:
      return all_gather_tensor_coalesced(std::move(inputs), arguments.dim, group,
                                         arguments.options<AllGatherCoalescedOptions>());
    case Call::kReduceScatterCoalesced:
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
