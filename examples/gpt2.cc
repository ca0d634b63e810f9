// Decodes greedily with GPT-2, whose heads, MLP and vocabulary are sharded over all ranks.
//   funcol run -n 2 -- example_gpt2 MODEL_DIR --tokens 20 464 3290 318
#include <funcol/funcol.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

using namespace funcol;

namespace {

void require(bool holds, const std::string& complaint) {
  if (!holds) throw std::runtime_error(complaint);
}
void check(const absl::Status& status) { require(status.ok(), status.ToString()); }

// Calls `change(row, index)` on each row, along the last dim, of a float32 tensor.
template <class Change>
Tensor map_rows(Tensor x, Change change) {
  const size_t width = x.shape().back();
  check(x.write<float>([&](absl::Span<float> all) {
    for (size_t at = 0; at < all.size(); at += width) change(all.subspan(at, width), at / width);
  }));
  return x;
}

Tensor add(Tensor x, const Tensor& other) {
  const float* term = other.values<float>().value().data();
  return map_rows(std::move(x), [&](auto row, size_t) {
    for (float& v : row) v += *term++;
  });
}

// A saved model has its configuration as metadata, and a Hugging Face folder has it as a file.
nlohmann::json read_config(const Checkpoint& checkpoint, const std::string& folder) {
  const std::map<std::string, std::string>& saved = checkpoint.metadata();
  if (saved.contains("config")) return nlohmann::json::parse(saved.at("config"));
  std::ifstream file(folder + "/config.json");
  auto config = nlohmann::json::parse(file, nullptr, /*allow_exceptions=*/false);
  require(config.is_object(), (file.is_open() ? "bad JSON in " : "no ") + folder + "/config.json");
  for (const std::string key : {"n_embd", "n_head", "n_layer", "n_positions"}) {
    require(config[key].is_number_unsigned() && config[key] > 0, key + " must be a count from 1");
  }
  const auto needed = R"({"model_type": "gpt2", "activation_function": "gelu_new",
      "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false,
      "tie_word_embeddings": true})"_json;
  for (const auto& [key, value] : needed.items()) {
    require(config.value(key, value) == value, "the model's " + key + " must be " + value.dump());
  }
  return config;
}

class Gpt2 {
 public:
  // Loads the matrices as `dtype`, and saves a copy in `save` unless that is empty.
  Gpt2(const std::string& folder, std::string dtype, std::string_view save, ProcessGroup& world)
      : mesh_(DeviceMesh::create(world, {{"tp", world.size()}}).value()), dtype_(std::move(dtype)) {
    const Checkpoint checkpoint = Checkpoint::open(folder, world).value();
    config_ = read_config(checkpoint, folder);
    width_ = config_.at("n_embd");
    head_ = width_ / config_.at("n_head").get<int64_t>();
    require(width_ % config_.at("n_head").get<int64_t>() == 0, "n_head must divide n_embd");
    const std::string prefix = checkpoint.meta_tensor("wte.weight").ok() ? "" : "transformer.";
    const DType of_matrices = dtype_ == "bfloat16" ? DType::kBFloat16 : DType::kFloat32;
    const auto load = [&](const std::string& name, const Placement& cut) {
      const DType as = cut.is_shard() && name.ends_with("weight") ? of_matrices : DType::kFloat32;
      state_.emplace(name, checkpoint.load(prefix + name, mesh_, {cut}, {.dtype = as}).value());
    };
    const auto load_module = [&](const std::string& name, const Placement& cut) {
      load(name + ".weight", cut);
      load(name + ".bias", cut.dim() == 1 ? cut.with_dim(0) : Replicate());
    };
    load("wte.weight", Shard(0));
    load("wpe.weight", Replicate());
    load_module("ln_f", Replicate());
    for (int layer = 0; layer < config_.at("n_layer"); ++layer) {
      const std::string name = layers_.emplace_back("h." + std::to_string(layer) + ".");
      for (const char* norm : {"ln_1", "ln_2"}) load_module(name + norm, Replicate());
      load_module(name + "attn.c_attn", SectionShard(1, {width_, width_, width_}, head_));
      load_module(name + "attn.c_proj", UnitShard(0, head_));
      load_module(name + "mlp.c_fc", UnitShard(1, 32));
      load_module(name + "mlp.c_proj", UnitShard(0, 32));
    }
    const CheckpointSaveOptions with_config{.metadata = {{"config", config_.dump()}}};
    if (!save.empty()) check(save_checkpoint(save, state_, world, with_config).wait());
  }

