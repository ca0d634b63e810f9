// DLPack's exports and imports against the streams of the other side.
#include <atomic>
#include <utility>
#include <vector>

#include "calls.h"
#include "gpu_ranks.h"
#include "support/catch.h"
#include "support/exports.h"

namespace funcol::test {

TEST_CASE("an export orders the consumer's stream after the producer's", "[dlpack]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    enum class Way { kReadOnly, kCopied, kMoved };
    for (const Way way : {Way::kReadOnly, Way::kCopied, Way::kMoved}) {
      const Array values = pattern({64}, 1 + static_cast<int>(way));
      const Tensor staged = gpu.upload(values, gpu.producer);
      const Tensor sink = gpu.zeros(values.shape, gpu.consumer);
      Tensor x = gpu.zeros(values.shape, gpu.producer);
      // Loading the copy kernel may wait for the GPU.
      ok(x.clone());
      Gate gate(gpu, gpu.producer);
      gpu.copy(staged, x, gpu.producer);
      const auto exported = consume(
          way == Way::kReadOnly
              ? to_dlpack(x, gpu.consumer)
              : to_dlpack_writable(way == Way::kMoved ? std::exchange(x, {}) : x, gpu.consumer));
      gpu.copy(ok(Tensor::from_blob(exported->tensor.data, values.shape, DType::kFloat32,
                                    {.device = gpu.device})),
               sink, gpu.consumer);
      give_background_threads_time();
      gate.open();
      gpu.expect_values(sink, values, gpu.consumer);
    }
  });
}

TEST_CASE("an export takes a result that is still in flight, without a copy", "[dlpack]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor x = warm_input(me);
    Gate gate(gpu, gpu.producer);
    Tensor total = ok(sum_of(x, me.world, gpu.producer).wait_on(gpu.producer));
    const auto exported = consume(to_dlpack_writable(std::move(total), gpu.consumer));
    gate.open();
    EXPECT(exported->flags == 0);
    gpu.expect_values(ok(Tensor::from_blob(exported->tensor.data, x.shape(), DType::kFloat32,
                                           {.device = gpu.device})),
                      sum(inputs), gpu.consumer);
  });
}

TEST_CASE("an export's memory is kept until the consumer's stream has read it", "[dlpack]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Array values = pattern({64}, me.rank);
    const Tensor sink = gpu.zeros(values.shape, gpu.consumer);
    Tensor x = gpu.upload(values, gpu.producer);
    Gate gate(gpu, gpu.consumer);
    {
      const auto exported = consume(to_dlpack(x, gpu.consumer));
      gpu.copy(std::exchange(x, {}), sink, gpu.consumer);
    }
    std::vector<Tensor> neighbours(16);
    for (Tensor& tensor : neighbours) tensor = gpu.zeros(values.shape, gpu.producer);
    gate.open();
    gpu.expect_values(sink, values, gpu.consumer);
  });
}

TEST_CASE("an import's deleter waits for its stream", "[dlpack]") {
  on_gpu_ranks([](const GpuRank& me) {
    namespace dl = detail::dlpack;
    struct Lender {
      dl::Unversioned fields{};
      int64_t length = 64;
      std::atomic<int> deletions = 0;
    };
    const Gpu& gpu = me.gpu;
    Lender lender;
    void* data = gpu.allocate(lender.length);
    lender.fields = {{data, dl::kCudaDevice, gpu.device.index(), 1, dl::kUnsignedCode, 8, 1,
                      &lender.length, nullptr, 0},
                     &lender,
                     [](DLManagedTensor* self) {
                       ++static_cast<Lender*>(dl::fields_of(self)->owner)->deletions;
                     }};
    Gate gate(gpu, gpu.producer);
    const Device device =
        ok(from_dlpack(reinterpret_cast<DLManagedTensor*>(&lender.fields), gpu.producer)).device();
    const int early = lender.deletions;
    gate.open();
    wait_until([&] {
      // An allocation looks for borrowed memory to give back.
      gpu.zeros({1}, gpu.bystander);
      return lender.deletions > 0;
    });
    gpu.free(data);
    EXPECT(device == gpu.device && early == 0 && lender.deletions == 1);
  });
}

}  // namespace funcol::test
