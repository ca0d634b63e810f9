// Device memory is reused only when every stream has finished with it.
#include <absl/cleanup/cleanup.h>

#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "calls.h"
#include "gpu_ranks.h"
#include "support/catch.h"
#include "support/clock.h"

namespace funcol::test {
namespace {

// Takes whatever blocks of that size are on offer to `stream`, and overwrites them there.
std::vector<Tensor> overwrite_free_blocks(const Gpu& gpu, Dims shape, Stream stream) {
  std::vector<Tensor> taken(16);
  for (Tensor& tensor : taken) tensor = gpu.zeros(shape, stream);
  return taken;
}

// Like a framework's cache, it takes a returned block to be free at once on the block's own stream.
class EagerAllocator final : public Allocator {
 public:
  absl::StatusOr<void*> allocate(int64_t bytes, Device device, Stream stream) override {
    void* data = Gpu::of(device).allocate(bytes);
    Gpu::of(device).spoil(data, bytes, stream);
    const std::lock_guard lock(mutex_);
    blocks_[data] = {bytes, device, stream};
    return data;
  }

  // A block that comes back with other arguments stays in use.
  void deallocate(void* data, int64_t bytes, Device device, Stream stream) override {
    Gpu::of(device).spoil(data, bytes, stream);
    const std::lock_guard lock(mutex_);
    Block& block = blocks_[data];
    block.in_use = block != Block{bytes, device, stream};
  }

  bool gave(const Tensor& tensor) const {
    const std::lock_guard lock(mutex_);
    const auto block = blocks_.find(const_cast<void*>(tensor.data()));
    return block != blocks_.end() && block->second.in_use;
  }

  // Returns the number of blocks that were still in use.
  int free_all() {
    const std::lock_guard lock(mutex_);
    int in_use = 0;
    for (const auto& [data, block] : std::exchange(blocks_, {})) {
      in_use += block.in_use ? 1 : 0;
      Gpu::of(block.device).synchronize(block.stream);
      Gpu::of(block.device).free(data);
    }
    return in_use;
  }

 private:
  struct Block {
    int64_t bytes = 0;
    Device device;
    Stream stream;
    bool in_use = true;
    bool operator==(const Block&) const = default;
  };

