// One rank for guards_test: `guarded_rank PART [RESOURCE ALLOWANCE]`. It prints "outcome: " and the
// status that its part ended in. It exits with 1 if a value was wrong or something leaked.
#include <absl/time/clock.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>

#include "base/deadline.h"
#include "base/status.h"
#include "census.h"
#include "scarcity.h"
#include "support/array.h"

namespace funcol::test {
namespace {

using enum ReduceOp;

// Too many to pass through a slot in one piece.
constexpr int64_t kElements = 100000;

void say(const std::string& line) { std::cout << line << std::endl; }

sigset_t go_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  return signals;
}

void pause_for_test() {
  say("paused");
  const sigset_t signals = go_signal();
  int signal = 0;
  EXPECT(sigwait(&signals, &signal) == 0);
}

absl::Status reduce_on(const ProcessGroup& group, int64_t elements = kElements) {
  const std::vector<Array> all = patterns(group.size(), {elements});
  FUNCOL_ASSIGN_OR_RETURN(const Tensor x,
                          Tensor::from_values<float>(all[group.rank()].values, {elements}));
  FUNCOL_ASSIGN_OR_RETURN(const Tensor total, all_reduce(x, kSum, group).wait());
  expect_tensor(total, sum(all));
  return absl::OkStatus();
}

absl::Status reduce_once() {
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init());
  return reduce_on(world, 1000);
}

absl::Status reduce_as_threads() {
  return run_ranks_as_threads(3, [](const ProcessGroup& world) { return reduce_on(world, 1000); });
}

// Needs more of the heap than start-up did, and touches none of it unless it succeeds.
absl::Status gather_much() {
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init());
  const Tensor x = ok(owned(pattern({1}, world.rank())).expand({int64_t{64} << 20}));
  return status_of(all_gather_tensor(x, 0, world));
}

absl::Status start_two_worlds() {
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup first, init());
  pause_for_test();
  FUNCOL_RETURN_IF_ERROR(reduce_once());
  return reduce_on(first);
}

absl::Status abort_world() {
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init());
  if (world.rank() == 1) world.abort("first line\nsecond line");
  return barrier(world).wait();
}

// Makes a world, uses each kind of channel in it, and destroys it with a call still queued.
absl::Status use_a_world() {
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init());
  FUNCOL_RETURN_IF_ERROR(reduce_on(world, 5000));
  const Array message = pattern({5000}, 7);
  FUNCOL_ASSIGN_OR_RETURN(const std::optional<ProcessGroup> pair, world.subgroup({1, 0}));
  if (world.rank() == 0) FUNCOL_RETURN_IF_ERROR(send(owned(message), 0, *pair).wait());
  if (world.rank() == 1) expect_tensor(ok(recv({5000}, DType::kFloat32, 1, *pair)), message);
  (void)all_gather_tensor(owned(message), 0, world);
  return absl::OkStatus();
}

absl::Status repeat_worlds() {
  // The C library keeps some stacks and arenas for later threads.
  constexpr int kSpareMappings = 20;
  FUNCOL_RETURN_IF_ERROR(use_a_world());
  const int mappings = Census::take().all_mappings;
  for (int round = 0; round < 100; ++round) FUNCOL_RETURN_IF_ERROR(use_a_world());
  EXPECT(Census::take().all_mappings <= mappings + kSpareMappings);
  return absl::OkStatus();
}

// Only the main thread takes signals.
volatile sig_atomic_t interruptions = 0;

