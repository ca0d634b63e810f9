// A program that uses what release 0.2 adds to the API, as a user would.
#include <funcol/funcol.h>

#include <complex>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

absl::Status use_products(const funcol::ProcessGroup& world);

namespace {

// Without a GPU, each call says what is missing.
bool use_device_cache() {
  const funcol::Device gpu = funcol::Device::cuda(0);
  const absl::Status limited = funcol::set_device_cache_limit(gpu, 1 << 20);
  const absl::Status released = funcol::release_device_cache(gpu);
  const absl::StatusOr<funcol::DeviceMemoryStats> stats = funcol::device_memory_stats(gpu);
  if (!stats.ok()) {
    return absl::IsFailedPrecondition(stats.status()) && limited == stats.status() &&
           released == stats.status();
  }
  return limited.ok() && released.ok() && stats->bytes_cached == 0 && stats->cache_limit == 1 << 20;
}

bool use_write() {
  funcol::Tensor x = funcol::Tensor::zeros({2}, funcol::DType::kUInt8).value();
  return x.write<uint8_t>([](absl::Span<uint8_t> values) { values[0] = 1; }).ok() &&
         x.write_bytes([](absl::Span<std::byte> bytes) { bytes[1] = std::byte{2}; }).ok() &&
         x.to_vector<uint8_t>().value() == std::vector<uint8_t>{1, 2};
}

bool use_copy_from() {
  funcol::Tensor x = funcol::Tensor::from_bytes("abcd").value();
  return x.copy_from(funcol::Tensor::from_bytes("XY").value(), {1}).ok() &&
         x.to_vector<uint8_t>().value() == std::vector<uint8_t>{'a', 'X', 'Y', 'd'};
}

// Only rank 0 knows the length of the text, which it gets back as a message.
absl::Status use_any_shape(const funcol::ProcessGroup& world) {
  const funcol::Tensor mine =
      world.rank() == 0 ? funcol::Tensor::from_bytes("text").value() : funcol::Tensor();
  const funcol::Future<funcol::Tensor> text = broadcast(mine, 0, world, {.shape_from_root = true});
  return world.rank() == 1 ? send(text, 0, world).wait() : funcol::recv(1, world).wait().status();
}

// Host tensors ignore the option.
bool use_same_stream() {
  const auto rank = [](const funcol::ProcessGroup& world) {
    const funcol::Tensor x = funcol::Tensor::zeros({2}, funcol::DType::kFloat32).value();
    return all_reduce(x, funcol::ReduceOp::kSum, world, {.same_stream = true}).wait().status();
  };
  return funcol::run_ranks_as_threads(2, rank).ok();
}

bool use_complex_premultiplied_sum() {
  const auto rank = [](const funcol::ProcessGroup& world) {
    const funcol::Tensor parts = funcol::Tensor::from_values<float>({1, 2}, {2}).value();
    const funcol::Tensor total =
        all_reduce(parts.view(funcol::DType::kComplex64), funcol::ReduceOp::kSum, world,
                   {.premultiplier = world.rank() + 1})
            .wait()
            .value();
    const bool right = funcol::is_complex(total.dtype()) &&
                       total.to_vector<std::complex<float>>()->at(0) == std::complex<float>(3, 6);
    return right ? absl::OkStatus() : absl::DataLossError("a wrong sum");
  };
  return funcol::run_ranks_as_threads(2, rank).ok();
}

// Rank 0 gathers unequal pieces, and then takes a message from whichever rank sends one.
absl::Status use_buffers(const funcol::ProcessGroup& world) {
  const funcol::ProcessGroup pair = world.named_subgroup("pair", {0, 1}).value();
  const std::vector<int> mine(pair.rank() + 1, 7);
  const auto all = std::make_shared<std::vector<int>>(3);
  const std::vector<funcol::Buffer> pieces = split_buffer(funcol::as_buffer(*all), {1, 2}).value();
  const funcol::Work gathered = pair.gather(funcol::as_buffer(mine), pieces, 0, {.owner = all});
  const absl::Status status = gathered.then([](const absl::Status& outcome) { return outcome; })
                                  .wait_for(absl::Minutes(1), [] { return false; });
  if (!status.ok()) return status;
  if (pair.rank() == 1) return pair.send({funcol::as_buffer(mine), 0, 5}).wait();
  return pair.recv({.output = pieces[1], .source = funcol::kAnyRank, .tag = 5}).wait();
}

// Each rank gets every piece.
absl::Status use_lists(const funcol::ProcessGroup& world) {
  const std::vector<int> mine{1, 2};
  std::vector<int> got(2);
  const auto inputs = split_buffer(funcol::as_buffer(mine), {1, 1}).value();
  const auto outputs = split_buffer(funcol::as_buffer(got), {1, 1}).value();
  absl::Status status = world.all_gather(inputs[0], outputs).wait();
  status.Update(world.all_to_all(inputs, outputs).wait());
  status.Update(world.scatter(inputs, outputs[0], 0).wait());
  status.Update(world.reduce_scatter(inputs, outputs[0], funcol::ReduceOp::kSum).wait());
  return status;
}

// Rows are saved, and columns are loaded.
absl::Status use_meshes(const funcol::ProcessGroup& world) {
  using funcol::DeviceMesh;
  using funcol::DTensor;
  const DeviceMesh both = DeviceMesh::create(world, {{"x", 2}}).value();
  const DeviceMesh last = DeviceMesh::create(world, {{"x", 1}}, {.ranks = {1}}).value();
  const funcol::Tensor whole = funcol::Tensor::from_values<float>({1, 2, 2, 4}, {4}).value();
  DTensor x = distribute_tensor(whole, both, {funcol::UnitShard(0, 3)}).wait().value();
  const funcol::Future<DTensor> moved = redistribute(x, last, {funcol::Replicate()});
  const DTensor back = redistribute_adjoint(moved, both, x.placements()).wait().value();
  const std::vector<DTensor> list = {x, back};
  const std::vector<funcol::DTensorSpec> specs = {{both, {funcol::SizedShard(0, {0, 4})}},
                                                  {both, {funcol::SectionShard(0, {2, 2})}}};
  const std::vector<DTensor> others =
      funcol::DTensorOperandList(unshard(redistribute(list, specs), "x")).wait_on({}).value();
  const bool right =
      moved.wait()->to_local().numel() == int64_t{4} * world.rank() &&
      others[0].placements()[0].sizes()[1] == 4 &&
      others[1].placements()[0].sections().size() == 2 && x.placements()[0].units()[0] == 3 &&
      norm(redistribute(list, {funcol::Replicate()}), both, {.order = 1}).wait().value() == 18 &&
      x.write<float>([](absl::Span<float> values) { values[0] = 0; }).ok() &&
      x.write_bytes([](absl::Span<std::byte> bytes) { bytes[0] = std::byte{0}; }).ok();
  return right ? absl::OkStatus() : absl::DataLossError("a wrong move");
}

bool use_checkpoints() {
  std::string folder = std::filesystem::temp_directory_path() / "funcol-api-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return false;
  const auto rank = [&](const funcol::ProcessGroup& world) {
    const funcol::DeviceMesh mesh = funcol::DeviceMesh::create(world, {{"x", 2}}).value();
    const int own = world.rank();
    const funcol::Tensor row = funcol::Tensor::from_values<int>({own, 10 + own}, {1, 2}).value();
    const funcol::StateDict state = {
        {"w", funcol::DTensor::from_local(row, mesh, {funcol::Shard(0)}).value()}};
    const absl::Status saved =
        funcol::save_checkpoint(folder, state, world, {.metadata = {{"step", "7"}}}).wait();
    if (!saved.ok()) return saved;
    const funcol::Checkpoint checkpoint = funcol::Checkpoint::open(folder, world).value();
    const funcol::DTensor w = checkpoint.load("w", mesh, {funcol::Shard(1)}).value();
    const bool right = checkpoint.names() == std::vector<std::string>{"w"} &&
                       checkpoint.meta_tensor("w")->numel() == 4 &&
                       checkpoint.metadata().at("step") == "7" &&
                       w.to_local().to_vector<int>().value() == std::vector{10 * own, 10 * own + 1};
    return right ? absl::OkStatus() : absl::DataLossError("a wrong checkpoint");
  };
  const bool works = funcol::run_ranks_as_threads(2, rank).ok();
  std::filesystem::remove_all(folder);
  return works;
}

bool use_rejoin() {
  const funcol::ProcessGroup first = funcol::rejoin({.size = 1}).value();
  const funcol::ProcessGroup second = funcol::rejoin({.size = 1}).value();
  return absl::IsAborted(first.status()) && second.status().ok();
}

}  // namespace

int main() {
  bool works = use_device_cache() && use_write() && use_same_stream() && use_rejoin() &&
               use_complex_premultiplied_sum() && use_copy_from() && use_checkpoints() &&
               funcol::run_ranks_as_threads(2, use_any_shape).ok() &&
               funcol::run_ranks_as_threads(2, use_buffers).ok() &&
               funcol::run_ranks_as_threads(2, use_lists).ok() &&
               funcol::run_ranks_as_threads(2, use_meshes).ok();
#if defined(WITH_PRODUCTS)
  works = works && funcol::run_ranks_as_threads(2, use_products).ok();
#endif
  std::cout << "The API of 0.2 " << (works ? "works" : "does not work") << ".\n";
  return works ? 0 : 1;
}
