// watch_trial, on ranks that misbehave.
#include "faults/watch.h"

#include <absl/cleanup/cleanup.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>

#include "base/status.h"
#include "faults/rank.h"
#include "funcol/process_group/store.h"
#include "support/catch.h"
#include "support/subprocess.h"

namespace funcol::tools::faults {
namespace {

using Lines = std::vector<std::string>;

// Of two ranks, the second of which does `mischief`.
Observation observe_mischief(absl::FunctionRef<void()> mischief,
                             absl::Duration limit = absl::Minutes(1)) {
  const Trial trial = {.plan = Plan(parse_mesh("dp=2").value())};
  Workspace workspace = Workspace::make().value();
  const absl::Cleanup remove = [&] { workspace.remove(); };
  const auto body = [&](int process, SharedState& shared) {
    if (process == 1) mischief();
    shared.ranks[process].ended = true;
  };
  return watch_trial(trial, workspace, limit, body).value();
}

TEST_CASE("ranks that behave leave nothing to report") {
  const Observation seen = observe_mischief([] {});
  CHECK_FALSE(seen.hung);
  CHECK(seen.crashes.empty());
  CHECK(seen.leftovers.empty());
}

TEST_CASE("a rank that never ends is a hang") {
  const Observation seen = observe_mischief([] { raise(SIGSTOP); }, absl::Milliseconds(200));
  CHECK(seen.hung);
  CHECK_FALSE(seen.ranks[1].ended);
}

TEST_CASE("an end that nobody asked for is a crash") {
  CHECK(observe_mischief([] { raise(SIGKILL); }).crashes ==
        Lines{"rank 1 was killed by signal 9 (Killed)"});
  CHECK(observe_mischief([] { _exit(0); }).crashes == Lines{"rank 1 exited with status 0"});
}

TEST_CASE("files that are left behind are found") {
  const std::string shared = detail::text("/dev/shm/funcol-test-", getpid());
  const absl::Cleanup remove = [&] { unlink(shared.c_str()); };
  const Observation seen = observe_mischief([&] {
    std::ofstream(detail::text(std::getenv("TMPDIR"), "/scratch")) << 'x';
    std::ofstream(shared) << 'x';
  });
  CHECK(seen.leftovers == Lines{"the temporary file scratch", shared});
}

TEST_CASE("a process that is left behind is found, with its listening socket") {
  const Observation seen = observe_mischief([] {
    const auto server = TcpStoreServer::listen({.port = std::stoi(std::getenv("MASTER_PORT"))});
    if (!server.ok() || count_listening_sockets() == 0) _exit(1);
    if (fork() == 0) {
      sleep(60);
      _exit(0);
    }
    _exit(0);
  });
  REQUIRE(seen.leftovers.size() == 2);
  CHECK(seen.leftovers[0] == "a process that a rank started");
  CHECK(seen.leftovers[1].starts_with("a listening socket on port "));
}

TEST_CASE("a trial ends its own processes, and no other child of its caller") {
  test::Subprocess bystander({"sh", "-c", "exec sleep 600"});
  CHECK(observe_mischief([] { raise(SIGSTOP); }, absl::Milliseconds(20)).hung);
  CHECK(observe_mischief([] {}).leftovers.empty());
  bystander.send_signal(SIGUSR2);
  CHECK(bystander.wait().signal == SIGUSR2);
}

TEST_CASE("a fault counts as in a copy only if the library was reading the input") {
  // Off the root, a broadcast reads nothing.
  const int root = GENERATE(0, 1);
  const Input input = {
      .dtype = DType::kInt32, .shape = {1 << 18, 1}, .storage = Storage::kBorrowed};
  const Step step = {.call = Collective::kBroadcast,
                     .root = root,
                     .parts = {{{input}}, {{input}}},
                     .on_world = true};
  const Trial trial = {.plan = Plan::of({parse_mesh("dp=2").value(), {step, step, step}}).value(),
                       .fault = {.kind = FaultKind::kKill, .victim = 1, .moment = Moment::kInCopy},
                       .timeout = absl::Seconds(30)};
  Workspace workspace = Workspace::make().value();
  const absl::Cleanup remove = [&] { workspace.remove(); };
  const Observation seen =
      start_trial(trial, "shm", workspace, absl::Minutes(1)).value().finish().value();
  CHECK(seen.crashes.empty());
  REQUIRE(seen.injection);
  CHECK(seen.injection->moment == (root == 1 ? Moment::kInCopy : Moment::kBetweenCalls));
  REQUIRE(seen.ranks[0].errors.size() == 1);
  CHECK(seen.ranks[0].errors[0].step == 1 - root);
}

TEST_CASE("each message of a send_recv has its own outcome") {
  const Input input = {.dtype = DType::kInt32, .shape = {4}};
  Step step = {.call = Collective::kSendRecv,
               .parts = {{}, {.inputs = {input, input, input}, .peers = {0, 0, 0}}},
               .on_world = true};
  step.buffers = GENERATE(false, true);
  const bool damaged = GENERATE(false, true);
  CAPTURE(step.buffers, damaged);
  // The first message arrives, the second does not fit, and the third fails with the group.
  Step odd = step;
  if (damaged) odd.parts[1].inputs[0].corrupt = 0;
  odd.parts[1].inputs[1].shape = {5};
  const Trial trial = {.plan = Plan::of({parse_mesh("dp=2").value(), {step}}).value(),
                       .fault = {.kind = FaultKind::kMismatch, .victim = 1, .odd_step = odd},
                       .timeout = absl::Seconds(30)};
  Workspace workspace = Workspace::make().value();
  const absl::Cleanup remove = [&] { workspace.remove(); };
  const Observation seen =
      start_trial(trial, "shm", workspace, absl::Minutes(1)).value().finish().value();
  CHECK(seen.ranks[0].errors.size() == 2);
  CHECK(seen.ranks[0].wrong_value.empty() == !damaged);
  if (damaged && !step.buffers) CHECK(test::contains(seen.ranks[0].wrong_value, "result 0"));
}

}  // namespace
}  // namespace funcol::tools::faults
