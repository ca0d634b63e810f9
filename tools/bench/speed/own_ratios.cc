#include <absl/time/clock.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <functional>
#include <iostream>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/status.h"
#include "bench/harness.h"
#include "funcol/process_group/init.h"
#include "markdown.h"
#include "speed_bench.h"
#include "worker.h"

namespace funcol::tools::speed {
namespace {

using detail::text;
using Function = std::function<Future<Tensor>(const Tensor&)>;

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;

struct Scale {
  std::vector<int64_t> sizes;
  int64_t overlapped_bytes;
  int short_backlog;
  std::vector<int64_t> memory_sizes;
  absl::Duration wait;
};

// `prepare` and `call` report an error by throwing.
template <class Prepare, class Call>
bench::Candidate candidate(const Prepare& prepare, const Call& call) {
  return {.prepare = prepare, .call = [call] {
            call();
            return absl::OkStatus();
          }};
}

// The median seconds of each candidate, from the first rank's start to the last rank's finish.
// `bytes` sets the number of samples.
std::vector<double> race(const ProcessGroup& world, absl::Span<const bench::Candidate> candidates,
                         int64_t bytes) {
  const int samples = std::clamp<int64_t>((int64_t{64} << 20) / world.size() / bytes, 2, 100);
  const bench::Harness harness = {.world = &world, .repeats = {.warmups = 1, .iterations = 5}};
  return require(harness.medians(
      candidates,
      {.start = bench::Sampling::Start::kTogether, .discarded = 1, .samples = samples}));
}

void consume_tensor(const Tensor& tensor) {
  if (!tensor.is_meta()) consume(tensor.data(), tensor.nbytes());
}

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
        consume_tensor(tensors->back());
      });
}

class Ratios {
 public:
  explicit Ratios(const Scale& scale) : scale_(scale) {}

  void print_tables() const {
    bench::Cells names = {"Ratio"};
    for (const int64_t bytes : scale_.sizes) names.push_back(size_name(bytes));
    print(markdown_heading(names));
    halves();
    last_dim();
    print(markdown_heading({"Measure", "Figure"}));
    coalesced();
    overlap();
    backlog();
    memory();
    waiting();
  }

 private:
  // A row of the table by size: the time of the candidate `slow` over that of `fast`.
  template <class Slow, class Fast>
  void print_by_size(const std::string& what, const Slow& slow, const Fast& fast) const {
    bench::Cells row = {what};
    for (const int64_t bytes : scale_.sizes) {
      const std::vector<double> times = race(world_, {slow(bytes), fast(bytes)}, bytes);
      row.push_back(bench::decimal(times[0] / times[1]));
    }
    print(markdown_row(row));
  }

  void halves() const {
    const auto summing = [&](DType dtype) {
      return [this, dtype](int64_t bytes) {
        return calling({bytes / element_size(dtype)}, dtype, sum_);
      };
    };
    for (const DType half : {DType::kBFloat16, DType::kFloat16}) {
      print_by_size(text("A `", half, "` sum's bytes a second, over `float32`'s"),
                    summing(DType::kFloat32), summing(half));
    }
  }

  void last_dim() const {
    constexpr int64_t kRow = kKiB / 4;
    const auto compare = [&](const char* name, int64_t width, const auto& along) {
      const auto on_dim = [&](int dim) {
        return [&, dim](int64_t bytes) {
          const int64_t rows = bytes / kKiB / world_.size() / world_.size() * world_.size();
          return calling({rows, width}, DType::kFloat32, std::bind_front(along, dim));
        };
      };
      print_by_size(text(name, " along the last dim, in rows of 1 KiB: time over dim 0's"),
                    on_dim(1), on_dim(0));
    };
    compare("`all_gather_tensor`", kRow,
            [&](int dim, const Tensor& x) { return all_gather_tensor(x, dim, world_); });
    compare("`reduce_scatter_tensor`", kRow * world_.size(), [&](int dim, const Tensor& x) {
      return reduce_scatter_tensor(x, ReduceOp::kSum, dim, world_);
    });
    compare("`gather`", kRow, [&](int dim, const Tensor& x) { return gather(x, dim, 0, world_); });
    compare("`scatter` of an own tensor", kRow * world_.size(),
            [&](int dim, const Tensor& x) { return scatter(x, dim, 0, world_); });
    // Unlike funcol's own tensor, borrowed memory is copied along dim 0 too.
    compare("`scatter` of borrowed memory", kRow * world_.size(), [&](int dim, const Tensor& x) {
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
          for (const Tensor& result : results) consume_tensor(result);
        });
    const std::vector<double> times =
        race(world_, {calling({100 * kKiB / 4}, DType::kFloat32, sum_), many}, 100 * kKiB);
    check_coalesced(inputs);
    print("An all_reduce of 100 coalesced tensors of 1 KiB, over one of 100 KiB",
          times[1] / times[0]);
  }

