#include "bench/nccl_tests/ranks.h"

#include <absl/time/clock.h>

#include <array>
#include <functional>
#include <future>
#include <mutex>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "base/status.h"
#include "bootstrap/port_discovery.h"
#include "bootstrap/settings.h"
#include "common/gpu.h"
#include "common/platform.h"
#include "funcol/process_group/init.h"
#include "launch/launcher.h"
#include "runtime/device_queue.h"

namespace funcol::tools::bench::nccl_tests {
namespace {

using detail::invalid;
using detail::text;

using RankBody = absl::FunctionRef<absl::Status(const ProcessGroup&)>;
using StoreMaker = std::function<absl::StatusOr<std::shared_ptr<Store>>()>;

// Keeps a second world's keys apart from those of the launcher's own job.
class PrefixStore final : public Store {
 public:
  PrefixStore(std::string prefix, std::shared_ptr<Store> store)
      : prefix_(std::move(prefix)), store_(std::move(store)) {}

  absl::Status set(std::string_view key, std::string_view value) override {
    return store_->set(text(prefix_, key), value);
  }
  absl::StatusOr<std::string> get(std::string_view key, absl::Duration timeout) override {
    return store_->get(text(prefix_, key), timeout);
  }
  absl::StatusOr<int64_t> add(std::string_view key, int64_t amount) override {
    return store_->add(text(prefix_, key), amount);
  }
  absl::StatusOr<bool> erase(std::string_view key) override {
    return store_->erase(text(prefix_, key));
  }

 private:
  std::string prefix_;
  std::shared_ptr<Store> store_;
};

std::optional<absl::Duration> timeout_of(const Flags& flags) {
  if (flags.timeout_seconds == 0) return std::nullopt;
  return absl::Seconds(flags.timeout_seconds);
}

// Without a launcher, those of a job of one process.
absl::StatusOr<detail::Settings> launchers_settings(const Flags& flags) {
  if (!started_by_launcher()) return detail::Settings();
  return detail::read_settings({.timeout = timeout_of(flags)});
}

absl::Status choose_devices(const Flags& flags, const detail::Settings& process,
                            LocalRanks& ranks) {
  const std::string backend = chosen_backend(flags.backend);
  if (!backend.empty() && backend != "auto" && backend != "nccl") {
    ranks.why_host = text("the backend is ", backend);
    return absl::OkStatus();
  }
  const absl::StatusOr<int> devices = detail::count_devices();
  if (!devices.ok()) {
    // A GPU that only lacks NCCL is a broken setup, which host figures would hide.
    if (backend == "nccl" || gpu::name_of(Device::cuda(0)).ok()) return devices.status();
    ranks.why_host = std::string(devices.status().message());
    return absl::OkStatus();
  }
  int64_t first = flags.first_device.value_or(0);
  if (!flags.first_device) {
    FUNCOL_RETURN_IF_ERROR(process.local_rank.status());
    first = int64_t{*process.local_rank} * ranks.count;
  }
  if (first + ranks.count > *devices) {
    return invalid("too few GPUs: -t ", flags.threads, " -g ", flags.gpus, " needs ", ranks.count,
                   ", starting at GPU ", first, ", but this process sees ", *devices,
                   process.size > 1 && !flags.first_device
                       ? "; if the launcher gives each process its own, set NCCL_TESTS_DEVICE=0"
                       : "");
  }
  ranks.first_device = static_cast<int>(first);
  return absl::OkStatus();
}

InitOptions options_of_rank(const Flags& flags, const LocalRanks& ranks, int index) {
  InitOptions options = {.timeout = timeout_of(flags), .backend = flags.backend};
  if (ranks.first_device) options.device = Device::cuda(*ranks.first_device + index);
  return options;
}

// Connects to the store in which `processes` met. Every process calls this.
absl::StatusOr<StoreMaker> share_store(const Flags& flags, const ProcessGroup& processes) {
  FUNCOL_ASSIGN_OR_RETURN(detail::Settings job, launchers_settings(flags));
  if (job.announces_port) {
    FUNCOL_ASSIGN_OR_RETURN(job.port, detail::ask_for_port(job.job, detail::Deadline(job.timeout)));
  }
  // A script may run several benchmarks, one after another, on one store.
  std::array<int64_t, 1> run = {absl::GetCurrentTimeNanos()};
  FUNCOL_RETURN_IF_ERROR(processes.broadcast(as_buffer(run), as_buffer(run), /*root=*/0).wait());
  return [job, prefix = text("bench/", run[0], '/')]() -> absl::StatusOr<std::shared_ptr<Store>> {
    const TcpStoreOptions options = {
        .timeout = job.timeout, .secret = job.secret, .allow_open_server = job.agent_serves_store};
    FUNCOL_ASSIGN_OR_RETURN(auto store, connect_tcp_store(job.host, job.port, options));
    return std::make_shared<PrefixStore>(prefix, std::move(store));
  };
}

absl::Status run_threads(const Flags& flags, const LocalRanks& ranks, const StoreMaker& make_store,
                         RankBody body) {
  std::vector<InitOptions> options;
  for (int index = 0; index < ranks.count; ++index) {
    InitOptions& own = options.emplace_back(options_of_rank(flags, ranks, index));
    own.rank = ranks.first_rank + index;
    own.size = ranks.world_size;
    FUNCOL_ASSIGN_OR_RETURN(own.store, make_store());
  }
  std::mutex mutex;  // Guards first_error.
  absl::Status first_error;
  const auto run_rank = [&](const InitOptions& own, const std::shared_future<void>& all_made) {
    all_made.get();
    // The world outlives the note of an error, so a cause is noted before a peer sees the rank
    // leave.
    const absl::StatusOr<ProcessGroup> world = init(own);
    const absl::Status status = world.ok() ? body(*world) : world.status();
    const std::lock_guard lock(mutex);
    first_error.Update(status);
  };
  std::vector<std::future<void>> threads;
  threads.reserve(options.size());
  // If a thread cannot start, the broken promise ends the others before they wait for its rank.
  std::promise<void> promise;
  const std::shared_future<void> all_made = promise.get_future();
  for (const InitOptions& own : options) {
    threads.push_back(std::async(std::launch::async, run_rank, std::cref(own), all_made));
  }
  promise.set_value();
  for (std::future<void>& thread : threads) thread.get();
  return first_error;
}

}  // namespace

absl::StatusOr<LocalRanks> plan_local_ranks(const Flags& flags) {
  FUNCOL_ASSIGN_OR_RETURN(const detail::Settings process, launchers_settings(flags));
  const int count = flags.ranks_per_process();
  LocalRanks ranks = {
      .first_rank = process.rank * count, .count = count, .world_size = process.size * count};
  FUNCOL_RETURN_IF_ERROR(choose_devices(flags, process, ranks));
  return ranks;
}

absl::Status run_local_ranks(const Flags& flags, const LocalRanks& ranks, RankBody body) {
  if (ranks.count == ranks.world_size) {
    return run_threads(flags, ranks, [store = make_memory_store()] { return store; }, body);
  }
  if (ranks.count == 1) {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init(options_of_rank(flags, ranks, 0)));
    return body(world);
  }
  // The launcher's own job keeps the store open, where its rank 0 is the server.
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup processes,
                          init({.timeout = timeout_of(flags), .backend = "auto"}));
  FUNCOL_ASSIGN_OR_RETURN(const StoreMaker make_store, share_store(flags, processes));
  return run_threads(flags, ranks, make_store, body);
}

}  // namespace funcol::tools::bench::nccl_tests
