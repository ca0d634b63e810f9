// Times funcol's routes between hosts beside Gloo's own collectives. `tools/dev bench-network` runs
// it.
#include <absl/strings/numbers.h>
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
#include <cstdio>
#include <fstream>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/deadline.h"
#include "base/status.h"
#include "bench/require.h"
#include "funcol/funcol.h"

namespace funcol::tools {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr char kLink[] = "link0";

using Call = std::function<void()>;

template <class T>
Buffer buffer_of(T* data, size_t count) {
  return {data, static_cast<int64_t>(count), kDTypeOf<T>};
}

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
    require(
        world.all_to_all(buffer_of(own.data(), own.size()), buffer_of(theirs.data(), own.size()))
            .wait());
    const size_t each = own.size() / size;
    for (int peer = 0; peer < size; ++peer) {
      const uint8_t* address = theirs.data() + peer * each;
      if (peer != rank) getPair(peer)->connect({address, address + each});
    }
  }
};

// The median, over turns in which the calls alternate, of the slowest rank's seconds.
std::vector<double> time_calls(const ProcessGroup& world, const std::vector<Call>& calls,
                               int64_t bytes) {
  constexpr int kTurns = 21;
  const int64_t repeats = std::max<int64_t>(1, 4 * kMiB / bytes);
  std::vector<std::array<double, kTurns>> seconds(calls.size());
  for (const Call& call : calls) call();
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t which = 0; which < calls.size(); ++which) {
      require(world.barrier().wait());
      const absl::Duration start = detail::monotonic_now();
      for (int64_t repeat = 0; repeat < repeats; ++repeat) calls[which]();
      seconds[which][turn] = absl::ToDoubleSeconds((detail::monotonic_now() - start) / repeats);
    }
  }
  std::vector<double> medians;
  for (std::array<double, kTurns>& times : seconds) {
    const Buffer all = buffer_of(times.data(), kTurns);
    require(world.all_reduce(all, all, ReduceOp::kMax).wait());
    std::ranges::sort(times);
    medians.push_back(times[kTurns / 2]);
  }
  return medians;
}

// Received and sent, as this host's kernel counts them.
std::array<int64_t, 2> link_bytes() {
  std::ifstream table("/proc/self/net/dev");
  for (std::string word; table >> word;) {
    if (word != detail::text(kLink, ':')) continue;
    std::array<int64_t, 9> fields{};
    for (int64_t& field : fields) table >> field;
    return {fields.front(), fields.back()};
  }
  throw std::runtime_error("there is no interface link0; run this under tools/on-hosts");
}

// One size of each collective, where `bytes` is that of the larger buffer.
class Contest {
 public:
  Contest(const ProcessGroup& world, std::shared_ptr<gloo::Context> context, int64_t bytes)
      : context_(std::move(context)),
        share_(bytes / sizeof(float) / world.size()),
        whole_(share_ * world.size()),
        input_(whole_),
        output_(whole_) {
    for (size_t at = 0; at < whole_; ++at) input_[at] = static_cast<float>(at % 251 + world.rank());
  }

  Call through(const ProcessGroup& group, const std::string& name) {
    return [this, group, name] {
      const Buffer in = buffer_of(input_.data(), input_count(name));
      const Buffer out = buffer_of(output_.data(), output_count(name));
      require((name == "all_reduce"   ? group.all_reduce(in, out, ReduceOp::kSum)
               : name == "reduce"     ? group.reduce(in, out, ReduceOp::kSum, 0)
               : name == "all_gather" ? group.all_gather(in, out)
               : name == "gather"     ? group.gather(in, out, 0)
               : name == "scatter"    ? group.scatter(in, out, 0)
               : name == "broadcast"  ? group.broadcast(in, out, 0)
                                      : group.all_to_all(in, out))
                  .wait());
    };
  }

  Call direct(const std::string& name) {
    if (name == "all_reduce") return direct<gloo::AllreduceOptions>(name, gloo::allreduce);
    if (name == "reduce") return direct<gloo::ReduceOptions>(name, gloo::reduce);
    if (name == "all_gather") return direct<gloo::AllgatherOptions>(name, gloo::allgather);
    if (name == "gather") return direct<gloo::GatherOptions>(name, gloo::gather);
    if (name == "scatter") return direct<gloo::ScatterOptions>(name, gloo::scatter);
    if (name == "broadcast") return direct<gloo::BroadcastOptions>(name, gloo::broadcast);
    return direct<gloo::AlltoallOptions>(name, gloo::alltoall);
  }