  void check_coalesced(std::vector<Tensor>& inputs) const {
    for (size_t which = 0; which < inputs.size(); ++which) {
      require(inputs[which].write<float>([&](absl::Span<float> values) {
        std::iota(values.begin(), values.end(), static_cast<float>(which * values.size()));
      }));
    }
    const std::vector<Tensor> sums =
        require(all_reduce_coalesced(inputs, ReduceOp::kSum, world_).wait());
    int term = 0;
    for (const Tensor& sum : sums) {
      for (const float value : require(sum.values<float>())) {
        if (value != static_cast<float>(term++ * world_.size())) {
          throw std::runtime_error("a coalesced sum is wrong");
        }
      }
    }
  }

  void overlap() const {
    const int64_t bytes = scale_.overlapped_bytes;
    Tensor input = require(Tensor::empty({bytes / 4}, DType::kFloat32));
    Future<Tensor> pending;
    const auto prepare = [&] {
      pending = {};
      rewrite(input);
    };
    const double whole =
        race(world_, {candidate(prepare, [&] { require(sum_(input).wait()); })}, bytes)[0];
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
    print(text("`wait()` after sleeping for twice a ", size_name(bytes),
               " all_reduce's time, in % of that time"),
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
      const int few = scale_.short_backlog;
      const std::vector<double> times = race(
          world_, {candidate([] {}, [&] { run(few); }), candidate([] {}, [&] { run(16 * few); })},
          64 * kMiB);
      print(
          text("A call in a backlog of ", 16 * few, " over one in a backlog of ", few, ", ", name),
          times[1] / times[0] / 16);
    };
    compare("waited for at the end", [](const Calls& calls) { return calls.back(); });
    compare("as one call's operands",
            [&](const Calls& calls) { return all_reduce_coalesced(calls, ReduceOp::kMax, other); });
    compare("as a chain of `when_all`", [](const Calls& calls) {
      Future<void> chain = calls.front().then([](const Tensor&) {});
      for (const Future<Tensor>& call : calls)
        chain = when_all(chain, call).then([](const auto&) {});
      return chain;
    });
  }

  void memory() const {
    for (const int64_t bytes : scale_.memory_sizes) {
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
      print(text("MiB of all ranks beyond inputs and results, at most, at ", size_name(bytes)),
            static_cast<double>(most) / kMiB);
    }
  }

  void waiting() const {
    require(world_.barrier().wait());
    if (world_.rank() != 0) absl::SleepFor(scale_.wait);
    const std::clock_t before = std::clock();
    require(barrier(world_).wait());
    print(text("A rank that waits ", scale_.wait, " for a peer, in % of a core"),
          100.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC /
              absl::ToDoubleSeconds(scale_.wait));
  }

  static int64_t private_bytes() {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != "RssAnon:";) {
    }
    int64_t kibibytes = 0;
    status >> kibibytes;
    return kibibytes * kKiB;
  }

  void print(const std::string& what, double figure) const {
    print(markdown_row({what, bench::decimal(figure)}));
  }

  void print(const std::string& markdown) const {
    if (world_.rank() == 0) std::cout << markdown << std::flush;
  }

  const Scale& scale_;
  ProcessGroup world_ = require(init());
  Function sum_ = [this](const Tensor& x) { return all_reduce(x, ReduceOp::kSum, world_); };
};

}  // namespace

void print_own_ratios(bool brief) {
  const Scale full = {{256 * kKiB, 4 * kMiB, 64 * kMiB},
                      16 * kMiB,
                      2'000,
                      {64 * kMiB, 640 * kMiB},
                      absl::Seconds(5)};
  const Scale tiny = {{16 * kKiB}, 16 * kKiB, 2, {16 * kKiB}, absl::Milliseconds(10)};
  Ratios(brief ? tiny : full).print_tables();
}

}  // namespace funcol::tools::speed
