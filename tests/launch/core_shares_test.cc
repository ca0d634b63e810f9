#include "launch/core_shares.h"

#include <filesystem>
#include <numeric>

#include "base/cgroup.h"
#include "base/status.h"
#include "job.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

using detail::text;
using tools::Binding;
using Cpus = std::vector<int>;

// Six cores, whose second hardware threads are CPUs 6 to 11. Even cores are on NUMA node 0.
std::vector<tools::Core> cores_of_server(const Cpus& allowed) {
  const TemporaryDirectory root;
  for (int cpu = 0; cpu < 12; ++cpu) {
    const std::string folder = text("sys/devices/system/cpu/cpu", cpu);
    std::filesystem::create_directories(root.file(folder + "/topology"));
    std::filesystem::create_directories(root.file(text(folder, "/node", cpu % 2)));
    root.write(folder + "/topology/thread_siblings_list", text(cpu % 6, ',', cpu % 6 + 6, '\n'));
  }
  return tools::cores_of(allowed, root.path());
}

std::vector<Cpus> bound(const std::vector<tools::Core>& cores, int ranks, Binding binding) {
  std::vector<Cpus> cpus;
  for (tools::CoreShare& share : share_cores(cores, {}, ranks, binding)) {
    std::ranges::sort(cpus.emplace_back(std::move(share.cpus)));
  }
  return cpus;
}

TEST_CASE("ranks share physical cores, and stay on one NUMA node where they can") {
  Cpus all(12);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<tools::Core> cores = cores_of_server(all);
  const auto threads = [&](int ranks, std::optional<double> quota = {}) {
    return share_cores(cores, quota, ranks, Binding::kNone).back().threads;
  };
  CHECK(Cpus{threads(1), threads(2), threads(4), threads(7)} == Cpus{6, 3, 1, 1});
  CHECK(Cpus{threads(1, 4.5), threads(2, 4.5), threads(1, 0.5), threads(1, 64)} ==
        Cpus{4, 2, 1, 6});

  const Cpus even{0, 2, 4, 6, 8, 10};
  const Cpus odd{1, 3, 5, 7, 9, 11};
  CHECK(bound(cores, 2, Binding::kNone) == std::vector<Cpus>{{}, {}});
  CHECK(bound(cores, 2, Binding::kCores) == std::vector{even, odd});
  CHECK(bound(cores, 4, Binding::kCores) ==
        std::vector<Cpus>{{0, 6}, {2, 4, 8, 10}, {1, 7}, {3, 5, 9, 11}});
  CHECK(bound(cores, 4, Binding::kNuma) == std::vector{even, even, odd, odd});
  CHECK(bound(cores, 1, Binding::kNuma) == std::vector<Cpus>{all});
  CHECK(bound(cores_of_server({3, 8}), 3, Binding::kCores) == std::vector<Cpus>{{8}, {8}, {3}});
  CHECK(tools::cores_of({0, 1}, "/nothing").size() == 2);
}

TEST_CASE("a rank gets its share of the cores as threads, unless the user has chosen") {
  const auto threads = [](int ranks, const ProcessOptions& options) {
    return sorted_lines(run_process(job(ranks, "echo $OMP_NUM_THREADS"), options).out);
  };
  const int alone = share_cores(tools::cores_of(tools::allowed_cpus()), detail::cgroup_cpu_quota(),
                                1, Binding::kNone)[0]
                        .threads;
  CHECK(threads(1, {.unset = {"OMP_NUM_THREADS"}}) == Strings{text(alone)});
  CHECK(threads(2, {.environment = {{"OMP_NUM_THREADS", ""}}}) ==
        Strings(2, text(std::max(1, alone / 2))));
  CHECK(threads(2, {.environment = {{"OMP_NUM_THREADS", "7"}}}) == Strings{"7", "7"});
}

TEST_CASE("--bind keeps each rank on its own cores, after a restart too") {
  const std::string script = R"([ $FUNCOL_RESTART_COUNT = 1 ] || exit 1
                                echo $RANK $(env -u OMP_NUM_THREADS nproc); sleep 1)";
  const std::vector<Cpus> cpus = bound(tools::cores_of(tools::allowed_cpus()), 2, Binding::kCores);
  const ProcessResult result =
      run_process(job(2, script, {"--bind", "cores", "--max-restarts", "1"}));
  INFO(result);
  CHECK(sorted_lines(result.out) ==
        Strings{text("0 ", cpus[0].size()), text("1 ", cpus[1].size())});
  CHECK(run_process(job(2, "true", {"--bind", "socket"})).exit_status == 2);
}

}  // namespace
}  // namespace funcol::test
