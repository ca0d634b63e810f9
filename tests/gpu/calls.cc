#include "calls.h"

#include <exception>
#include <stdexcept>

#include "base/status.h"

namespace funcol::test {
namespace {

using Inputs = const std::vector<Array>&;
using Result = std::optional<Array>;
using In = const Operand&;
using On = const ProcessGroup&;

constexpr int kAlways = 1;
constexpr int kNccl228 = 22803;
constexpr int kNever = 0;

int last(On group) { return group.size() - 1; }
int count(Inputs inputs) { return static_cast<int>(inputs.size()); }
Result total(Inputs inputs, int /*rank*/) { return sum(inputs); }
Result only_at_root(Inputs inputs, int rank, Array array) {
  return rank == count(inputs) - 1 ? Result(std::move(array)) : std::nullopt;
}

Result transposed_parts(Inputs inputs, int rank) {
  std::vector<Array> parts;
  parts.reserve(inputs.size());
  for (const Array& input : inputs) parts.push_back(chunk(input, 0, rank, count(inputs)));
  return join(parts, 0);
}

Future<Tensor> pass_to_next(In x, On group, Stream stream) {
  std::vector<int> destinations(group.size());
  for (int rank = 0; rank < group.size(); ++rank) destinations[rank] = (rank + 1) % group.size();
  return permute_tensor(x, destinations, group, {.stream = stream});
}

}  // namespace

const std::vector<Call>& every_call() {
  static const std::vector<Call> calls = {
      {"all_reduce", kAlways, sum_of, total},
      {"all_gather", kAlways,
       [](In x, On group, Stream s) { return all_gather_tensor(x, 0, group, {.stream = s}); },
       [](Inputs inputs, int) -> Result { return join(inputs, 0); }},
      {"reduce_scatter", kAlways,
       [](In x, On group, Stream s) {
         return reduce_scatter_tensor(x, ReduceOp::kSum, 0, group, {.stream = s});
       },
       [](Inputs inputs, int rank) -> Result {
         return chunk(sum(inputs), 0, rank, count(inputs));
       }},
      {"broadcast", kAlways,
       [](In x, On group, Stream s) { return broadcast(x, last(group), group, {.stream = s}); },
       [](Inputs inputs, int) -> Result { return inputs.back(); }},
      {"reduce", kAlways,
       [](In x, On group, Stream s) {
         return reduce(x, ReduceOp::kSum, last(group), group, {.stream = s});
       },
       [](Inputs inputs, int rank) { return only_at_root(inputs, rank, sum(inputs)); }},
      {"all_to_all_single", kNccl228,
       [](In x, On group, Stream s) { return all_to_all_single(x, group, {.stream = s}); },
       transposed_parts},
      {"gather", kNccl228,
       [](In x, On group, Stream s) { return gather(x, 0, last(group), group, {.stream = s}); },
       [](Inputs inputs, int rank) { return only_at_root(inputs, rank, join(inputs, 0)); }},
      {"scatter", kNccl228,
       [](In x, On group, Stream s) { return scatter(x, 0, last(group), group, {.stream = s}); },
       [](Inputs inputs, int rank) -> Result {
         return chunk(inputs.back(), 0, rank, count(inputs));
       }},
      {"permute", kNever, pass_to_next,
       [](Inputs inputs, int rank) -> Result {
         return inputs[(rank + count(inputs) - 1) % count(inputs)];
       }},
      {"reproducible all_reduce", kNever,
       [](In x, On group, Stream s) {
         return all_reduce(x, ReduceOp::kSum, group, {.stream = s, .reproducible = true});
       },
       total},
      {"all_gather on dim 1", kNever,
       [](In x, On group, Stream s) { return all_gather_tensor(x, 1, group, {.stream = s}); },
       [](Inputs inputs, int) -> Result { return join(inputs, 1); }},
      {"reduce_scatter on dim 1", kNever,
       [](In x, On group, Stream s) {
         return reduce_scatter_tensor(x, ReduceOp::kSum, 1, group, {.stream = s});
       },
       [](Inputs inputs, int rank) -> Result {
         return chunk(sum(inputs), 1, rank, count(inputs));
       }},
  };
  return calls;
}

std::vector<Array> inputs_for(const ProcessGroup& group, int seed) {
  return patterns(group.size(), {4 * group.size(), 6 * group.size()}, seed);
}

void expect_right(const Call& call, const ProcessGroup& group, const Gpu& gpu) {
  try {
    const std::vector<Array> inputs = inputs_for(group, static_cast<int>(call.name.size()));
    const Future<Tensor> future =
        call.start(gpu.upload(inputs[group.rank()], gpu.producer), group, gpu.producer);
    const Tensor result = ok(future.wait_on(gpu.consumer));
    const std::optional<Array> expected = call.expected(inputs, group.rank());
    EXPECT(result.is_meta() == !expected);
    if (expected) gpu.expect_values(result, *expected, gpu.consumer);
    ok(future);
  } catch (const std::exception& failure) {
    throw std::runtime_error(detail::text(call.name, ": ", failure.what()));
  }
}

void warm_up(const ProcessGroup& group, const Gpu& gpu) {
  expect_right(every_call().front(), group, gpu);
}

Future<Tensor> sum_of(const Operand& x, const ProcessGroup& group, Stream stream) {
  return all_reduce(x, ReduceOp::kSum, group, {.stream = stream});
}

}  // namespace funcol::test
