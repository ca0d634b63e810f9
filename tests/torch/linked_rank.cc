// A rank that is linked with both libtorch and funcol, and sums a tensor between hosts. libtorch
// exports the libraries that it was built with, and their symbols may take the place of funcol's.
#include <ATen/ops/full.h>

#include <iostream>

#include "funcol/collectives.h"
#include "funcol/process_group/init.h"
#include "funcol/torch/conversion.h"

int main() try {
  using namespace funcol;
  const ProcessGroup world = init({.timeout = absl::Seconds(60)}).value();
  bool right = world.backend() == "net";
  // Small and large calls take different paths.
  for (const int64_t length : {4, 1 << 20}) {
    const Tensor own = libtorch::from_torch(at::full({length}, world.rank() + 1.0));
    const at::Tensor sum =
        libtorch::to_torch(all_reduce(own, ReduceOp::kSum, world).wait().value());
    right = right && sum.equal(at::full({length}, 3.0));
  }
  std::cout << "the sums on " << world.backend() << (right ? " are right\n" : " are wrong\n");
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