  mutable std::mutex mutex_;
  std::map<void*, Block> blocks_;
};

// The result is dropped while a gated stream has yet to read it.
void expect_result_outlasts_its_reader(const GpuRank& me) {
  const Gpu& gpu = me.gpu;
  const std::vector<Array> inputs = inputs_for(me.world, 1);
  const Tensor x = gpu.upload(inputs[me.rank], gpu.producer);
  const Tensor sink = gpu.zeros(x.shape(), gpu.consumer);
  Future<Tensor> total = sum_of(x, me.world, gpu.producer);
  ok(total);
  Gate gate(gpu, gpu.consumer);
  gpu.copy(ok(total.wait_on(gpu.consumer)), sink, gpu.consumer);
  total = {};
  give_background_threads_time();
  const std::vector<Tensor> here = overwrite_free_blocks(gpu, x.shape(), gpu.producer);
  const std::vector<Tensor> elsewhere = overwrite_free_blocks(gpu, x.shape(), gpu.bystander);
  gate.open();
  gpu.expect_values(sink, sum(inputs), gpu.consumer);
}

// Overfills the cache while one call is in flight, and expects the next call to wait and trim it.
// That call waits for only a second, and an idle cache is trimmed after a second anyway. So a trial
// that took longer shows nothing either way, and returns false.
bool expect_next_call_trims(const GpuRank& me, const Tensor& x) {
  const Gpu& gpu = me.gpu;
  const auto cached = [&] { return ok(device_memory_stats(gpu.device)).bytes_cached; };
  ok(set_device_cache_limit(gpu.device, 1 << 20));
  Gate gate(gpu, gpu.producer);
  const Future<Tensor> first = sum_of(x, me.world, gpu.producer);
  ok(first.wait_on(gpu.consumer));
  // Freeing now would wait for the gate, so these misses only note that a trim is due.
  for (const int64_t length : {1 << 19, 1 << 20}) gpu.zeros({length}, gpu.bystander);
  EXPECT(cached() >= 6 << 20);
  // The first call ends only when every rank has opened its gate.
  me.meet();
  const detail::Deadline pause(absl::Seconds(1));
  const Future<Tensor> second = sum_of(x, me.world, gpu.producer);
  let_threads_run_for(absl::Milliseconds(4));
  gate.open();
  ok(second);
  const int64_t left = cached();
  if (pause.passed()) return false;
  EXPECT(left <= 1 << 20);
  return true;
}

bool holds_on_all_ranks(const GpuRank& me, bool holds) {
  const Tensor vote = ok(Tensor::from_values<float>({holds ? 1.0F : 0.0F}, {1}));
  return values_of<float>(ok(all_reduce(vote, ReduceOp::kMin, me.side_channel))).front() == 1;
}

}  // namespace

TEST_CASE("a dropped input and future keep their memory until the call has run", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    warm_up(me.world, gpu);
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Shape& shape = inputs[0].shape;
    Tensor x = gpu.upload(inputs[me.rank], gpu.producer);
    Future<Tensor> total;
    std::vector<Tensor> here;
    std::vector<Tensor> elsewhere;
    me.rank_zero_first([&] {
      total = sum_of(std::move(x), me.world, gpu.producer);
      if (me.rank == 0) total = {};
      here = overwrite_free_blocks(gpu, shape, gpu.producer);
      elsewhere = overwrite_free_blocks(gpu, shape, gpu.bystander);
    });
    if (me.rank != 0) gpu.expect_values(ok(total), sum(inputs), gpu.consumer);
    warm_up(me.world, gpu);
    const Array zeros{shape, std::vector<float>(inputs[0].values.size())};
    for (const Tensor& tensor : here) gpu.expect_values(tensor, zeros, gpu.producer);
    for (const Tensor& tensor : elsewhere) gpu.expect_values(tensor, zeros, gpu.bystander);
  });
}

TEST_CASE("a dropped result keeps its memory until its consumer has read it", "[memory]") {
  on_gpu_ranks(expect_result_outlasts_its_reader);
}

TEST_CASE("a result that is dropped on its call's stream stays that stream's", "[memory]") {
  enum class Taker { kTensor, kCall, kEarlierCall, kDriver };
  const Taker taker = GENERATE(Taker::kTensor, Taker::kCall, Taker::kEarlierCall, Taker::kDriver);
  on_gpu_ranks([&](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Tensor x = warm_input(me);
    const Tensor sink = gpu.zeros(x.shape(), gpu.producer);
    Tensor total = ok(sum_of(x, me.world, gpu.producer));
    ok(release_device_cache(gpu.device));
    give_background_threads_time();
    std::optional<Gate> gate;
    Future<Tensor> other;
    me.rank_zero_first([&] {
      // The first call of its kind takes its memory only when all ranks have made it.
      if (taker == Taker::kEarlierCall) {
        other = all_reduce(x, ReduceOp::kProduct, me.world, {.stream = gpu.producer});
      }
      gate.emplace(gpu, gpu.producer);
      gpu.copy(std::exchange(total, {}), sink, gpu.producer);
    });
    if (taker == Taker::kTensor) overwrite_free_blocks(gpu, x.shape(), gpu.bystander);
    if (taker == Taker::kCall) other = sum_of(x, me.world, gpu.bystander);
    if (taker == Taker::kDriver) {
      EXPECT(open_gate_during(*gate, [&] { ok(release_device_cache(gpu.device)); }));
      EXPECT(ok(device_memory_stats(gpu.device)).bytes_cached == 0);
    } else {
      if (taker != Taker::kTensor) ok(other);
      gate->open();
    }
    gpu.expect_values(sink, sum(inputs_for(me.world, 1)), gpu.producer);
  });
}

