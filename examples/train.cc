// Trains an MLP with HSDP and tensor parallelism, and checks the losses against a single process.
//   funcol run -n 8 -- example_train [--float8]
#include <funcol/funcol.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <iostream>
#include <random>
#include <string_view>
#include <vector>

using namespace funcol;

namespace {

constexpr int kSteps = 50;
constexpr int64_t kBatch = 64;
constexpr int64_t kWidths[] = {32, 96, 48, 96, 8};
constexpr int kLayers = 4;
constexpr float kLearningRate = 0.1F;

// Every rank seeds `random` alike, and so makes the same tensor.
Tensor random_tensor(Dims shape, float spread, std::mt19937& random) {
  Tensor tensor = Tensor::empty(shape, DType::kFloat32).value();
  std::uniform_real_distribution<float> draw(-spread, spread);
  const absl::Span<float> values = tensor.mutable_values<float>().value();
  for (float& value : values) value = draw(random);
  return tensor;
}

// Applies function(x) or function(x, y) to each element, in the first operand's layout. A Partial
// operand is reduced first.
template <class Function, class... Operands>
DTensor each(Function function, const Operands&... operands) {
  const auto on_pieces = [&](absl::Span<const Tensor> pieces) {
    std::vector<float> x = pieces.front().to_vector<float>().value();
    if constexpr (sizeof...(operands) == 1) {
      std::ranges::transform(x, x.begin(), function);
    } else {
      std::ranges::transform(x, pieces.back().to_vector<float>().value(), x.begin(), function);
    }
    return Tensor::from_values<float>(x, pieces.front().shape());
  };
  return elementwise({operands...}, on_pieces).value();
}

struct Layer {
  DTensor weight;
  DTensor bias;
};

class Trainer {
 public:
  Trainer(const DeviceMesh& mesh, bool float8) : float8_(float8) {
    std::mt19937 random(1);
    const auto spread = [&](const Tensor& whole, Placements placements) {
      return distribute_tensor(whole, mesh, placements).wait().value();
    };
    for (const int64_t width : {kWidths[0], kWidths[kLayers]}) {
      data_.push_back(
          spread(random_tensor({kBatch, width}, 1, random), {Shard(0), Shard(0), Replicate()}));
    }
    for (int layer = 0; layer < kLayers; ++layer) {
      const int64_t inputs = kWidths[layer];
      const int64_t outputs = kWidths[layer + 1];
      Tensor weight =
          random_tensor({outputs, inputs}, std::sqrt(3.0F / static_cast<float>(inputs)), random);
      if (float8) weight = weight.wrapped(float8_wrapper());
      const Tensor bias = random_tensor({outputs}, 0.1F, random);
      // Column-parallel and row-parallel in turn.
      if (layer % 2 == 0) {
        layers_.push_back(
            {spread(weight, {Replicate(), StridedShard(0, mesh.size("tp").value()), Shard(0)}),
             spread(bias, {Replicate(), Replicate(), Shard(0)})});
      } else {
        layers_.push_back({spread(weight, {Replicate(), Shard(0), Shard(1)}),
                           spread(bias, {Replicate(), Replicate(), Replicate()})});
      }
    }
  }

  // Runs one training step, and returns the loss.
  double step() {
    std::vector<DTensor> activations = {data_[0]};
    std::vector<DTensor> weights;
    bytes_gathered_ = 0;
    Future<DTensor> next = gather_weight(0);
    for (int layer = 0; layer < kLayers; ++layer) {
      weights.push_back(next.wait().value());
      bytes_gathered_ += weights.back().to_local().nbytes();
      // The next layer's weight arrives while this layer computes.
      if (layer + 1 < kLayers) next = gather_weight(layer + 1);
      const DTensor sums = linear(activations.back(), weights.back(), layers_[layer].bias).value();
      activations.push_back(each([](float sum) { return std::tanh(sum); }, sums));
    }
    const DTensor errors = each(std::minus(), activations.back(), data_[1]);
    backward(each([](float error) { return 2 * error / kBatch; }, errors), activations, weights);

    double loss = 0;
    const std::vector<float> all = full_tensor(errors).wait()->to_vector<float>().value();
    for (const double error : all) loss += error * error / kBatch;
    return loss;
  }

  int64_t bytes_gathered() const { return bytes_gathered_; }

 private:
  Future<DTensor> gather_weight(int layer) const {
    const DTensor& weight = layers_[layer].weight;
    return float8_ ? unshard(quantize_float8(weight), "tp") : unshard(weight, "tp");
  }

  void backward(DTensor gradient, const std::vector<DTensor>& activations,
                const std::vector<DTensor>& weights) {
    std::vector<std::pair<DTensor*, Future<DTensor>>> updates;
    for (int layer = kLayers - 1; layer >= 0; --layer) {
      Layer& own = layers_[layer];
      gradient = each([](float y, float dy) { return (1 - y * y) * dy; }, activations[layer + 1],
                      gradient);
      const ProductGradients<DTensor> made =
          linear_adjoint(gradient, activations[layer], weights[layer], own.bias,
                         {.input = layer > 0})
              .value();
      // The gradients are reduced and scattered while the layers below compute.
      updates.emplace_back(&own.weight,
                           redistribute_adjoint(*made.weight, own.weight.placements()));
      updates.emplace_back(&own.bias, redistribute_adjoint(*made.bias, own.bias.placements()));
      if (made.input) gradient = *made.input;
    }
    for (const auto& [parameter, slope] : updates) {
      *parameter =
          each([](float value, float by) { return value - kLearningRate * by; }, *parameter, slope);
    }
  }

  bool float8_;
  // The inputs and the targets.
  std::vector<DTensor> data_;
  std::vector<Layer> layers_;
  int64_t bytes_gathered_ = 0;
};

int run(bool float8) {
  const ProcessGroup world = init().value();
  const ProcessGroup self = world.subgroup({world.rank()}).value().value();
  const DeviceMesh mesh =
      DeviceMesh::create(world, {{"replica", kInferSize}, {"shard", 2}, {"tp", 2}}).value();
  const DeviceMesh point =
      DeviceMesh::create(self, {{"replica", 1}, {"shard", 1}, {"tp", 1}}).value();
  Trainer parallel(mesh, float8);
  Trainer alone(point, float8);

  // In float8, a sum that differs in its last bit may round to another code, a sixteenth away.
  const double bound = float8 ? 2e-2 : 1e-5;
  std::vector<double> losses;
  double worst = 0;
  for (int step = 0; step < kSteps; ++step) {
    losses.push_back(parallel.step());
    const double difference = std::abs(losses.back() / alone.step() - 1);
    if (std::isnan(difference) || difference > worst) worst = difference;
  }
  Trainer other_mode(mesh, !float8);
  other_mode.step();
  if (world.rank() == 0) {
    std::cout << mesh << "\nloss " << losses.front() << " to " << losses.back() << " in " << kSteps
              << " steps\nlargest relative difference from one process " << worst << ", bound "
              << bound << "\nbytes gathered on a rank in a step: float32 "
              << (float8 ? other_mode : parallel).bytes_gathered() << ", float8 "
              << (float8 ? parallel : other_mode).bytes_gathered() << '\n';
  }
  return losses.back() < losses.front() / 2 && worst <= bound ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  const bool float8 = argc == 2 && std::string_view(argv[1]) == "--float8";
  if (argc > 1 && !float8) {
    std::cerr << "Usage: funcol run -n 8 -- example_train [--float8]\n";
    return 2;
  }
  try {
    return run(float8);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
