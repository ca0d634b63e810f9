#include "check.h"

namespace user {
namespace {

constexpr ReduceOp kSum = ReduceOp::kSum;

// Every field of each call's options, in its order.
template <class Options>
Options plain() {
  return {.timeout = kMinute, .stream = Stream(), .check_first = true};
}
template <class Options>
Options folding() {
  return {.timeout = kMinute, .stream = Stream(), .check_first = true, .reproducible = true};
}
template <class Options>
Options gathering() {
  return {
      .timeout = kMinute, .stream = Stream(), .check_first = true, .uneven = true, .sizes = {2, 2}};
}

// {1, 10} on rank 0, and {2, 20} on rank 1.
Tensor own_input(const ProcessGroup& pair) {
  return pair.rank() == 0 ? row({1, 10}) : row({2, 20});
}

struct OwnMesh {
  ProcessGroup group(char /*dim*/) const { return only; }
  ProcessGroup only;
};

}  // namespace

void use_collectives(const ProcessGroup& pair) {
  const bool first = pair.rank() == 0;
  const Tensor x = own_input(pair);
  const Floats joined = {1, 10, 2, 20};
  const Floats own_sum = {first ? 3.0F : 30.0F};
  const Floats traded = first ? Floats{1, 2} : Floats{10, 20};

  const Future<Tensor> sum =
      all_reduce(x, kSum, pair, folding<AllReduceOptions>(), SourceLocation::current());
  CHECK(sum.shape() == Dims{2} && sum.dtype() == DType::kFloat32 && floats(sum) == Floats{3, 30});
  static_assert(GroupSource<OwnMesh, char>);
  const Group own(OwnMesh{pair}, 'a');
  CHECK(own.process_group().value() == pair && floats(all_reduce(sum, kSum, own)) == Floats{6, 60});
  CHECK(absl::IsInvalidArgument(all_reduce(x.narrow(5, 0, 1), kSum, pair).wait().status()));

  CHECK(floats(all_gather_tensor(x, 0, pair, gathering<AllGatherOptions>())) == joined);
  CHECK(floats(reduce_scatter_tensor(x, kSum, 0, pair,
                                     {.timeout = kMinute,
                                      .stream = {},
                                      .check_first = true,
                                      .reproducible = true,
                                      .sizes = {1, 1}})) == own_sum);
  CHECK(floats(all_to_all_single(x, pair,
                                 {.timeout = kMinute,
                                  .stream = {},
                                  .check_first = true,
                                  .input_splits = {1, 1},
                                  .output_splits = {1, 1}})) == traded);
  const Future<std::vector<Tensor>> list = all_to_all(
      {x, sum}, pair,
      {.timeout = kMinute, .stream = {}, .check_first = true, .output_shapes = {{2}, {2}}});
  CHECK(list.shape(1) == Dims{2} && list.dtype(1) == DType::kFloat32);
  CHECK(floats(list) == (first ? joined : Floats{3, 30, 3, 30}));
  CHECK(floats(scatter(x, 0, 1, pair,
                       {.timeout = kMinute, .stream = {}, .check_first = true, .sizes = {1, 1}})) ==
        Floats{first ? 2.0F : 20.0F});
  CHECK(floats(scatter(list, 0, pair)) == floats(x));
  CHECK(floats(broadcast(x, 1, pair, plain<BroadcastOptions>())) == Floats{2, 20});
  const Tensor gathered = gather(x, 0, 0, pair, gathering<GatherOptions>()).wait().value();
  CHECK(first ? floats(gathered) == joined : gathered.is_meta());
  const Tensor reduced = reduce(x, kSum, 0, pair, folding<ReduceOptions>()).wait().value();
  CHECK(first ? floats(reduced) == Floats{3, 30} : reduced.is_meta());
  const Floats others = first ? Floats{2, 20} : Floats{1, 10};
  CHECK(floats(permute_tensor(x, {1, 0}, pair, plain<PermuteOptions>())) == others);
  CHECK(barrier(pair, plain<BarrierOptions>()).wait().ok());

  CHECK(floats(all_reduce_coalesced(std::vector{x, x}, kSum, pair,
                                    folding<AllReduceCoalescedOptions>())) == Floats{3, 30, 3, 30});
  CHECK(floats(all_gather_tensor_coalesced(std::vector<Operand>{x}, 0, pair,
                                           plain<AllGatherCoalescedOptions>())) == joined);
  CHECK(floats(reduce_scatter_tensor_coalesced(std::vector{Future<Tensor>(x)}, kSum, 0, pair,
                                               folding<ReduceScatterCoalescedOptions>())) ==
        own_sum);

  const int peer = 1 - pair.rank();
  const Future<void> sent = send(x, peer, pair, plain<SendOptions>());
  CHECK(floats(recv({2}, DType::kFloat32, peer, pair,
                    {.timeout = kMinute,
                     .stream = {},
                     .check_first = true,
                     .device = {},
                     .wrapper = nullptr})) == others);
  CHECK(sent.wait().ok());
  const Recv wanted = {
      .shape = {2}, .dtype = DType::kFloat32, .source = peer, .device = {}, .wrapper = nullptr};
  CHECK(floats(exchange({Send{.tensor = x, .destination = peer}}, {wanted}, pair,
                        plain<ExchangeOptions>())) == others);
}

void use_adjoints(const ProcessGroup& pair) {
  const bool first = pair.rank() == 0;
  const Tensor y = own_input(pair);
  const Floats sum = {3, 30};
  const Floats joined = {1, 10, 2, 20};
  const Floats own_sum = {first ? 3.0F : 30.0F};
  CHECK(floats(all_reduce_adjoint(y, kSum, pair, AllReduceOptions{})) == sum);
  CHECK(floats(all_gather_tensor_adjoint(y, 0, pair, ReduceScatterOptions{})) == own_sum);
  CHECK(floats(reduce_scatter_tensor_adjoint(y, kSum, 0, pair, AllGatherOptions{})) == joined);
  CHECK(floats(all_to_all_adjoint({y, y}, pair, AllToAllOptions{})) == joined);
  CHECK(floats(all_to_all_single_adjoint(y, pair, AllToAllSingleOptions{})) ==
        (first ? Floats{1, 2} : Floats{10, 20}));
  const Future<Tensor> scattered = scatter_adjoint(y, 0, 0, pair, GatherOptions{});
  const Future<std::vector<Tensor>> listed =
      scatter_adjoint(y, {{2}, {2}}, 0, pair, GatherOptions{});
  const Future<Tensor> spread = broadcast_adjoint(y, 0, pair, ReduceOptions{});
  CHECK(!first ||
        (floats(scattered) == joined && floats(listed) == joined && floats(spread) == sum));
  CHECK(floats(gather_adjoint(y, 0, 0, pair, ScatterOptions{})) == Floats{first ? 1.0F : 10.0F});
  CHECK(floats(reduce_adjoint(y, kSum, 1, pair, BroadcastOptions{})) == Floats{2, 20});
  CHECK(floats(permute_tensor_adjoint(y, {1, 0}, pair, PermuteOptions{}))[0] == (first ? 2 : 1));
  CHECK(floats(all_reduce_coalesced_adjoint({y}, kSum, pair, AllReduceCoalescedOptions{})) == sum);
  CHECK(floats(all_gather_tensor_coalesced_adjoint({y}, 0, pair,
                                                   ReduceScatterCoalescedOptions{})) == own_sum);
  CHECK(floats(reduce_scatter_tensor_coalesced_adjoint({y}, kSum, 0, pair,
                                                       AllGatherCoalescedOptions{})) == joined);
}

void use_traces(const ProcessGroup& pair) {
  const TraceScope scope;
  CHECK(floats(all_gather_tensor(own_input(pair), 0, pair)).size() == 4);
  const Trace trace = scope.trace();
  CHECK(trace.calls().size() == 1 && trace.inputs().size() == 1 && trace.unwaited().empty());
  const TracedCall& call = trace.calls()[0];
  CHECK(call.name == "all_gather_tensor" && !call.arguments.empty() && call.where.line() > 0);
  CHECK(call.group == "tp" && call.ranks->size() == 2 && call.collective && call.bytes_sent == 8);
  CHECK(call.waited_after == 1 && call.blocked == trace.blocked() && call.results[0].call == 0);
  CHECK(call.operands[0] ==
        TracedValue{.call = {}, .index = 0, .dtype = DType::kFloat32, .shape = Sizes{2}});
  CHECK(trace.totals() == std::vector{GroupTotals{.group = "tp", .calls = 1, .bytes_sent = 8}});
  CHECK(floats(trace.replay({row({5, 6})}, {.stream = Stream()}).value()[0]) == Floats{5, 6, 5, 6});
  CHECK(!first_difference(trace, trace) && compare_traces(trace, pair).ok() && prints(trace));
}

}  // namespace user