TEST_CASE("an input that two worlds read is kept for the calls of both", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const ProcessGroup alone = ok(init({.rank = 0,
                                        .size = 1,
                                        .store = make_memory_store(),
                                        .device = gpu.device,
                                        .backend = "nccl"}));
    Tensor x = warm_input(me);
    const Shape shape = shape_of(x.shape());
    Future<Tensor> total;
    std::vector<Tensor> taken;
    me.rank_zero_first([&] {
      total = sum_of(x, me.world, gpu.producer);
      ok(total.wait_on(gpu.consumer));
      ok(sum_of(std::exchange(x, {}), alone, gpu.producer));
      taken = overwrite_free_blocks(gpu, shape, gpu.producer);
    });
    gpu.expect_values(ok(total), sum(inputs_for(me.world, 1)), gpu.consumer);
  });
}

TEST_CASE("a stream may go with its last tensor, and its results' memory is still safe",
          "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    warm_up(me.world, gpu);
    const Tensor sink = gpu.upload(inputs[me.rank], gpu.consumer);
    CUstream brief = nullptr;
    gpu.run([&] { return cuda().cuStreamCreateWithPriority(&brief, CU_STREAM_NON_BLOCKING, 0); });
    Tensor x = gpu.upload(inputs[me.rank], Stream(brief));
    Tensor total = ok(sum_of(x, me.world, Stream(brief)));
    give_background_threads_time();
    Gate gate(gpu, Stream(brief));
    gpu.copy(std::exchange(total, {}), sink, Stream(brief));
    x = {};
    gpu.run([&] { return cuda().cuStreamDestroy(brief); });
    overwrite_free_blocks(gpu, sink.shape(), gpu.bystander);
    EXPECT(open_gate_during(gate, [&] { ok(release_device_cache(gpu.device)); }));
    EXPECT(ok(device_memory_stats(gpu.device)).bytes_cached == 0);
    gpu.expect_values(sink, sum(inputs), gpu.consumer);
  });
}

TEST_CASE("a graph keeps an earlier result that is dropped during its capture", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Stream stream = gpu.producer;
    const Tensor x = warm_input(me);
    const Tensor sink = gpu.zeros(x.shape(), stream);
    Tensor earlier = ok(sum_of(x, me.world, stream));
    give_background_threads_time();
    const std::unique_ptr<Graph> graph = capture(me, stream, [&] {
      // funcol hears of the capture only as the tensor goes.
      gpu.copy(std::exchange(earlier, {}), sink, stream);
    });
    const std::vector<Tensor> taken = overwrite_free_blocks(gpu, x.shape(), stream);
    graph->launch(stream);
    gpu.expect_values(sink, sum(inputs_for(me.world, 1)), stream);
  });
}

TEST_CASE("use_on keeps a tensor's memory for another stream", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Array values = pattern({96}, me.rank);
    Tensor x = gpu.upload(values, gpu.producer);
    const Tensor sink = gpu.zeros(values.shape, gpu.consumer);
    Gate gate(gpu, gpu.consumer);
    x.use_on(gpu.consumer);
    gpu.copy(x, sink, gpu.consumer);
    x = {};
    const std::vector<Tensor> taken = overwrite_free_blocks(gpu, values.shape, gpu.producer);
    gate.open();
    gpu.expect_values(sink, values, gpu.consumer);
  });
}

