// Trains an MLP with HSDP and tensor parallelism, and checks the losses against a single process.
// With a checkpoint it resumes after a kill, or on another number of ranks:
//   funcol run -n 8 --max-restarts 1 -- example_train --checkpoint run --kill-at 23
//   funcol run -n 4 -- example_train --checkpoint run
#include <absl/strings/numbers.h>
#include <funcol/funcol.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <iomanip>
#include <iostream>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

using namespace funcol;

namespace {

constexpr int kSteps = 50;
constexpr int64_t kBatch = 64;
constexpr int64_t kWidths[] = {32, 96, 48, 96, 8};
constexpr int kLayers = 4;
constexpr float kLearningRate = 0.1F;
constexpr int kStepsPerSave = 5;
constexpr int kMostAttempts = 100;

struct Options {
  bool float8 = false;
  // The checkpoint's folder, if any.
  std::string checkpoint;
  // The step at which a process that is not a restart kills itself.
  int kill_at = -1;
};

// Like StatusOr::value, so that one handler gets every error.
void check(const absl::Status& status) {
  if (!status.ok()) throw absl::BadStatusOrAccess(status);
}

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
    const std::vector<float> all = full_tensor(errors).wait().value().to_vector<float>().value();
    for (const double error : all) loss += error * error / kBatch;
    return loss;
  }

  int64_t bytes_gathered() const { return bytes_gathered_; }

  StateDict state() {
    StateDict state;
    for (const auto& [name, tensor] : parameters()) state.emplace(name, tensor->unwrapped());
    return state;
  }

  // The checkpoint may come from any mesh.
  void load(const Checkpoint& checkpoint) {
    for (const auto& [name, tensor] : parameters()) {
      *tensor = checkpoint.load(name, tensor->mesh(), tensor->placements())
                    .value()
                    .wrapped(tensor->wrapper());
    }
  }

 private:
  std::vector<std::pair<std::string, DTensor*>> parameters() {
    std::vector<std::pair<std::string, DTensor*>> named;
    for (int layer = 0; layer < kLayers; ++layer) {
      named.emplace_back(std::to_string(layer) + ".weight", &layers_[layer].weight);
      named.emplace_back(std::to_string(layer) + ".bias", &layers_[layer].bias);
    }
    return named;
  }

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

// Loads the checkpoint in `folder` if there is one, and returns the step to go on with.
int resume(Trainer& trainer, const std::string& folder, const ProcessGroup& world) {
  const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::open(folder, world);
  if (absl::IsNotFound(checkpoint.status())) return 0;
  trainer.load(checkpoint.value());
  const int step = std::stoi(checkpoint->metadata().at("step"));
  if (world.rank() == 0) std::cout << "resuming at step " << step << std::endl;
  return step;
}

bool is_restart() {
  const char* count = std::getenv("FUNCOL_RESTART_COUNT");
  return count != nullptr && std::string_view(count) != "0";
}

// Returns the losses of the steps from the checkpoint's to the last.
std::vector<double> train(Trainer& trainer, const Options& options, const ProcessGroup& world) {
  const bool saves = !options.checkpoint.empty();
  const int first = saves ? resume(trainer, options.checkpoint, world) : 0;
  std::vector<double> losses;
  std::optional<Future<void>> saving;
  for (int step = first; step < kSteps; ++step) {
    if (saves && step > first && step % kStepsPerSave == 0) {
      if (saving) check(saving->wait());
      // The files are written while the next steps run.
      saving = save_checkpoint(options.checkpoint, trainer.state(), world,
                               {.metadata = {{"step", std::to_string(step)}}});
    }
    if (step == options.kill_at && !is_restart()) std::raise(SIGKILL);
    losses.push_back(trainer.step());
  }
  if (saving) check(saving->wait());
  return losses;
}

// The losses of an unbroken run in this process alone.
std::vector<double> train_alone(bool float8, const ProcessGroup& world) {
  const ProcessGroup self = world.subgroup({world.rank()}).value().value();
  Trainer trainer(DeviceMesh::create(self, {{"replica", 1}, {"shard", 1}, {"tp", 1}}).value(),
                  float8);
  return train(trainer, {}, self);
}

bool train_and_compare(const Options& options, const ProcessGroup& world) {
  const std::vector<double> expected = train_alone(options.float8, world);
  const DeviceMesh mesh =
      DeviceMesh::create(world, {{"replica", kInferSize}, {"shard", 2}, {"tp", 2}}).value();
  Trainer other_mode(mesh, !options.float8);
  other_mode.step();
  Trainer trainer(mesh, options.float8);
  const std::vector<double> losses = train(trainer, options, world);

  // In float8, a sum that differs in its last bit may round to another code, a sixteenth away.
  const double bound = options.float8 ? 2e-2 : 1e-5;
  double worst = 0;
  for (size_t index = 0; index < losses.size(); ++index) {
    const double difference =
        std::abs(losses[index] / expected[kSteps - losses.size() + index] - 1);
    if (std::isnan(difference) || difference > worst) worst = difference;
  }
  if (world.rank() == 0) {
    std::cout << mesh << "\nlargest relative difference from one process " << worst << ", bound "
              << bound << "\nbytes gathered on a rank in a step: float32 "
              << (options.float8 ? other_mode : trainer).bytes_gathered() << ", float8 "
              << (options.float8 ? trainer : other_mode).bytes_gathered() << "\nloss "
              << expected.front() << " at first, and after " << kSteps << " steps "
              << std::setprecision(17) << losses.back() << '\n';
  }
  return losses.back() < expected.front() / 2 && worst <= bound;
}

// Survivors and replacements run the same loop.
bool train_despite_failures(const Options& options) {
  for (int attempt = 1;; ++attempt) {
    const ProcessGroup world = rejoin().value();
    try {
      return train_and_compare(options, world);
    } catch (const absl::BadStatusOrAccess& error) {
      // A rank died, or has gone on to `rejoin`. Other errors would only happen again.
      const bool may_pass = absl::IsUnavailable(error.status()) || absl::IsAborted(error.status());
      if (!may_pass || attempt == kMostAttempts) throw;
      std::cerr << error.status().message() << '\n';
    }
  }
}

std::optional<Options> parse_options(int argc, char** argv) {
  Options options;
  for (int index = 1; index < argc; ++index) {
    const std::string_view flag = argv[index];
    if (flag == "--float8") {
      options.float8 = true;
      continue;
    }
    if (++index == argc) return std::nullopt;
    const char* value = argv[index];
    if (flag == "--checkpoint") {
      options.checkpoint = value;
    } else if (flag != "--kill-at" || !absl::SimpleAtoi(value, &options.kill_at)) {
      return std::nullopt;
    }
  }
  return options;
}

}  // namespace

int main(int argc, char** argv) {
  const std::optional<Options> options = parse_options(argc, argv);
  if (!options) {
    std::cerr << "Usage: funcol run -n 8 -- example_train [--float8] [--checkpoint FOLDER] "
                 "[--kill-at STEP]\n";
    return 2;
  }
  try {
    return train_despite_failures(*options) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