  // Quantises the matrices if the dtype asks for that, and makes a cache for `length` tokens.
  void prepare(int64_t length) {
    const nlohmann::json& most = config_.at("n_positions");
    require(length <= most, "the text would be longer than n_positions, " + most.dump());
    state_.emplace("lm_head", quantized("wte", 1));
    for (const std::string& layer : layers_) {
      for (const char* module : {"attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"}) {
        state_.at(layer + module + ".weight") = quantized(layer + module, 0);
      }
      const int64_t own = state_.at(layer + "attn.c_attn.bias").shard().shape[0] / 3 / head_;
      keys_[layer] = values_[layer] = Tensor::zeros({own, length, head_}, DType::kFloat32).value();
    }
  }

  // Takes the next tokens of the text, and gives the logits that follow the last.
  Tensor step(const std::vector<uint32_t>& ids) {
    const auto count = std::ssize(ids);
    Tensor x = add(embed(ids), state_.at("wpe.weight").to_local().narrow(0, seen_, count).value());
    for (const std::string& layer : layers_) {
      const DTensor qkv = dense(layer_norm(x, layer + "ln_1"), layer + "attn.c_attn");
      const DTensor mixed = spread(attend(qkv.to_local(), layer), UnitShard(1, head_));
      x = add(x, full_tensor(dense(mixed, layer + "attn.c_proj")).wait().value());
      DTensor hidden = dense(layer_norm(x, layer + "ln_2"), layer + "mlp.c_fc");
      check(hidden.write<float>([](absl::Span<float> all) {
        for (float& v : all) v /= 1 + std::exp(-1.5957691F * (v + 0.044715F * v * v * v));  // GELU
      }));
      x = add(x, full_tensor(dense(hidden, layer + "mlp.c_proj")).wait().value());
    }
    seen_ += count;
    const DTensor last = layer_norm(x.narrow(0, count - 1, 1).value(), "ln_f");
    return full_tensor(linear(last, state_.at("lm_head"))).wait().value();
  }

 private:
  DTensor quantized(const std::string& module, int summed_dim) const {
    const DTensor& weight = state_.at(module + ".weight");
    const DTensor float8 = weight.wrapped(float8_wrapper({.weight_only = true}));
    const DTensor mxfp8 = weight.wrapped(mxfp8_wrapper({.weight_only = true}));
    if (dtype_ == "float8") return quantize_float8(float8).value();
    return dtype_ == "mxfp8" ? quantize_mxfp8(mxfp8, summed_dim).value() : weight;
  }

  // This rank's piece of activations that have a row for each token.
  DTensor spread(const Tensor& piece, const Placement& placement) const {
    const FromLocalOptions options{.shape = {{piece.shape()[0], width_}}, .agree = false};
    return DTensor::from_local(piece, mesh_, {placement}, options).value();
  }

  DTensor dense(const DTensor& x, const std::string& name) const {
    return addmm(state_.at(name + ".bias"), x, state_.at(name + ".weight")).value();
  }

  // Each rank fills in the tokens of its own part of the vocabulary.
  Tensor embed(const std::vector<uint32_t>& ids) const {
    const DTensor& table = state_.at("wte.weight");
    Tensor rows = Tensor::zeros({std::ssize(ids), width_}, table.dtype()).value();
    for (int64_t at = 0; at < std::ssize(ids); ++at) {
      require(ids[at] < table.shape()[0], "the model has no token " + std::to_string(ids[at]));
      const int64_t own = ids[at] - table.shard().offset[0];
      if (own < 0 || own >= table.shard().shape[0]) continue;
      check(rows.copy_from(table.to_local().narrow(0, own, 1).value(), {at, 0}));
    }
    return full_tensor(spread(rows, Partial()), {.dtype = DType::kFloat32}).wait().value();
  }