TEST_CASE("a call's stream is given its input and its result", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    Tensor x = gpu.upload(inputs[me.rank], gpu.producer);
    Tensor total = ok(sum_of(x, me.world, gpu.consumer));
    const Tensor input_sink = gpu.zeros(x.shape(), gpu.consumer);
    const Tensor result_sink = gpu.zeros(x.shape(), gpu.consumer);
    Gate gate(gpu, gpu.consumer);
    gpu.copy(std::exchange(x, {}), input_sink, gpu.consumer);
    gpu.copy(std::exchange(total, {}), result_sink, gpu.consumer);
    const std::vector<Tensor> taken = overwrite_free_blocks(gpu, inputs[0].shape, gpu.producer);
    gate.open();
    gpu.expect_values(input_sink, inputs[me.rank], gpu.consumer);
    gpu.expect_values(result_sink, sum(inputs), gpu.consumer);
  });
}

TEST_CASE("a stream may go once a dropped call that was given it has been launched", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor x = warm_input(me);
    CUstream brief = nullptr;
    gpu.run([&] { return cuda().cuStreamCreateWithPriority(&brief, CU_STREAM_NON_BLOCKING, 0); });
    Tensor zeros = gpu.zeros({4}, Stream(brief));
    Gate gate(gpu, gpu.producer);
    const Future<Tensor> before = sum_of(x, me.world, gpu.producer);
    // The first call of its kind is launched only when all ranks have made it.
    me.rank_zero_first([&] {
      static_cast<void>(
          all_reduce(std::move(zeros), ReduceOp::kMax, me.world, {.stream = Stream(brief)}));
    });
    const Future<Tensor> after = sum_of(x, me.world, gpu.producer);
    ok(after.wait_on(gpu.consumer));
    gpu.run([&] { return cuda().cuStreamDestroy(brief); });
    gate.open();
    gpu.expect_values(ok(after), sum(inputs), gpu.consumer);
  });
}

TEST_CASE("releasing the cache waits for a stream that has yet to read a block", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Array values = pattern({96}, me.rank);
    Tensor x = gpu.upload(values, gpu.producer);
    const Tensor sink = gpu.zeros({96}, gpu.producer);
    Gate gate(gpu, gpu.producer);
    gpu.copy(std::exchange(x, {}), sink, gpu.producer);
    std::future<absl::Status> freed =
        std::async(std::launch::async, [&] { return release_device_cache(gpu.device); });
    EXPECT(freed.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout);
    gate.open();
    ok(freed.get());
    gpu.expect_values(sink, values, gpu.producer);
  });
}

TEST_CASE("a launched call does not make the next write to its input copy it", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    Tensor x = warm_input(me);
    const void* original = x.data();
    Future<Tensor> total;
    me.rank_zero_first([&] {
      total = sum_of(x, me.world, gpu.producer);
      ok(total.wait_on(gpu.consumer));
      EXPECT(ok(x.mutable_data()) == original);
      gpu.spoil(original, x.nbytes(), gpu.producer);
    });
    gpu.expect_values(ok(total), sum(inputs), gpu.consumer);
  });
}

TEST_CASE("a launched call does not make a write to its last coalesced result copy it",
          "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Tensor x = warm_input(me);
    const auto sums = [&] {
      return all_reduce_coalesced({x, x}, ReduceOp::kSum, me.world, {.stream = gpu.producer});
    };
    ok(sums());
    Gate gate(gpu, gpu.producer);
    std::vector<Tensor> results = ok(sums().wait_on(gpu.producer));
    results.pop_back();
    const void* original = results[0].data();
    const void* writable = ok(results[0].mutable_data());
    gate.open();
    EXPECT(writable == original);
    gpu.expect_values(results[0], sum(inputs_for(me.world, 1)), gpu.producer);
  });
}