  // The values are whole numbers, so the order of a sum does not matter.
  void require_same_results(const std::vector<Call>& calls) {
    std::vector<float> first;
    for (const Call& call : calls) {
      std::ranges::fill(output_, -1);
      call();
      if (first.empty()) first = output_;
      if (context_->rank == 0 && output_ != first) throw std::runtime_error("the results differ");
    }
  }

 private:
  size_t input_count(const std::string& name) const {
    return name.ends_with("gather") ? share_ : whole_;
  }
  size_t output_count(const std::string& name) const { return name == "scatter" ? share_ : whole_; }

  template <class Options, class Function>
  Call direct(const std::string& name, Function function) {
    return [this, name, function] {
      Options options(context_);
      const bool root = context_->rank == 0;
      if constexpr (std::is_same_v<Options, gloo::ScatterOptions>) {
        std::vector<float*> shares;
        for (size_t at = 0; at < whole_; at += share_) shares.push_back(&input_[at]);
        if (root) options.setInputs(shares, share_);
      } else if (root || name != "broadcast") {
        options.setInput(input_.data(), input_count(name));
      }
      options.setOutput(output_.data(), output_count(name));
      if constexpr (requires { options.setRoot(0); }) options.setRoot(0);
      if constexpr (requires { typename Options::Func; }) {
        void (*sum)(void*, const void*, const void*, size_t) = gloo::sum<float>;
        options.setReduceFunction(sum);
      }
      function(options);
    };
  }

  std::shared_ptr<gloo::Context> context_;
  size_t share_;
  size_t whole_;
  std::vector<float> input_;
  std::vector<float> output_;
};

void compare_routes(const ProcessGroup& world, const ProcessGroup& flat, Contest contest,
                    int64_t bytes) {
  const std::vector<Call> calls = {contest.through(world, "all_reduce"),
                                   contest.through(flat, "all_reduce"),
                                   contest.direct("all_reduce")};
  const std::string names[] = {std::string(world.backend()), "gloo", "direct Gloo"};
  contest.require_same_results(calls);
  const std::vector<double> seconds = time_calls(world, calls, bytes);
  if (world.rank() == 0) {
    std::printf(
        "all_reduce of %ld MiB on %d ranks; link bytes over the tensor's\n%-12s %9s %9s %9s\n",
        bytes / kMiB, world.size(), "route", "ms", "received", "sent");
  }
  for (size_t which = 0; which < calls.size(); ++which) {
    constexpr int kCounted = 8;
    const std::array<int64_t, 2> before = link_bytes();
    require(world.barrier().wait());
    for (int repeat = 0; repeat < kCounted; ++repeat) calls[which]();
    require(world.barrier().wait());
    const std::array<int64_t, 2> after = link_bytes();
    const auto ratio = [&](int way) {
      return static_cast<double>(after[way] - before[way]) / static_cast<double>(kCounted * bytes);
    };
    if (world.rank() != 0) continue;
    std::printf("%-12s %9.2f %9.3f %9.3f\n", names[which].c_str(), seconds[which] * 1e3, ratio(0),
                ratio(1));
  }
}

void run() {
  const ProcessGroup world = require(init({.backend = "auto"}));
  const ProcessGroup flat = require(init({.backend = "gloo"}));
  link_bytes();
  const auto context = std::make_shared<DirectContext>(world);
  compare_routes(world, flat, {world, context, 16 * kMiB}, 16 * kMiB);

  if (world.rank() == 0) {
    std::printf("\nthe gloo backend over direct Gloo\n%-12s %5s %9s %9s %6s\n", "collective", "MiB",
                "ms", "direct", "ratio");
  }
  for (const char* name :
       {"all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast", "all_to_all"}) {
    for (const int64_t bytes : {kMiB, 4 * kMiB, 16 * kMiB}) {
      Contest contest(world, context, bytes);
      const std::vector<Call> calls = {contest.through(flat, name), contest.direct(name)};
      contest.require_same_results(calls);
      const std::vector<double> seconds = time_calls(world, calls, bytes);
      if (world.rank() != 0) continue;
      std::printf("%-12s %5ld %9.3f %9.3f %6.2f\n", name, bytes / kMiB, seconds[0] * 1e3,
                  seconds[1] * 1e3, seconds[0] / seconds[1]);
    }
  }
  require(world.barrier().wait());
}

}  // namespace
}  // namespace funcol::tools

int main() {
  try {
    funcol::tools::run();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
