#include <absl/time/clock.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "base/status.h"
#include "funcol/process_group/init.h"
#include "speed_bench.h"

namespace funcol::tools::speed {
namespace {

using detail::text;
using Function = std::function<Future<Tensor>(const Tensor&)>;

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kLargeSizes[] = {256 * kKiB, 4 * kMiB, 64 * kMiB};

// As any float dtype, these bytes are an ordinary number.
void rewrite(Tensor& tensor) {
  require(tensor.write_bytes(
      [](absl::Span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{0x3c}); }));
}

bench::Candidate calling(Dims shape, DType dtype, const Function& function) {
  auto tensors = std::make_shared<std::array<Tensor, 2>>();
  tensors->front() = require(Tensor::empty(shape, dtype));
  return candidate(
      [tensors] {
        tensors->back() = {};
        rewrite(tensors->front());
      },
      [tensors, function] {
        tensors->back() = function(tensors->front()).wait().value();
        consume(tensors->back());
      });
}

class Ratios {
 public:
  void halves() const {
    for (const int64_t bytes : kLargeSizes) {
      const std::vector<double> times = race(world_,
                                             {calling({bytes / 4}, DType::kFloat32, sum_),
                                              calling({bytes / 2}, DType::kBFloat16, sum_),
                                              calling({bytes / 2}, DType::kFloat16, sum_)},
                                             bytes);
      print(text("bfloat16 sum's bytes a second over float32's, ", bytes / kKiB, " KiB"),
            times[0] / times[1]);
      print(text("float16 sum's bytes a second over float32's, ", bytes / kKiB, " KiB"),
            times[0] / times[2]);
    }
  }

  void last_dim() const {
    constexpr int64_t kRow = kKiB / 4;
    const auto compare = [&](const char* name, int64_t width, const auto& along) {
      for (const int64_t bytes : kLargeSizes) {
        const int64_t rows = bytes / kKiB / world_.size() / world_.size() * world_.size();
        const std::vector<double> times =
            race(world_,
                 {calling({rows, width}, DType::kFloat32, std::bind_front(along, 0)),
                  calling({rows, width}, DType::kFloat32, std::bind_front(along, 1))},
                 bytes);
        print(text(name, " in rows of 1 KiB over dim 0, ", bytes / kKiB, " KiB"),
              times[1] / times[0]);
      }
    };
    compare("all_gather", kRow,
            [&](int dim, const Tensor& x) { return all_gather_tensor(x, dim, world_); });
    compare("reduce_scatter", kRow * world_.size(), [&](int dim, const Tensor& x) {
      return reduce_scatter_tensor(x, ReduceOp::kSum, dim, world_);
    });
    compare("gather", kRow, [&](int dim, const Tensor& x) { return gather(x, dim, 0, world_); });
    compare("scatter", kRow * world_.size(),
            [&](int dim, const Tensor& x) { return scatter(x, dim, 0, world_); });
    // Unlike funcol's own tensor, borrowed memory is copied along dim 0 too.
    compare("borrowed scatter", kRow * world_.size(), [&](int dim, const Tensor& x) {
      return scatter(Tensor::from_blob(x.data(), x.shape(), x.dtype()), dim, 0, world_);
    });
  }

  void coalesced() const {
    std::vector<Tensor> inputs(100);
    std::vector<Tensor> results;
    for (Tensor& input : inputs) input = require(Tensor::empty({kKiB / 4}, DType::kFloat32));
    const bench::Candidate many = candidate(
        [&] {
          results.clear();
          std::ranges::for_each(inputs, rewrite);
        },
        [&] {
          results = all_reduce_coalesced(inputs, ReduceOp::kSum, world_).wait().value();
          for (const Tensor& result : results) consume(result);
        });
    const std::vector<double> times =
        race(world_, {calling({100 * kKiB / 4}, DType::kFloat32, sum_), many}, 100 * kKiB);
    print("all_reduce of 100 coalesced tensors of 1 KiB over one of 100 KiB", times[1] / times[0]);
  }