TEST_CASE("a borrowed input's deleter runs once and only after the call", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor staged = warm_input(me);
    void* data = gpu.allocate(staged.nbytes());
    const auto deletions = std::make_shared<std::atomic<int>>(0);
    Tensor x =
        ok(Tensor::from_blob(data, staged.shape(), DType::kFloat32,
                             {.device = gpu.device, .deleter = [deletions] { ++*deletions; }}));
    gpu.copy(staged, x, gpu.producer);
    Future<Tensor> total;
    me.rank_zero_first([&] {
      total = sum_of(std::move(x), me.world, gpu.producer);
      if (me.rank != 0) return;
      give_background_threads_time();
      EXPECT(*deletions == 0);
    });
    // Nobody waits for the call, and its result must not be the borrowed memory.
    wait_until([&] { return *deletions > 0; });
    gpu.spoil(data, staged.nbytes(), gpu.bystander);
    gpu.synchronize(gpu.bystander);
    gpu.expect_values(ok(total), sum(inputs), gpu.consumer);
    EXPECT(*deletions == 1);
    me.meet();
    gpu.free(data);
  });
}

TEST_CASE("the framework's allocator gives results and gets them back in order", "[memory]") {
  const auto allocator = std::make_shared<EagerAllocator>();
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Gpu& gpu = me.gpu;
        for (const Call& call : every_call()) expect_right(call, me.world, gpu);
        const Tensor x = gpu.zeros({8}, gpu.producer);
        EXPECT(allocator->gave(ok(sum_of(x, me.world, gpu.producer))));
        EXPECT(!allocator->gave(x));
        // The result goes back after this stream has gone, and must not name it.
        CUstream brief = nullptr;
        gpu.run(
            [&] { return cuda().cuStreamCreateWithPriority(&brief, CU_STREAM_NON_BLOCKING, 0); });
        ok(all_reduce(gpu.zeros({8}, Stream(brief)), ReduceOp::kSum, me.world,
                      {.stream = Stream(brief), .same_stream = true}));
        gpu.run([&] { return cuda().cuStreamDestroy(brief); });
        expect_result_outlasts_its_reader(me);
      },
      {.allocator = allocator});
  give_background_threads_time();
  REQUIRE(allocator->free_all() == 0);
}

TEST_CASE("dropped results keep the cache within its limit", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    constexpr int64_t kLimit = 4 << 20;
    const Gpu& gpu = me.gpu;
    const auto cached = [&] { return ok(device_memory_stats(gpu.device)).bytes_cached; };
    const int64_t usual = ok(device_memory_stats(gpu.device)).cache_limit;
    EXPECT(usual == int64_t{2} << 30);
    const absl::Cleanup restore = [&] { set_device_cache_limit(gpu.device, usual).IgnoreError(); };
    ok(set_device_cache_limit(gpu.device, kLimit));
    const Tensor x = gpu.zeros({1 << 19}, gpu.producer);
    // Each is of another size, so none finds a block to reuse.
    const auto sum_of_size = [&](int size) {
      return sum_of(x.narrow(0, 0, (8 + size) << 15), me.world, gpu.producer);
    };
    for (int size = 0; size < 8; ++size) {
      ok(sum_of_size(size));
      EXPECT(cached() <= kLimit);
    }

    // Results that go together are trimmed with no further call.
    std::vector<Tensor> held;
    held.reserve(8);
    for (int size = 0; size < 8; ++size) held.push_back(ok(sum_of_size(size)));
    held.clear();
    wait_until([&] { return cached() <= kLimit; });

    EXPECT(cached() > 0);
    ok(release_device_cache(gpu.device));
    EXPECT(cached() == 0);
    expect_error(set_device_cache_limit(gpu.device, -1), kRefused, {"-1"});
    expect_error(release_device_cache(Device::cpu()), kRefused, {"GPU"});
  });
}

TEST_CASE("the cache is trimmed although some collective is always in flight", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Tensor x = warm_input(me);
    const int64_t usual = ok(device_memory_stats(gpu.device)).cache_limit;
    const absl::Cleanup restore = [&] { set_device_cache_limit(gpu.device, usual).IgnoreError(); };
    // If every trial is slow, the pause never ends before its limit.
    constexpr int kMostTrials = 20;
    for (int trial = 1; !holds_on_all_ranks(me, expect_next_call_trims(me, x)); ++trial) {
      EXPECT(trial < kMostTrials);
    }
  });
}

