// Times funcol's routes between hosts beside Gloo's own collectives. Run it with
// `tools/dev bench-network`.
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/broadcast.h>
#include <gloo/gather.h>
#include <gloo/math.h>
#include <gloo/reduce.h>
#include <gloo/scatter.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/status.h"
#include "bench/harness.h"
#include "bench/report.h"
#include "bench/require.h"
#include "bench/sweep_point.h"
#include "funcol/funcol.h"
#include "workload/call.h"

namespace funcol::tools {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr char kLink[] = "link0";

using bench::Candidate;
using bench::decimal;
using detail::text;
using enum Collective;

class DirectContext final : public gloo::Context {
 public:
  explicit DirectContext(const ProcessGroup& world) : gloo::Context(world.rank(), world.size()) {
    gloo::transport::tcp::attr where;
    where.iface = kLink;
    where.ai_family = AF_INET;
    device_ = gloo::transport::tcp::CreateDevice(where);
    transportContext_ = device_->createContext(rank, size);
    transportContext_->setTimeout(getTimeout());
    std::vector<uint8_t> own;
    for (int peer = 0; peer < size; ++peer) {
      const std::vector<char> address = transportContext_->createPair(peer)->address().bytes();
      own.insert(own.end(), address.begin(), address.end());
    }
    std::vector<uint8_t> theirs(own.size());
    require(world.all_to_all(as_buffer(own), as_buffer(theirs)).wait());
    const size_t each = own.size() / size;
    for (int peer = 0; peer < size; ++peer) {
      const uint8_t* address = theirs.data() + peer * each;
      if (peer != rank) getPair(peer)->connect({address, address + each});
    }
  }
};

// Bytes received and sent, as this host's kernel counts them.
std::array<int64_t, 2> link_bytes() {
  std::ifstream table("/proc/self/net/dev");
  for (std::string word; table >> word;) {
    if (word != text(kLink, ':')) continue;
    std::array<int64_t, 9> fields{};
    for (int64_t& field : fields) table >> field;
    return {fields.front(), fields.back()};
  }
  throw std::runtime_error("there is no interface link0; run this under tools/on-hosts");
}

// One collective of float32 at one size, with rank 0 as its root. `bytes` is the size of the larger
// buffer.
class Comparison {
 public:
  Comparison(const ProcessGroup& world, std::shared_ptr<gloo::Context> context,
             Collective collective, int64_t bytes)
      : world_(world), context_(std::move(context)), point_{collective, world.size()} {
    point_.set_size(bytes);
    input_.resize(point_.input_count());
    output_.resize(point_.output_count());
    for (size_t at = 0; at < input_.size(); ++at)
      input_[at] = static_cast<float>(at % 251 + world.rank());
  }

  Candidate through(const ProcessGroup& group) {
    return {.call = [this, &group] {
      return start_buffer_call(point_.collective, {}, as_buffer(input_), as_buffer(output_), group)
          .wait();
    }};
  }

  Candidate direct() {
    switch (point_.collective) {
      case kAllReduce:
        return direct<gloo::AllreduceOptions>(gloo::allreduce);
      case kReduce:
        return direct<gloo::ReduceOptions>(gloo::reduce);
      case kAllGather:
        return direct<gloo::AllgatherOptions>(gloo::allgather);
      case kGather:
        return direct<gloo::GatherOptions>(gloo::gather);
      case kScatter:
        return direct<gloo::ScatterOptions>(gloo::scatter);
      case kBroadcast:
        return direct<gloo::BroadcastOptions>(gloo::broadcast);
      default:
        return direct<gloo::AlltoallOptions>(gloo::alltoall);
    }
  }

  // The median seconds of each candidate. Throws if their results differ; the values are whole
  // numbers, so the order of a sum does not matter.
  std::vector<double> time(absl::Span<const Candidate> candidates) {
    std::vector<float> first;
    for (const Candidate& each : candidates) {
      std::ranges::fill(output_, -1);
      require(each.call());
      if (first.empty()) first = output_;
      if (world_.rank() == 0 && output_ != first) throw std::runtime_error("the results differ");
    }
    const bench::Harness harness = {.world = &world_, .repeats = {.warmups = 1, .iterations = 21}};
    const int calls = std::max<int64_t>(1, 4 * kMiB / point_.bytes());
    return require(harness.medians(candidates, {.calls_per_sample = calls}));
  }