absl::Status run_interrupted() {
  struct sigaction without_restart{};
  without_restart.sa_handler = [](int /*signal*/) { interruptions = interruptions + 1; };
  EXPECT(sigaction(SIGALRM, &without_restart, nullptr) == 0);
  const itimerval fast = {{0, 200}, {0, 200}};
  EXPECT(setitimer(ITIMER_REAL, &fast, nullptr) == 0);
  for (int round = 0; round < 10; ++round) FUNCOL_RETURN_IF_ERROR(use_a_world());

  // An interrupted wait neither ends early nor starts its time again.
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init());
  const ProcessGroup unanswered = *ok(world.subgroup({0, 1, 2}));
  if (world.rank() == 1) {
    const detail::Deadline earliest(absl::Milliseconds(50));
    expect_error(barrier(unanswered, {.timeout = absl::Milliseconds(50)}),
                 absl::StatusCode::kDeadlineExceeded);
    EXPECT(earliest.passed());
  }
  // Otherwise the next call would close a cycle with that one, and might share its error.
  wait_until([&] { return !unanswered.status().ok(); });
  FUNCOL_RETURN_IF_ERROR(reduce_on(world));
  const itimerval off{};
  EXPECT(setitimer(ITIMER_REAL, &off, nullptr) == 0 && interruptions > 0);
  return absl::OkStatus();
}

// Rank 1 throws, and stays alive, so that only its destructors can tell rank 0.
absl::Status unwind(bool with_call_queued) {
  try {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init());
    FUNCOL_RETURN_IF_ERROR(reduce_on(world));
    if (world.rank() == 0) return reduce_on(world);
    Future<Tensor> unmatched;
    if (with_call_queued) unmatched = recv({4}, DType::kFloat32, 0, world);
    absl::SleepFor(absl::Milliseconds(100));
    throw std::domain_error("the user's own");
  } catch (const std::domain_error& error) {
    say(detail::text("caught ", error.what()));
  }
  pause_for_test();
  return absl::OkStatus();
}

// Rank 0 gives up on a call and destroys its world while rank 1 could still read its input.
absl::Status leave_first() {
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init());
  if (world.rank() == 0) {
    return send(owned(pattern({kElements}, 0)), 1, world, {.timeout = absl::Milliseconds(10)})
        .wait();
  }
  pause_for_test();
  return absl::OkStatus();
}

absl::Status fork_children() {
  // Static, so that a child's exit() destroys them.
  static std::optional<ProcessGroup> world;
  static Future<Tensor> pending;
  FUNCOL_ASSIGN_OR_RETURN(world, init());
  const std::vector<Array> all = patterns(world->size(), {kElements});
  for (int round = 0; round < 10; ++round) {
    pending = all_reduce(owned(all[world->rank()]), kSum, *world);
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      expect_error(all_reduce(owned(pattern({4}, 0)), kSum, *world),
                   absl::StatusCode::kFailedPrecondition, {"fork"});
      // With its parent's variables, it would take its parent's place in the next world.
      if (round == 0 && world->rank() == 1) {
        expect_error(init(), absl::StatusCode::kFailedPrecondition, {"rank 1 is taken"});
      }
      std::exit(0);
    }
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    expect_tensor(ok(pending), sum(all));
    FUNCOL_RETURN_IF_ERROR(reduce_on(*world, 1000));
  }
  FUNCOL_RETURN_IF_ERROR(reduce_once());
  pending = {};
  world.reset();
  return absl::OkStatus();
}

void play(const std::vector<std::string>& arguments) {
  const std::map<std::string, absl::Status (*)()> parts = {
      {"reduce", reduce_once},
      {"threads", reduce_as_threads},
      {"gather-much", gather_much},
      {"two-worlds", start_two_worlds},
      {"abort", abort_world},
      {"repeat", repeat_worlds},
      {"interrupted", run_interrupted},
      {"unwind", [] { return unwind(false); }},
      {"unwind-with-call", [] { return unwind(true); }},
      {"leave-first", leave_first},
      {"fork", fork_children}};
  const sigset_t go = go_signal();
  pthread_sigmask(SIG_BLOCK, &go, nullptr);
  const Census before = Census::take();
  say("starting");
  std::optional<Scarcity> scarcity;
  if (arguments.size() > 1) scarcity.emplace(arguments[1], std::stoll(arguments.at(2)));
  const absl::Status outcome = parts.at(arguments.at(0))();
  scarcity.reset();
  say(detail::text("outcome: ", outcome));
  expect_nothing_leaked(before);
}

}  // namespace
}  // namespace funcol::test

int main(int argc, char** argv) {
  try {
    funcol::test::play({argv + 1, argv + argc});
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
  }
  return 0;
}