TEST_CASE("memory on the per-thread stream is safe to drop on another thread", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Stream per_thread(CU_STREAM_PER_THREAD);  // NOLINT(performance-no-int-to-ptr)
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor sink = gpu.zeros(inputs[0].shape, per_thread);
    const Future<Tensor> first =
        sum_of(gpu.upload(inputs[me.rank], per_thread), me.world, per_thread);
    gpu.expect_values(ok(first.wait_on(per_thread)), sum(inputs), per_thread);
    ok(first);

    Tensor x = gpu.upload(inputs[me.rank], per_thread);
    Gate gate(gpu, per_thread);
    gpu.copy(x, sink, per_thread);
    std::thread([&] { x = {}; }).join();
    give_background_threads_time();
    const std::vector<Tensor> taken = overwrite_free_blocks(gpu, sink.shape(), gpu.bystander);
    gate.open();
    gpu.expect_values(sink, inputs[me.rank], per_thread);
  });
}

TEST_CASE("tensors move between the host and devices", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Array values = pattern({5, 7}, me.rank);
    const Array transposed = as_strided(values, {7, 5}, {1, 7});
    const Tensor host = ok(Tensor::from_values<float>(values.values, values.shape));
    const Tensor x = ok(host.to(gpu.device, gpu.producer));
    gpu.expect_values(x, values, gpu.bystander);
    EXPECT(ok(x.to(gpu.device)).data() == x.data());
    expect_error(x.values<float>(), kRefused);

    gpu.expect_values(ok(ok(host.transpose(0, 1)).to(gpu.device)), transposed, gpu.bystander);
    const Tensor back = ok(ok(x.transpose(0, 1)).to(Device::cpu()));
    EXPECT(back.device().is_cpu() && back.is_contiguous());
    EXPECT(values_of<float>(back) == transposed.values);
    EXPECT(values_of<float>(ok(x.narrow(1, 2, 3))) == narrow(values, 1, 2, 3).values);
    EXPECT(values_of<float>(ok(x.narrow(0, 0, 0))).empty());

    const Gpu& next = Gpu::of(Device::cuda((gpu.device.index() + 1) % cuda().device_count));
    next.expect_values(ok(x.to(next.device, next.bystander)), values, next.bystander);
    EXPECT(!host.to(Device::cuda(cuda().device_count)).ok());
  });
}

TEST_CASE("clone and contiguous work on the tensor's current stream", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Array values = pattern({5, 7}, me.rank);
    const Tensor staged = gpu.upload(values, gpu.producer);
    const Tensor x = gpu.zeros(values.shape, gpu.producer);
    // Loading the kernels may wait for the device.
    ok(ok(x.transpose(0, 1)).contiguous());
    Gate gate(gpu, gpu.producer);
    gpu.copy(staged, x, gpu.producer);
    const Tensor twin = ok(x.clone());
    const Tensor packed = ok(ok(x.transpose(0, 1)).contiguous());
    gate.open();
    EXPECT(twin.data() != x.data());
    gpu.expect_values(twin, values, gpu.producer);
    gpu.expect_values(packed, as_strided(values, {7, 5}, {1, 7}), gpu.producer);
  });
}

TEST_CASE("writing a device tensor changes neither its copies nor a call in flight", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    Tensor x = warm_input(me);
    const void* original = x.data();
    EXPECT(ok(x.mutable_data()) == original);

    Tensor copy = x;
    EXPECT(ok(copy.mutable_data()) != original);
    gpu.expect_values(copy, inputs[me.rank], gpu.producer);

    Future<Tensor> total;
    me.rank_zero_first([&] {
      total = sum_of(x, me.world, gpu.producer);
      gpu.spoil(ok(x.mutable_data()), x.nbytes(), gpu.producer);
    });
    gpu.expect_values(ok(total), sum(inputs), gpu.consumer);
  });
}

}  // namespace funcol::test
