// Which stream is a tensor's current one, and what keeps the memory that is used there.
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "calls.h"
#include "gpu_ranks.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

// Requires that `x.clone()` runs after a write to `x` that is held up on `stream`.
void expect_current_stream(const Gpu& gpu, const Tensor& x, Stream stream) {
  const Array values = pattern(shape_of(x.shape()), 7);
  const Tensor staged = gpu.upload(values, stream);
  Gate gate(gpu, stream);
  gpu.copy(staged, x, stream);
  const Tensor twin = ok(x.clone());
  give_background_threads_time();
  gate.open();
  gpu.expect_values(twin, values, stream);
}

// Memory of the test's own, which counts how often funcol gives it back.
class Loan {
 public:
  explicit Loan(const Gpu& gpu) : gpu_(gpu), owner_(gpu.upload(pattern({96}, 1), gpu.producer)) {}

  Tensor tensor() const {
    return ok(
        Tensor::from_blob(const_cast<void*>(owner_.data()), owner_.shape(), DType::kFloat32,
                          {.device = gpu_.device, .deleter = [count = count_] { ++*count; }}));
  }
  int deletions() const { return *count_; }

 private:
  const Gpu& gpu_;
  Tensor owner_;
  std::shared_ptr<std::atomic<int>> count_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace

TEST_CASE("a call's stream becomes its input's current one", "[memory]") {
  enum class Form { kTensor, kFuture, kFutureOfList };
  const Form form = GENERATE(Form::kTensor, Form::kFuture, Form::kFutureOfList);
  on_gpu_ranks([&](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Future<std::vector<Tensor>> list =
        all_reduce_coalesced({warm_input(me)}, ReduceOp::kSum, me.world, {.stream = gpu.producer});
    const Tensor x = ok(list)[0];
    if (form == Form::kFutureOfList) {
      ok(all_reduce_coalesced(list, ReduceOp::kSum, me.world, {.stream = gpu.consumer}));
    } else {
      ok(sum_of(form == Form::kTensor ? Operand(x) : Future<Tensor>(x), me.world, gpu.consumer));
    }
    expect_current_stream(gpu, x, gpu.consumer);
  });
}

TEST_CASE("a call that is launched late leaves its input's current stream alone", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Tensor x = warm_input(me);
    Future<Tensor> most;
    // The first call of its kind is launched only when all ranks have made it.
    me.rank_zero_first([&] {
      most = all_reduce(x, ReduceOp::kMax, me.world, {.stream = gpu.producer});
      x.use_on(gpu.consumer);
    });
    ok(most);
    expect_current_stream(gpu, x, gpu.consumer);
  });
}

TEST_CASE("borrowed memory that no stream has used is given back at once", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Loan loan(me.gpu);
    loan.tensor();
    EXPECT(loan.deletions() == 1);
  });
}

TEST_CASE("borrowed memory is kept until the default stream has cloned it", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Loan loan(me.gpu);
    // Loading the copy kernel may wait for the GPU.
    ok(me.gpu.zeros({96}, Stream()).clone());
    Gate gate(me.gpu, Stream());
    const Tensor twin = ok(loan.tensor().clone());
    give_background_threads_time();
    EXPECT(loan.deletions() == 0);
    gate.open();
    wait_until([&] { return loan.deletions() == 1; });
  });
}

TEST_CASE("memory that is dropped while a capture bars the default stream waits for that stream",
          "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    CUstream blocking = nullptr;
    gpu.run([&] { return cuda().cuStreamCreateWithPriority(&blocking, CU_STREAM_DEFAULT, 0); });
    const Loan loan(gpu);
    const Tensor scratch = gpu.zeros({4}, gpu.producer);
    Tensor x = loan.tensor();
    x.use_on(Stream());
    Gate gate(gpu, Stream());
    capture(me, Stream(blocking), [&] {
      gpu.spoil(scratch.data(), scratch.nbytes(), Stream(blocking));
      x = {};
    });
    give_background_threads_time();
    EXPECT(loan.deletions() == 0);
    gate.open();
    wait_until([&] { return loan.deletions() == 1; });
    gpu.run([&] { return cuda().cuStreamDestroy(blocking); });
  });
}

TEST_CASE("a graph keeps the source and the target of a captured clone", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Stream stream = gpu.producer;
    const Array values = pattern({96}, me.rank);
    Tensor x = gpu.upload(values, stream);
    const Tensor sink = ok(x.clone());
    gpu.spoil(sink.data(), sink.nbytes(), stream);
    Tensor twin;
    const std::unique_ptr<Graph> graph = capture(me, stream, [&] {
      twin = ok(x.clone());
      gpu.copy(twin, sink, stream);
    });
    x = twin = {};
    std::vector<Tensor> neighbours(16);
    for (Tensor& tensor : neighbours) tensor = gpu.zeros(values.shape, stream);
    graph->launch(stream);
    gpu.expect_values(sink, values, stream);
    const Array zeros{values.shape, std::vector<float>(values.values.size())};
    for (const Tensor& tensor : neighbours) gpu.expect_values(tensor, zeros, stream);
  });
}

}  // namespace funcol::test