 private:
  template <class Options, class Function>
  Candidate direct(Function function) {
    return {.call = [this, function] {
      Options options(context_);
      const bool root = world_.rank() == 0;
      if constexpr (std::is_same_v<Options, gloo::ScatterOptions>) {
        std::vector<float*> parts;
        for (size_t at = 0; at < input_.size(); at += point_.count) parts.push_back(&input_[at]);
        if (root) options.setInputs(parts, point_.count);
      } else if (root || point_.collective != kBroadcast) {
        options.setInput(input_.data(), input_.size());
      }
      options.setOutput(output_.data(), output_.size());
      if constexpr (requires { options.setRoot(0); }) options.setRoot(0);
      if constexpr (requires { typename Options::Func; }) {
        void (*sum)(void*, const void*, const void*, size_t) = gloo::sum<float>;
        options.setReduceFunction(sum);
      }
      function(options);
      return absl::OkStatus();
    }};
  }

  const ProcessGroup& world_;
  std::shared_ptr<gloo::Context> context_;
  bench::SweepPoint point_;
  std::vector<float> input_;
  std::vector<float> output_;
};

void compare_routes(const ProcessGroup& world, const ProcessGroup& flat,
                    const std::shared_ptr<gloo::Context>& context, int64_t bytes) {
  Comparison comparison(world, context, kAllReduce, bytes);
  const std::vector<Candidate> routes = {comparison.through(world), comparison.through(flat),
                                         comparison.direct()};
  const std::string names[] = {std::string(world.backend()), "gloo", "direct Gloo"};
  const std::vector<double> seconds = comparison.time(routes);
  constexpr bench::Column kColumns[] = {{"route", -12}, {"ms", 9}, {"received", 9}, {"sent", 9}};
  std::string table = text("all_reduce of ", bytes / kMiB, " MiB on ", world.size(),
                           " ranks; link bytes over the tensor's\n", heading(kColumns, ""));
  for (size_t which = 0; which < routes.size(); ++which) {
    constexpr int kCounted = 8;
    const std::array<int64_t, 2> before = link_bytes();
    require(world.barrier().wait());
    for (int repeat = 0; repeat < kCounted; ++repeat) require(routes[which].call());
    require(world.barrier().wait());
    const std::array<int64_t, 2> after = link_bytes();
    const auto ratio = [&](int way) {
      return decimal(bench::quotient(after[way] - before[way], kCounted * bytes), 3);
    };
    table +=
        table_line(kColumns, {names[which], decimal(seconds[which] * 1e3), ratio(0), ratio(1)}, "");
  }
  if (world.rank() == 0) std::cout << table;
}

void run() {
  const ProcessGroup world = require(init({.backend = "auto"}));
  const ProcessGroup flat = require(init({.backend = "gloo"}));
  link_bytes();
  const auto context = std::make_shared<DirectContext>(world);
  compare_routes(world, flat, context, 16 * kMiB);

  constexpr bench::Column kColumns[] = {
      {"collective", -12}, {"MiB", 5}, {"ms", 9}, {"direct", 9}, {"ratio", 6}};
  if (world.rank() == 0)
    std::cout << "\nthe gloo backend over direct Gloo\n" << heading(kColumns, "");
  for (const Collective collective :
       {kAllReduce, kReduce, kAllGather, kGather, kScatter, kBroadcast, kAllToAllSingle}) {
    const std::string name(traits_of(collective).bench_name);
    for (const int64_t bytes : {kMiB, 4 * kMiB, 16 * kMiB}) {
      Comparison comparison(world, context, collective, bytes);
      const std::vector<double> seconds =
          comparison.time({comparison.through(flat), comparison.direct()});
      if (world.rank() != 0) continue;
      std::cout << table_line(kColumns,
                              {name, text(bytes / kMiB), decimal(seconds[0] * 1e3, 3),
                               decimal(seconds[1] * 1e3, 3), decimal(seconds[0] / seconds[1])},
                              "");
    }
  }
  require(world.barrier().wait());
}

}  // namespace
}  // namespace funcol::tools

int main() { return funcol::tools::exit_status_after(funcol::tools::run); }
