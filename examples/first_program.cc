#include <funcol/funcol.h>

#include <iostream>

using namespace funcol;

int main() {
  ProcessGroup world = init().value();
  DeviceMesh mesh = DeviceMesh::create(world, {{"dp", kInferSize}, {"tp", 2}}).value();
  Tensor x = Tensor::from_values<int>({1, 10, 100, world.rank()}, {2, 2}).value();

  // Each call returns at once, and takes the one before as its input.
  Future<Tensor> part = reduce_scatter_tensor(x, ReduceOp::kSum, /*dim=*/0, {mesh, "tp"});
  Future<Tensor> summed = all_reduce(part, ReduceOp::kSum, {mesh, "dp"});
  Future<Tensor> whole = all_gather_tensor(summed, /*dim=*/0, {mesh, "tp"});

  absl::StatusOr<Tensor> y = whole.wait();
  if (!y.ok()) {
    std::cerr << y.status() << '\n';
    return 1;
  }
  if (world.rank() == 0) std::cout << mesh << '\n' << *y << '\n';
}
