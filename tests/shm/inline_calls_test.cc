// A call takes the short way or the queue, and nothing that a user sees may depend on which.
#include <atomic>
#include <fstream>
#include <iterator>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "pretended_cores.h"
#include "runtime/group_handle.h"
#include "support/catch.h"
#include "support/every_collective.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

using enum ReduceOp;

// A traced thread's calls all take the queue.
class QueueOnly {
 public:
  explicit QueueOnly(bool wanted) {
    if (wanted) scope_.emplace();
  }

 private:
  std::optional<TraceScope> scope_;
};

TEST_CASE("Ranks that take the short way meet ranks that take the queue") {
  const int queued_rank = GENERATE(0, 2);
  on_pretended_cores(Cores::kOneEach, 3, [=](const ProcessGroup& world) {
    const QueueOnly queue(world.rank() == queued_rank);
    for (const int64_t count : {1, 200, 5000, 70000}) {
      const std::vector<Array> all = patterns(3, divisible_shape(count, 3));
      check_every_collective({world, all, owned(all[world.rank()])});
    }
  });
}

TEST_CASE("Ranks that disagree are told how, whichever way and method each took") {
  const int queued_rank = GENERATE(-1, 0, 1);
  const int64_t length = GENERATE(5, 1000, 300000);
  on_pretended_cores(Cores::kOneEach, 2, [=](const ProcessGroup& world) {
    const QueueOnly queue(world.rank() == queued_rank);
    const Tensor x = borrowed(pattern({world.rank() == 0 ? 4 : length}, 0));
    const SourceLocation here = SourceLocation::current();
    expect_error(
        all_reduce(x, kSum, world, {}, here), kDisagreed,
        {"float32[4], sum", "float32[" + std::to_string(length) + "], sum", file_and_line(here)});
    expect_error(broadcast(x, 0, world), kDisagreed);
  });
}

TEST_CASE("A small call returns while a peer is away, keeps its input, and finishes unwaited") {
  std::atomic<bool> called = false;
  std::atomic<bool> finished = false;
  on_pretended_cores(Cores::kOneEach, 2, [&](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {8});
    if (world.rank() == 1) wait_until([&] { return called.load(); });
    const Future<Tensor> total = all_reduce(owned(all[world.rank()]), kSum, world);
    // It would take the input's memory, if that had been freed.
    const Tensor other = owned(pattern({8}, 9));
    if (world.rank() == 0) {
      EXPECT(!total.ready() && shape_of(total.shape().value_or(Dims{})) == Shape{8});
      const Future<void> noted = total.then([&](const Tensor&) { finished = true; });
      called = true;
      wait_until([&] { return finished.load(); });
    }
    expect_tensor(ok(total), sum(all));
  });
}

TEST_CASE("A small call keeps its own timeout") {
  std::atomic<bool> timed_out = false;
  on_pretended_cores(Cores::kOneEach, 2, [&](const ProcessGroup& world) {
    if (world.rank() == 1) return wait_until([&] { return timed_out.load(); });
    const absl::Status status = status_of(
        all_reduce(owned(pattern({8}, 0)), kSum, world, {.timeout = absl::Milliseconds(20)}));
    timed_out = true;
    expect_error(status, absl::StatusCode::kDeadlineExceeded, {"rank 1"});
  });
}

TEST_CASE("Threads that share a rank make small calls on their own groups at once") {
  on_pretended_cores(Cores::kOneEach, 2, [](const ProcessGroup& world) {
    // Sequentially consistent.
    std::atomic<int> wrong = 0;
    const auto sum_on = [&](const ProcessGroup& group, int base) {
      for (int value = base; value < base + 500; ++value) {
        const absl::StatusOr<Tensor> total =
            all_reduce(tensor_of<int>({value}), kSum, group).wait();
        if (!total.ok() || values_of<int>(*total) != std::vector{2 * value}) ++wrong;
      }
    };
    std::thread second(sum_on, *ok(world.subgroup({1, 0})), 1000);
    sum_on(world, 0);
    second.join();
    EXPECT(wrong == 0);
  });
}

TEST_CASE("A call that finished at once is in the flight record") {
  const TemporaryDirectory folder;
  on_ranks(1, [&](const ProcessGroup& world) {
    const Future<Tensor> result = all_gather_tensor(owned(pattern({3, 2}, 0)), 1, world);
    EXPECT(result.ready());
    std::ifstream file(ok(write_flight_record(world, folder.path())));
    const std::string record(std::istreambuf_iterator<char>(file), {});
    for (const char* part : {"all_gather_tensor", "float32[3, 2]", "inline_calls_test.cc",
                             R"("number":1,)", R"("bytes":24,)", R"("outcome":"OK")"}) {
      expect(contains(record, part), part + (" in " + record));
    }
  });
}

TEST_CASE("A longer call that finished before it returned is recorded with its duration") {
  on_ranks(1, [&](const ProcessGroup& world) {
    const Future<Tensor> result = all_reduce(owned(pattern({256, 256}, 0)), ReduceOp::kSum, world);
    const detail::CallRecord record = detail::communicator_of(world).engine().calls().back();
    EXPECT(record.finished_ns > record.progress.called_ns);
  });
}

}  // namespace
}  // namespace funcol::test