  void overlap() const {
    constexpr int64_t kBytes = 16 * kMiB;
    Tensor input = require(Tensor::empty({kBytes / 4}, DType::kFloat32));
    Future<Tensor> pending;
    const auto prepare = [&] {
      pending = {};
      rewrite(input);
    };
    const double whole =
        race(world_, {candidate(prepare, [&] { require(sum_(input).wait()); })}, kBytes)[0];
    const auto start_and_sleep = [&] {
      prepare();
      require(world_.barrier().wait());
      pending = sum_(input);
      absl::SleepFor(absl::Seconds(2 * whole));
    };
    const bench::Harness harness = {.world = &world_, .repeats = {.warmups = 0, .iterations = 21}};
    const double waited =
        require(harness.medians({candidate(start_and_sleep, [&] { require(pending.wait()); })},
                                {.start = bench::Sampling::Start::kAtOnce}))[0];
    print("wait() after sleeping twice a 16 MiB all_reduce's time, % of that time",
          100 * waited / whole);
  }

  // Rank 0 makes all its calls before the others make any.
  void backlog() const {
    using Calls = std::vector<Future<Tensor>>;
    std::vector<int> ranks(world_.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    const ProcessGroup other = *require(world_.subgroup(ranks));
    const Tensor input = require(Tensor::from_values<float>({1, 2}, {2}));
    const auto compare = [&](const char* name, const auto& finish) {
      const auto run = [&](int count) {
        if (world_.rank() != 0) require(world_.barrier().wait());
        Calls calls(count);
        for (Future<Tensor>& call : calls) call = all_reduce(input, ReduceOp::kSum, other);
        const auto all = finish(calls);
        if (world_.rank() == 0) require(world_.barrier().wait());
        require(all.wait());
      };
      const std::vector<double> times = race(
          world_, {candidate([] {}, [&] { run(2'000); }), candidate([] {}, [&] { run(32'000); })},
          64 * kMiB);
      print(text("a call in a backlog of 32,000 over one of 2,000, ", name),
            times[1] / times[0] / 16);
    };
    compare("waited for at the end", [](const Calls& calls) { return calls.back(); });
    compare("as one call's operands",
            [&](const Calls& calls) { return all_reduce_coalesced(calls, ReduceOp::kMax, other); });
    compare("as a chain of when_all", [](const Calls& calls) {
      Future<void> chain = calls.front().then([](const Tensor&) {});
      for (const Future<Tensor>& call : calls)
        chain = when_all(chain, call).then([](const auto&) {});
      return chain;
    });
  }

  void memory() const {
    for (const int64_t bytes : {64 * kMiB, 640 * kMiB}) {
      const std::vector<float> callers(bytes / 4 / world_.size() * world_.size(), 1);
      const Tensor borrowed =
          require(Tensor::from_blob(callers.data(), {std::ssize(callers)}, DType::kFloat32));
      int64_t most = 0;
      for (const Tensor& input : {borrowed, require(borrowed.clone())}) {
        for (const TimedCollective& timed : kTimedCollectives) {
          const int64_t before = private_bytes();
          const bench::MemoryUse use = require(bench::Harness{&world_}.memory(
              [&] { return std::vector{require(timed.call(input, world_).wait())}; }));
          most = std::max(most, use.peak - use.held + private_bytes() - before);
        }
      }
      print(text("MiB of all ranks beyond inputs and results, at most, ", bytes / kMiB, " MiB"),
            static_cast<double>(most) / kMiB);
    }
  }

  void waiting() const {
    constexpr int kSeconds = 5;
    require(world_.barrier().wait());
    if (world_.rank() != 0) absl::SleepFor(absl::Seconds(kSeconds));
    const std::clock_t before = std::clock();
    require(barrier(world_).wait());
    print("waiting 5 s for a peer, % of a core",
          100.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / kSeconds);
  }

 private:
  static int64_t private_bytes() {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != "RssAnon:";) {
    }
    int64_t kibibytes = 0;
    status >> kibibytes;
    return kibibytes * kKiB;
  }

  void print(const std::string& what, double figure) const {
    if (world_.rank() == 0) std::printf("%7.2f  %s\n", figure, what.c_str());
  }

  ProcessGroup world_ = require(init());
  Function sum_ = [this](const Tensor& x) { return all_reduce(x, ReduceOp::kSum, world_); };
};

}  // namespace

void print_own_ratios() {
  const Ratios ratios;
  ratios.halves();
  ratios.last_dim();
  ratios.coalesced();
  ratios.overlap();
  ratios.backlog();
  ratios.memory();
  ratios.waiting();
}

}  // namespace funcol::tools::speed
