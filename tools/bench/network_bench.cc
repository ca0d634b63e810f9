// Times a large all_reduce between hosts, and counts the bytes that it puts on the first host's
// link. Run it with `tools/dev bench namespaces`.
#include <algorithm>
#include <array>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/status.h"
#include "bench/harness.h"
#include "bench/interface_bytes.h"
#include "bench/report.h"
#include "bench/require.h"
#include "bench/speed/markdown.h"
#include "funcol/funcol.h"

namespace funcol::tools {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kBytes = 16 * kMiB;
constexpr int kCountedCalls = 8;
// tools/on-hosts makes it.
constexpr char kLink[] = "link0";

using bench::decimal;
using detail::text;

// Out of place. The terms are whole numbers, so the order of the sum does not matter.
class LargeSum {
 public:
  explicit LargeSum(const ProcessGroup& world) : ranks_(world.size()) {
    for (size_t at = 0; at < input_.size(); ++at) input_[at] = term(at, world.rank());
  }

  bench::Candidate through(const ProcessGroup& group) {
    return {.call = [this, &group] {
      return group.all_reduce(as_buffer(input_), as_buffer(output_), ReduceOp::kSum).wait();
    }};
  }

  void check(const bench::Candidate& route) {
    std::ranges::fill(output_, -1);
    require(route.call());
    for (size_t at = 0; at < output_.size(); ++at) {
      const float sum = (term(at, 0) + term(at, ranks_ - 1)) * static_cast<float>(ranks_) / 2;
      if (output_[at] != sum) throw std::runtime_error("the sum is wrong");
    }
  }

 private:
  static float term(size_t at, int rank) { return static_cast<float>(at % 251 + rank); }

  int ranks_;
  std::vector<float> input_ = std::vector<float>(kBytes / sizeof(float));
  std::vector<float> output_ = input_;
};

// The bytes that a call receives and sends on the link, over the tensor's.
std::array<double, 2> traffic_of(const bench::Candidate& route, const ProcessGroup& world) {
  require(world.barrier().wait());
  const std::array<int64_t, 2> before = interface_bytes(kLink);
  require(world.barrier().wait());
  for (int call = 0; call < kCountedCalls; ++call) require(route.call());
  require(world.barrier().wait());
  const std::array<int64_t, 2> after = interface_bytes(kLink);
  require(world.barrier().wait());
  return {bench::quotient(after[0] - before[0], kCountedCalls * kBytes),
          bench::quotient(after[1] - before[1], kCountedCalls * kBytes)};
}

void run() {
  const ProcessGroup world = require(init({.backend = "auto"}));
  const ProcessGroup flat = require(init({.backend = "net"}));
  interface_bytes(kLink);
  LargeSum sum(world);
  const std::array routes = {sum.through(world), sum.through(flat)};
  const std::array names = {text('`', world.backend(), "`, the default"),
                            text('`', flat.backend(), "`, forced")};
  for (const bench::Candidate& route : routes) sum.check(route);
  const bench::Harness harness = {.world = &world, .repeats = {.warmups = 1, .iterations = 21}};
  const std::vector<double> seconds = require(harness.medians(routes, {.calls_per_sample = 1}));

  std::string table = speed::markdown_heading(
      {text("A ", speed::size_name(kBytes), " all_reduce"), "Time, ms",
       "Bytes that the first host receives, over the tensor's", "Bytes that it sends"});
  for (size_t which = 0; which < routes.size(); ++which) {
    const auto [received, sent] = traffic_of(routes[which], world);
    table += speed::markdown_row(
        {names[which], decimal(seconds[which] * 1e3), decimal(received, 3), decimal(sent, 3)});
  }
  if (world.rank() == 0) std::cout << table;
}

}  // namespace
}  // namespace funcol::tools

int main() { return funcol::tools::exit_status_after(funcol::tools::run); }
