// A mixture of experts: sends each token to its expert's rank, multiplies it there, and brings it
// back. Experts get unequal numbers of tokens, or none, and the program sends no counts.
//   funcol run -n 4 -- example_experts
#include <funcol/funcol.h>

#include <functional>
#include <iostream>
#include <numeric>
#include <vector>

using namespace funcol;

namespace {

constexpr int kExpertsOnRank = 2;
constexpr int64_t kWidth = 16;

// Small whole numbers, so that every sum is exact.
Tensor numbers(Dims shape, int64_t seed) {
  std::vector<float> values(std::accumulate(shape.begin(), shape.end(), 1, std::multiplies()));
  for (float& value : values) value = static_cast<float>((seed = (seed * 31 + 7) % 1009) % 9 - 4);
  return Tensor::from_values<float>(values, shape).value();
}

// Expert e has index e % kExpertsOnRank on rank e / kExpertsOnRank. `tokens[e]` holds this rank's
// tokens for expert e, and the result holds the same tokens multiplied by that expert's weights.
std::vector<Tensor> through_experts(const std::vector<Tensor>& tokens, const Tensor& own_weights,
                                    const ProcessGroup& world) {
  // Dispatch: each call delivers the tokens for one local expert, as a tensor from each rank.
  std::vector<Future<std::vector<Tensor>>> dispatched;
  for (int own = 0; own < kExpertsOnRank; ++own) {
    std::vector<Tensor> for_ranks(world.size());
    for (int rank = 0; rank < world.size(); ++rank)
      for_ranks[rank] = tokens[rank * kExpertsOnRank + own];
    dispatched.push_back(all_to_all(for_ranks, world));
  }
  std::vector<Tensor> arrived;
  std::vector<int64_t> offsets;
  int64_t rows = 0;
  for (const Future<std::vector<Tensor>>& call : dispatched) {
    const std::vector<Tensor> from_ranks = call.wait().value();
    for (const Tensor& part : from_ranks) rows += arrived.emplace_back(part).shape()[0];
    offsets.push_back(rows);
  }

  const Tensor outputs = grouped_mm(concatenate(arrived, 0), own_weights, offsets).value();

  // Combine: the same calls, backwards.
  std::vector<Tensor> results(tokens.size());
  rows = 0;
  for (int own = 0; own < kExpertsOnRank; ++own) {
    std::vector<Tensor> for_ranks(world.size());
    for (int rank = 0; rank < world.size(); ++rank) {
      const int64_t count = arrived[own * world.size() + rank].shape()[0];
      for_ranks[rank] = outputs.narrow(0, rows, count).value();
      rows += count;
    }
    const std::vector<Tensor> returned = all_to_all(for_ranks, world).wait().value();
    for (int rank = 0; rank < world.size(); ++rank)
      results[rank * kExpertsOnRank + own] = returned[rank];
  }
  return results;
}

int run() {
  const ProcessGroup world = init().value();
  const int64_t experts = int64_t{kExpertsOnRank} * world.size();
  const Tensor weights = numbers({experts, kWidth, kWidth}, 1);
  const Tensor own_weights = scatter(weights, 0, 0, world).wait().value();

  // Stands in for a router. Expert 1 and the last rank's experts get no tokens.
  std::vector<Tensor> tokens;
  for (int64_t expert = 0; expert < experts; ++expert) {
    const bool idle = expert == 1 || (world.size() > 1 && expert >= experts - kExpertsOnRank);
    const int64_t count = idle ? 0 : (3 * expert + 5 * int64_t{world.rank()} + 1) % 7;
    tokens.push_back(numbers({count, kWidth}, expert + experts * world.rank()));
  }
  const std::vector<Tensor> results = through_experts(tokens, own_weights, world);

  int wrong = 0;
  std::cout << "rank " << world.rank() << " sent tokens";
  for (int64_t expert = 0; expert < experts; ++expert) {
    const Tensor expected = mm(tokens[expert], weights.select(0, expert)).value();
    wrong +=
        results[expert].to_vector<float>().value() == expected.to_vector<float>().value() ? 0 : 1;
    std::cout << ' ' << tokens[expert].shape()[0];
  }
  std::cout << (wrong == 0 ? " and got the right results\n" : " and got wrong results\n");
  return wrong == 0 ? 0 : 1;
}

}  // namespace

int main() {
  try {
    return run();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
