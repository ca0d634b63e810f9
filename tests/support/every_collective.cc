#include "support/every_collective.h"

namespace funcol::test {

void check_reductions(const Inputs& in) {
  const Array total = sum(in.all);
  expect_tensor(ok(all_reduce(in.x, ReduceOp::kSum, in.group)), total);
  in.expect_on_root(ok(reduce(in.x, ReduceOp::kSum, in.root, in.group)), total);
  expect_tensor(ok(reduce_scatter_tensor(in.x, ReduceOp::kSum, 0, in.group)),
                in.my_chunk(total, 0));
  expect_tensor(ok(reduce_scatter_tensor(in.x, ReduceOp::kSum, -1, in.group)),
                in.my_chunk(total, 1));
}

void check_gathers_and_scatters(const Inputs& in) {
  const Array& at_root = in.all[in.root];
  for (const int dim : {0, 1}) {
    const Array whole = join(in.all, dim);
    expect_tensor(ok(all_gather_tensor(in.x, dim - 2, in.group)), whole);
    in.expect_on_root(ok(gather(in.x, dim, in.root, in.group)), whole);
    expect_tensor(ok(scatter(in.x, dim, in.root, in.group)), in.my_chunk(at_root, dim));
  }
  expect_tensor(ok(scatter(in.row_chunks(), in.root, in.group)), in.my_chunk(at_root, 0));
  expect_tensor(ok(broadcast(in.x, in.root, in.group)), at_root);
}

void check_exchanges(const Inputs& in) {
  std::vector<Array> arrivals(in.size);
  std::vector<int> next(in.size);
  for (int peer = 0; peer < in.size; ++peer) {
    arrivals[peer] = in.my_chunk(in.all[peer], 0);
    next[peer] = (peer + 1) % in.size;
  }
  expect_tensors(ok(all_to_all(in.row_chunks(), in.group)), arrivals);
  expect_tensor(ok(all_to_all_single(in.x, in.group)), join(arrivals, 0));

  const int previous = (in.rank + in.size - 1) % in.size;
  expect_tensor(ok(permute_tensor(in.x, next, in.group)), in.all[previous]);
  const Recv from_previous = {shape_of(in.x.shape()), DType::kFloat32, previous, test_device()};
  expect_tensors(ok(exchange({{in.x, next[in.rank]}}, {from_previous}, in.group)),
                 {in.all[previous]});
}

void check_coalesced(const Inputs& in) {
  const std::vector<Array> second = patterns(in.size, {in.size, in.size});
  const std::vector<Tensor> both = {in.x, owned(second[in.rank])};
  const std::vector<Array> totals = {sum(in.all), sum(second)};
  expect_tensors(ok(all_reduce_coalesced(both, ReduceOp::kSum, in.group)), totals);
  for (const int dim : {0, 1}) {
    expect_tensors(ok(all_gather_tensor_coalesced(both, dim, in.group)),
                   {join(in.all, dim), join(second, dim)});
    expect_tensors(ok(reduce_scatter_tensor_coalesced(both, ReduceOp::kSum, dim, in.group)),
                   {in.my_chunk(totals[0], dim), in.my_chunk(totals[1], dim)});
  }
}

void check_every_collective(const Inputs& in) {
  check_reductions(in);
  check_gathers_and_scatters(in);
  check_exchanges(in);
  check_coalesced(in);
  ok(barrier(in.group));
  expect_tensor(in.x, in.all[in.rank]);
}

}  // namespace funcol::test
