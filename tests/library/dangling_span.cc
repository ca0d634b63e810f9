// One rank of a program that is built with AddressSanitizer. Usage: dangling_span LENGTH [dangle]
#include <funcol/funcol.h>

#include <iostream>
#include <numeric>
#include <string>

namespace {

float total(absl::Span<const float> values) {
  return std::accumulate(values.begin(), values.end(), 0.0F);
}

}  // namespace

int main(int argc, char** argv) {
  using namespace funcol;
  const ProcessGroup world = init().value();
  const int64_t length = std::stoll(argv[1]);
  // Blocks pass back and forth, and other sizes take the place of those that are freed.
  set_host_cache_limit(16 * length);
  float sum = 0;
  for (int64_t round = 0; round < 20; ++round) {
    Tensor x = Tensor::zeros({length + length / 4 * (round % 3)}, DType::kFloat32).value();
    x = broadcast(x, static_cast<int>(round % 2), world).wait().value();
    x = all_reduce(permute_tensor(x, {1, 0}, world), ReduceOp::kSum, world).wait().value();
    sum += total(x.values<float>().value());
  }
  std::cout << "correct calls gave " << sum << std::endl;
  if (argc > 2) {
    const Tensor x = Tensor::zeros({length}, DType::kFloat32).value();
    const auto dangling = broadcast(x.clone(), 0, world).wait()->values<float>().value();
    // Only the rank that received the block.
    if (world.rank() == 1) std::cout << total(dangling) << std::endl;
  }
  return barrier(world).wait().ok() ? 0 : 1;
}