  DTensor layer_norm(const Tensor& x, const std::string& name) const {
    const auto gain = state_.at(name + ".weight").to_local().values<float>().value();
    const auto bias = state_.at(name + ".bias").to_local().values<float>().value();
    const double epsilon = config_.at("layer_norm_epsilon");
    const auto normalize = [&](absl::Span<float> row, size_t) {
      const double mean = std::reduce(row.begin(), row.end(), 0.0) / width_;
      for (float& v : row) v -= mean;
      const double squares = std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0);
      const float scale = 1 / std::sqrt(squares / width_ + epsilon);
      for (size_t i = 0; i < row.size(); ++i) row[i] = row[i] * scale * gain.at(i) + bias.at(i);
    };
    return spread(map_rows(x, normalize), Replicate());
  }

  // Causal attention over this rank's heads, which adds the new tokens to the cache.
  Tensor attend(const Tensor& qkv, const std::string& layer) {
    const int64_t count = qkv.shape()[0];
    const int64_t heads = keys_[layer].shape()[0];
    const Tensor parts = qkv.reshape({count, 3, heads, head_})->permute({1, 2, 0, 3}).value();
    check(keys_[layer].copy_from(parts.select(0, 1).value(), {0, seen_, 0}));
    check(values_[layer].copy_from(parts.select(0, 2).value(), {0, seen_, 0}));
    const auto softmax = [&](absl::Span<float> row, size_t index) {
      const absl::Span<float> past = row.first(seen_ + index % count + 1);
      const float top = std::ranges::max(past);
      for (float& v : past) v = std::exp((v - top) / std::sqrt(static_cast<float>(head_)));
      const float total = std::reduce(past.begin(), past.end());
      for (float& v : past) v /= total;
      std::fill(past.end(), row.end(), 0);
    };
    const Tensor keys = keys_[layer].narrow(1, 0, seen_ + count).value();
    const Tensor weights = map_rows(bmm(parts.select(0, 0), keys.transpose(1, 2)).value(), softmax);
    const Tensor mixed = bmm(weights, values_[layer].narrow(1, 0, seen_ + count)).value();
    return mixed.transpose(0, 1)->reshape({count, heads * head_}).value();
  }

  DeviceMesh mesh_;
  std::string dtype_;
  nlohmann::json config_;
  StateDict state_;
  std::vector<std::string> layers_;              // The prefixes of their tensors' names.
  std::map<std::string, Tensor> keys_, values_;  // By layer: [own heads, positions, head].
  int64_t width_ = 0, head_ = 0, seen_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  std::string folder, dtype = "float32", save, logits_path;
  std::vector<uint32_t> ids;
  uint32_t tokens = 20;
  CLI::App app("Prints the ids of the tokens with which GPT-2 goes on from those given.");
  app.add_option("MODEL_DIR", folder, "A Hugging Face model, or what --save wrote")->required();
  const auto decimal = [](std::string digits) {  // CLI11 reads a leading zero as octal.
    return digits.erase(0, std::min(digits.find_first_not_of('0'), digits.size() - 1));
  };
  app.add_option("ID", ids, "The prompt's tokens")->required()->transform(decimal);
  app.add_option("--tokens", tokens, "How many to add (20)")->transform(decimal);
  app.add_option("--dtype", dtype, "Of the matrices (float32)")
      ->check(CLI::IsMember({"float32", "bfloat16", "float8", "mxfp8"}));
  app.add_option("--save", save, "Saves the model in this folder, without quantising");
  app.add_option("--logits", logits_path, "Writes each step's logits to this file, as float32");
  CLI11_PARSE(app, argc, argv);

  ProcessGroup world = init().value();
  Gpt2 model(folder, dtype, save, world);
  model.prepare(std::ssize(ids) + tokens - 1);
  std::ofstream file;
  if (world.rank() == 0 && !logits_path.empty()) file.open(logits_path, std::ios::binary);
  std::string line;
  auto start = std::chrono::steady_clock::now();
  for (uint32_t token = 0; token < tokens; ++token) {
    const Tensor logits = model.step(ids);
    const absl::Span<const float> scores = logits.values<float>().value();
    ids.assign(1, std::ranges::max_element(scores) - scores.begin());
    line += (token == 0 ? "" : " ") + std::to_string(ids[0]);
    if (file.is_open()) file.write(static_cast<const char*>(logits.data()), logits.nbytes());
    if (token == 0) start = std::chrono::steady_clock::now();
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  if (world.rank() != 0) return 0;
  require(file.flush().good(), "cannot write " + logits_path);
  require((std::cout << line << std::endl).good(), "cannot write the tokens");
  if (tokens > 1) std::cerr << (tokens - 1) / time.count() << " tokens a second, after the first\n";
} catch (const std::exception& error) {
  std::cerr << "example_gpt2: " << error.what() << '\n';
  return 1;
}
