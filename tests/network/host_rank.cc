// A rank for the tests between hosts. It plays the part that its arguments name, and prints one
// line: "rank R: " and the outcome.
#include <absl/time/clock.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <functional>
#include <iostream>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "base/deadline.h"
#include "base/file_descriptor.h"
#include "base/lists.h"
#include "base/status.h"
#include "base/variable.h"
#include "funcol/funcol.h"
#include "guards/scarcity.h"
#include "support/checks.h"

namespace funcol::test {
namespace {

using detail::monotonic_now;
using detail::text;
using detail::variable;

class CountingStore final : public Store {
 public:
  explicit CountingStore(std::shared_ptr<Store> store) : store_(std::move(store)) {}

  absl::Status set(std::string_view key, std::string_view value) override {
    return counted().set(key, value);
  }
  absl::StatusOr<std::string> get(std::string_view key, absl::Duration timeout) override {
    return counted().get(key, timeout);
  }
  absl::StatusOr<int64_t> add(std::string_view key, int64_t amount) override {
    return counted().add(key, amount);
  }
  absl::StatusOr<bool> erase(std::string_view key) override { return counted().erase(key); }

  int requests() const { return requests_; }

 private:
  Store& counted() {
    ++requests_;
    return *store_;
  }

  std::shared_ptr<Store> store_;
  std::atomic<int> requests_ = 0;
};

absl::Status sum_ranks(const ProcessGroup& group, size_t length) {
  std::vector<int> values(length, group.rank() + 1);
  FUNCOL_RETURN_IF_ERROR(
      group.all_reduce(as_buffer(values), as_buffer(values), ReduceOp::kSum).wait());
  EXPECT(values == std::vector(length, group.size() * (group.size() + 1) / 2));
  return absl::OkStatus();
}

std::string describe_route(const ProcessGroup& group) {
  ok(sum_ranks(group, 100'000));
  return text(group.backend(), ' ', detail::bracketed(group.hosts()));
}

std::string routes(const ProcessGroup& world) {
  if (world.size() == 2) return describe_route(world);
  const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
  const std::string whole = describe_route(world);
  const std::string across = describe_route(ok(mesh.group("dp")));
  return text(whole, ", dp ", across, ", tp ", describe_route(ok(mesh.group("tp"))));
}

void set_link(bool up) {
  const detail::FileDescriptor any_socket(socket(AF_INET, SOCK_DGRAM, 0));
  ifreq request{};
  std::strcpy(request.ifr_name, "link0");
  request.ifr_flags = up ? IFF_UP : 0;
  EXPECT(ioctl(any_socket.get(), SIOCSIFFLAGS, &request) == 0);
}

// It keeps all of this rank's connections open.
void fork_idle_child() {
  if (fork() != 0) return;
  sleep(20);
  _exit(0);
}

void commit(const std::string& fault) {
  if (fault == "cut") return set_link(false);
  if (fault == "orphan") fork_idle_child();
  std::raise(SIGKILL);
}

std::string describe_survivors(const absl::StatusOr<ProcessGroup>& survivors, size_t length) {
  if (!survivors.ok()) return survivors.status().ToString();
  ok(sum_ranks(*survivors, length));
  return text("survivors ", detail::bracketed(survivors->world_ranks()));
}

// The hosts share one clock, so the line can say how long the error took.
std::string suffer(const ProcessGroup& world, const std::string& fault, int victim, size_t length) {
  int64_t moment[] = {absl::ToInt64Nanoseconds(monotonic_now() + absl::Milliseconds(200))};
  ok(sum_ranks(world, length));
  ok(world.broadcast(as_buffer(moment), as_buffer(moment), 0));
  const auto since_fault = [&] { return monotonic_now() - absl::Nanoseconds(moment[0]); };
  const std::jthread saboteur([&] {
    if (world.rank() != victim) return;
    absl::SleepFor(-since_fault());
    commit(fault);
  });
  absl::Status status;
  while (status.ok()) status = sum_ranks(world, length);
  const int64_t delay = absl::ToInt64Milliseconds(since_fault());
  const absl::StatusOr<ProcessGroup> survivors = world.shrink();
  // The lost stay lost when the link comes back, and the launchers need it to end.
  if (world.rank() == victim) {
    absl::SleepFor(absl::Milliseconds(300));
    set_link(true);
  }
  return text(status, " after ", delay, " ms; ", describe_survivors(survivors, length));
}

// `change` is "cut" or "mend", and `path` is two hosts.
void change_path(const std::string& change, const std::string& path) {
  // NOLINTNEXTLINE(bugprone-command-processor): tools/on-hosts gives its own path in a variable.
  EXPECT(std::system(text("\"$ON_HOSTS\" ", change, " ", path).c_str()) == 0);
}

std::string cut_one_path(const ProcessGroup& world, const std::string& path) {
  // The calls are in another group, so that it is shrink that fails the world.
  const ProcessGroup all = *ok(world.subgroup(world.world_ranks()));
  ok(sum_ranks(all, 1));
  if (world.rank() == 0) change_path("cut", path);
  // An all-to-all needs every path.
  std::vector<int> sent(world.size());
  std::vector<int> received(world.size());
  absl::Status status;
  while (status.ok()) status = all.all_to_all(as_buffer(sent), as_buffer(received)).wait();
  const absl::StatusOr<ProcessGroup> survivors = world.shrink();
  const std::string outcome = describe_survivors(survivors, 100'000);
  // The launchers need the path to end.
  if (survivors.ok() && survivors->rank() == 0) change_path("mend", path);
  return text(status.message(), "; the world is ", world.status().code(), "; ", outcome);
}

// Stops this process for a while, from `delay` on.
void pause_process(absl::Duration delay, absl::Duration length) {
  const pid_t parent = getpid();
  if (fork() != 0) return;
  absl::SleepFor(delay);
  kill(parent, SIGSTOP);
  absl::SleepFor(length);
  kill(parent, SIGCONT);
  _exit(0);
}

// The last host waits in a call that the two ends of a cut never make.
std::string wait_beside_cut(const ProcessGroup& world) {
  ok(sum_ranks(world, 1));
  if (world.rank() == 0) change_path("cut", "0 1");
  if (world.rank() == 2) {
    const absl::Status status = world.barrier({.timeout = absl::Seconds(10)}).wait();
    change_path("mend", "0 1");
    return status.ToString();
  }
  while (world.status().ok()) absl::SleepFor(absl::Milliseconds(10));
  return world.status().ToString();
}

// Rank 0 is paused until the others have gone on without it, and have exited with no goodbye.
std::string resume_after_exits(const ProcessGroup& world) {
  ok(sum_ranks(world, 1));
  if (world.rank() == 0) {
    pause_process(absl::ZeroDuration(), absl::Seconds(4));
    absl::SleepFor(absl::Milliseconds(300));
    return describe_survivors(world.shrink(), 1);
  }
  absl::SleepFor(absl::Milliseconds(300));
  const std::string outcome = describe_survivors(world.shrink({.exclude = {0}}), 1);
  std::cout << text("rank ", world.rank(), ": ", outcome, '\n') << std::flush;
  _exit(0);
}

std::string pause_beyond_limit(const ProcessGroup& world) {
  ok(sum_ranks(world, 1));
  if (world.rank() == world.size() - 1) {
    pause_process(absl::ZeroDuration(), absl::Seconds(2));
    absl::SleepFor(absl::Milliseconds(100));
  }
  return sum_ranks(world, 1).ToString();
}

// The last rank is paused until the others have given it up, and then runs beside them again.
std::string pause_until_lost(const ProcessGroup& world) {
  constexpr absl::Duration kPause = absl::Seconds(4);
  ok(sum_ranks(world, 1));
  const detail::Deadline long_resumed(kPause + absl::Seconds(1));
  if (world.rank() == world.size() - 1) {
    pause_process(absl::ZeroDuration(), kPause);
    absl::SleepFor(absl::Milliseconds(300));
  }
  // The paused rank may finish one call, since the others' terms were waiting for it.
  absl::Status status = sum_ranks(world, 1);
  if (status.ok()) status = sum_ranks(world, 1);
  const absl::StatusOr<ProcessGroup> survivors = world.shrink();
  absl::SleepFor(long_resumed.remaining());
  if (!survivors.ok()) return text(status, "; ", survivors.status());
  ok(sum_ranks(*survivors, 1));
  return text(status, "; survivors ", detail::bracketed(survivors->world_ranks()));
}

// A large all-to-all needs new connections, for which `victim` has only `allowance` descriptors.
std::string connect_in_want(const ProcessGroup& world, int victim, int allowance) {
  ok(world.barrier());
  std::optional<Scarcity> scarcity;
  if (world.rank() == victim) scarcity.emplace("descriptors", allowance);
  constexpr int kPiece = 10'000;
  std::vector<int> sent(static_cast<size_t>(kPiece) * world.size(), world.rank());
  std::vector<int> received(sent.size());
  absl::Status status = world.all_to_all(as_buffer(sent), as_buffer(received)).wait();
  scarcity.reset();
  for (int at = 0; status.ok() && at < std::ssize(sent); ++at) EXPECT(received[at] == at / kPiece);
  // A rank that exchanges nothing with the victim on a new connection may finish the call.
  if (status.ok()) status = world.barrier().wait();
  return text(status, "; survivors ", ok(world.shrink()).size());
}

// Rank 1 of six has no link to rank 4, and no descriptor for one. Its call starts the others'.
std::string shrink_in_want(const ProcessGroup& world) {
  std::optional<Scarcity> scarcity;
  if (world.rank() == 1) scarcity.emplace("descriptors", 0);
  while (!scarcity && world.status().ok()) absl::SleepFor(absl::Milliseconds(10));
  return describe_survivors(world.shrink(), 1);
}

// The last rank calls first, and is paused until the others have gone on without it.
std::string pause_in_shrink(const ProcessGroup& world) {
  const bool last = world.rank() == world.size() - 1;
  const ProcessGroup group = *ok(world.subgroup({0, 1, 2, 3}));
  if (last) pause_process(absl::Milliseconds(100), absl::Seconds(4));
  if (!last) absl::SleepFor(absl::Milliseconds(600));
  const absl::StatusOr<ProcessGroup> survivors =
      group.shrink({.timeout = absl::Seconds(last ? 2 : 1)});
  ok(sum_ranks(world, 1));
  return survivors.ok() ? text("survivors ", detail::bracketed(survivors->world_ranks()))
                        : survivors.status().ToString();
}

// Each call takes longer than its timeout, though its data keeps coming.
std::string send_slowly(const ProcessGroup& world) {
  const Tensor data = ok(Tensor::zeros({40 << 20}, DType::kUInt8));
  ok(broadcast(data.narrow(0, 0, 1), 0, world));
  return status_of(broadcast(data, 0, world, {.timeout = absl::Seconds(1)})).ToString();
}

// The first rank has done its part of a call and fails the next, while its data is still on the
// way.
std::string abort_next_call(const ProcessGroup& world) {
  ok(world.barrier());
  // Each socket has its own pace, so the news of the failure overtakes the data.
  const unsigned bytes_per_second = 300'000;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    setsockopt(std::stoi(entry.path().filename()), SOL_SOCKET, SO_MAX_PACING_RATE,
               &bytes_per_second, sizeof bytes_per_second);
  }
  std::vector<uint8_t> values(300'000);
  const absl::Status outcome = world.broadcast(as_buffer(values), as_buffer(values), 0).wait();
  if (world.rank() == 0) {
    const Work next = world.barrier();
    world.abort();
    next.wait().IgnoreError();
    absl::SleepFor(absl::Seconds(2));
  }
  return outcome.ToString();
}

// The first rank forks a child, which keeps their connection open, and leaves the group.
std::string leave_with_child(const ProcessGroup& world) {
  std::optional<ProcessGroup> pair = ok(world.subgroup({0, 1}));
  int value[] = {0};
  const auto pass = [&] {
    return (world.rank() == 0 ? pair->send(as_buffer(value), 1) : pair->recv(as_buffer(value), 0))
        .wait();
  };
  ok(pass());
  if (world.rank() == 0) {
    fork_idle_child();
    pair.reset();
  }
  const absl::Status outcome = pair ? pass() : absl::OkStatus();
  if (world.rank() == 0) absl::SleepFor(absl::Seconds(4));
  return outcome.ToString();
}

int64_t count_entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

// The most that any rank needs.
std::string costs(const ProcessGroup& world, const CountingStore& store) {
  const int at_start = store.requests();
  int64_t most[] = {at_start, 0, count_entries("/proc/self/task"), count_entries("/proc/self/fd")};
  ok(sum_ranks(world, 1));
  absl::SleepFor(absl::Milliseconds(1500));
  most[1] = store.requests() - at_start;
  ok(world.all_reduce(as_buffer(most), as_buffer(most), ReduceOp::kMax));
  return text("store requests ", most[0], " then ", most[1], "; threads ", most[2],
              ", descriptors ", most[3]);
}

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

int64_t count_surviving_exec() {
  int64_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    count += fcntl(std::stoi(entry.path().filename()), F_GETFD) == 0 ? 1 : 0;
  }
  return count;
}

// What a job leaves in its process.
std::string footprint() {
  // The flight recorder would catch these while they had their default action.
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) std::signal(signal, [](int) { _exit(1); });
  const auto handlers = signal_handlers();
  const int64_t descriptors = count_surviving_exec();
  // A handler that is replaced only while libfabric loads would still take that moment's signals.
  std::atomic<bool> replaced = false;
  std::jthread watcher([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); absl::SleepFor(absl::Milliseconds(1))) {
      if (signal_handlers() != handlers) replaced = true;
    }
  });
  const ProcessGroup world = ok(init());
  watcher = {};
  EXPECT(!replaced && variable("IPATH_NO_BACKTRACE").empty());
  ok(sum_ranks(world, 100'000));
  const int64_t threads = count_entries("/proc/self/task");
  std::vector<ProcessGroup> groups;
  std::vector<Work> calls;
  groups.reserve(20);
  for (int index = 0; index < 20; ++index)
    groups.push_back(*ok(world.subgroup(world.world_ranks())));
  if (world.rank() == 0) absl::SleepFor(absl::Milliseconds(200));
  calls.reserve(groups.size());
  for (const ProcessGroup& group : groups) calls.push_back(group.barrier());
  const int64_t busy_threads = count_entries("/proc/self/task");
  for (const Work& call : calls) ok(call);
  const int changed =
      std::inner_product(handlers.begin(), handlers.end(), signal_handlers().begin(), 0,
                         std::plus(), std::not_equal_to());
  const bool loaded = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr;
  std::string found =
      text("libfabric ", loaded ? "" : "not ", "loaded; ", changed, " handlers changed; ",
           count_surviving_exec() - descriptors, " descriptors survive exec; ",
           busy_threads - threads, " threads for 20 busy groups");
  ok(world.barrier());
  return found;
}

std::string wait_for_late_rank(const ProcessGroup& world) {
  constexpr absl::Duration kWait = absl::Seconds(2);
  ok(sum_ranks(world, 100'000));
  if (world.rank() == 1) absl::SleepFor(kWait);
  const std::clock_t before = std::clock();
  ok(sum_ranks(world, 1));
  const double seconds = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  return text(100 * seconds / absl::ToDoubleSeconds(kWait), "% of a core");
}

std::string start_in_want(const std::string& resource, int allowance) {
  std::optional<Scarcity> scarcity;
  if (variable("RANK") == "1") scarcity.emplace(resource, allowance);
  const absl::StatusOr<ProcessGroup> world = init();
  return (world.ok() ? sum_ranks(*world, 1) : world.status()).ToString();
}

void play(const std::vector<std::string>& arguments) {
  const std::string& part = arguments.at(0);
  const auto say = [](const std::string& outcome) {
    std::cout << text("rank ", variable("RANK"), ": ", outcome, '\n') << std::flush;
  };
  if (part == "footprint") return say(footprint());
  if (part == "short-start") return say(start_in_want(arguments.at(1), std::stoi(arguments.at(2))));
  std::shared_ptr<CountingStore> store;
  if (part == "costs") {
    const std::string secret = variable("FUNCOL_JOB_SECRET");
    store = std::make_shared<CountingStore>(ok(connect_tcp_store(
        variable("MASTER_ADDR"), std::stoi(variable("MASTER_PORT")), {.secret = secret})));
  }
  const absl::StatusOr<ProcessGroup> world = init({.store = store});
  if (!world.ok()) return say(world.status().ToString());
  if (part == "routes") return say(routes(*world));
  if (part == "costs") return say(costs(*world, *store));
  if (part == "pause") return say(pause_beyond_limit(*world));
  if (part == "pause-in-shrink") return say(pause_in_shrink(*world));
  if (part == "long-pause") return say(pause_until_lost(*world));
  if (part == "want") {
    return say(connect_in_want(*world, std::stoi(arguments.at(1)), std::stoi(arguments.at(2))));
  }
  if (part == "shrink-in-want") return say(shrink_in_want(*world));
  if (part == "idle") return say(wait_for_late_rank(*world));
  if (part == "beside-cut") return say(wait_beside_cut(*world));
  if (part == "cut-path") return say(cut_one_path(*world, arguments.at(1)));
  if (part == "resume-after-exits") return say(resume_after_exits(*world));
  if (part == "abort-next") return say(abort_next_call(*world));
  if (part == "slow") return say(send_slowly(*world));
  if (part == "leave") return say(leave_with_child(*world));
  if (part == "exit") {
    say(sum_ranks(*world, std::stoul(arguments.at(1))).ToString());
    _exit(0);
  }
  say(suffer(*world, part, std::stoi(arguments.at(1)), std::stoul(arguments.at(2))));
}

}  // namespace
}  // namespace funcol::test

int main(int argc, char** argv) {
  try {
    funcol::test::play({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
