// The simulator's collectives, messages and groups.
#include <cmath>
#include <set>

#include "world.h"

namespace funcol::test {
namespace {

using Ints = std::vector<int32_t>;
using Finish = SimulatorModes::Finish;

template <class T>
T reduce(const std::vector<T>& terms, ncclDataType_t dtype, ncclRedOp_t op) {
  World world(static_cast<int>(terms.size()));
  T result{};
  world.on_each([&](const Rank& self) {
    const CUdeviceptr value = upload<T>({terms[self.rank]}, self.stream);
    must(
        nccl().ncclReduce(pointer(value), pointer(value), 1, dtype, op, 0, self.comm, self.stream));
    const T found = download<T>(value, 1, self.stream).front();
    if (self.rank == 0) result = found;
  });
  return result;
}

TEST_CASE("a correct program passes in every mode") {
  const SimulatorModes modes =
      GENERATE(SimulatorModes{.finish = Finish::kLate}, SimulatorModes{.finish = Finish::kEarly},
               SimulatorModes{.one_kernel_per_device = true}, SimulatorModes{.non_blocking = true});
  World world(3, modes);
  std::vector<Ints> seen;
  world.on_each([&](Rank& self) {
    const auto keep = [&](ncclResult_t state, size_t count) {
      must(settled(self.comm, state));
      const Ints output = self.output(count);
      if (self.rank == 1) seen.push_back(output);
    };
    void* in = self.at(0);
    void* out = self.at(128);
    ncclComm_t comm = self.comm;
    keep(self.all_reduce(2), 2);
    keep(nccl().ncclReduce(in, out, 1, ncclInt32, ncclMax, 1, comm, self.stream), 1);
    keep(nccl().ncclReduceScatter(in, out, 1, ncclInt32, ncclProd, comm, self.stream), 1);
    keep(nccl().ncclAllGather(in, out, 1, ncclInt32, comm, self.stream), 3);
    keep(nccl().ncclBroadcast(in, out, 2, ncclInt32, 2, comm, self.stream), 2);
    keep(nccl().all_to_all(in, out, 1, ncclInt32, comm, self.stream), 3);
    keep(nccl().gather(in, out, 1, ncclInt32, 1, comm, self.stream), 3);
    keep(nccl().scatter(in, out, 1, ncclInt32, 2, comm, self.stream), 1);
    must(nccl().ncclGroupStart());
    must(self.send((self.rank + 1) % 3, 2));
    must(self.recv((self.rank + 2) % 3, 2));
    keep(nccl().ncclGroupEnd(), 2);
    must(settled(comm, nccl().ncclCommFinalize(comm)));
    must(nccl().ncclCommDestroy(std::exchange(self.comm, nullptr)));
  });
  CHECK(seen ==
        std::vector<Ints>{
            {33, 36}, {21}, {528}, {1, 11, 21}, {21, 22}, {2, 12, 22}, {1, 11, 21}, {22}, {1, 2}});
  const SimulatorCounters counters = Rig::simulator().counters(1);
  CHECK(counters.nccl_calls == 10);
  CHECK(counters.nccl_groups == 9);
  CHECK(counters.live_communicators == 0);
  Rig::expect_no_violation();
}

TEST_CASE("reductions use NCCL's arithmetic") {
  CHECK(reduce<int8_t>({100, 101}, ncclInt8, ncclAvg) == -27);
  CHECK(reduce<float>({NAN, 2}, ncclFloat32, ncclMax) == 2);
  constexpr uint16_t kLargestHalf = 0x7bff;
  CHECK(reduce<uint16_t>({kLargestHalf, kLargestHalf}, ncclFloat16, ncclSum) == 0x7c00);
  CHECK(reduce<uint16_t>({kLargestHalf, kLargestHalf}, ncclFloat16, ncclAvg) == kLargestHalf);
  CHECK(reduce<uint16_t>({1, 1}, ncclFloat16, ncclAvg) == 0);
  // 256 + 1 + 1 in bfloat16 is 256 or 258, depending on the order.
  std::set<uint16_t> sums;
  for (int round = 0; round < 200 && sums.size() < 2; ++round) {
    sums.insert(reduce<uint16_t>({0x4380, 0x3f80, 0x3f80}, ncclBfloat16, ncclSum));
  }
  CHECK(sums == std::set<uint16_t>{0x4380, 0x4381});
}

TEST_CASE("a broadcast's root finishes early or late, and a send always late") {
  const Finish finish = GENERATE(Finish::kEarly, Finish::kLate);
  Pair pair({.finish = finish});
  const auto broadcast = [](const Rank& self) {
    must(nccl().ncclBroadcast(self.at(0), self.at(0), 1, ncclInt32, 0, self.comm, self.stream));
  };
  pair.on_each(broadcast);
  broadcast(pair.zero);
  if (finish == Finish::kEarly) must(cuda().cuStreamSynchronize(pair.zero.stream));
  CHECK(pair.zero.is_stuck() == (finish == Finish::kLate));
  broadcast(pair.one);
  must(pair.zero.send(1, 0));
  CHECK(pair.zero.is_stuck());
}

TEST_CASE_METHOD(Pair, "calls that differ are caught") {
  SECTION("collectives") {
    must(zero.all_reduce(1));
    must(one.all_reduce(2));
    expect_violation(6, "count 2");
  }
  SECTION("an empty message that one end skips") {
    must(zero.send(1, 0));
    must(one.recv(0, 1));
    expect_violation(7, "ncclSend(count 0");
  }
  SECTION("a call that a rank never makes") {
    must(zero.all_reduce());
    must(nccl().ncclCommFinalize(one.comm));
    expect_violation(6, "never matched");
  }
  SECTION("a call after a rank has left") {
    must(nccl().ncclCommFinalize(one.comm));
    must(zero.send(1));
    expect_violation(7, "has finalized");
  }
}

TEST_CASE("mismatches and deadlocks can hang until an abort instead") {
  Pair pair({.hang_like_hardware = true});
  SECTION("a mismatch") {
    for (const Rank& self : pair.ranks) REQUIRE_SUCCESS(self.all_reduce(self.rank + 1));
  }
  SECTION("a deadlock") {
    for (const Rank& self : pair.ranks) REQUIRE_SUCCESS(self.send(1 - self.rank));
    for (const Rank& self : pair.ranks) must(self.recv(1 - self.rank));
  }
  CHECK(pair.zero.is_stuck());
  must(nccl().ncclCommAbort(std::exchange(pair.zero.comm, nullptr)));
  CHECK(pair.zero.output() == Ints{static_cast<int32_t>(0xfdfdfdfd)});
  Rig::expect_no_violation();
}

TEST_CASE_METHOD(Pair, "buffers are checked") {
  SECTION("a total count") {
    nccl().ncclAllGather(zero.at(0), zero.at(128), 32, ncclInt32, zero.comm, zero.stream);
    expect_violation(3, "overrun");
  }
  SECTION("another device's") {
    nccl().ncclSend(one.at(0), 1, ncclInt32, 1, zero.comm, zero.stream);
    expect_violation(3, "memory of device 1");
  }
  SECTION("another device's stream") {
    nccl().ncclSend(zero.at(0), 1, ncclInt32, 1, zero.comm, one.stream);
    expect_violation(4, "different devices");
  }
  SECTION("an all-to-all in place") {
    nccl().all_to_all(zero.at(0), zero.at(0), 1, ncclInt32, zero.comm, zero.stream);
    expect_violation(6, "overlap");
  }
  SECTION("an all-gather in another rank's place") {
    nccl().ncclAllGather(one.at(0), one.at(0), 1, ncclInt32, one.comm, one.stream);
    expect_violation(6, "overlap");
  }
  SECTION("a producer that is not waited for") {
    must(cuda().cuMemsetD8Async(zero.memory, 0, 4, new_stream()));
    must(zero.all_reduce());
    expect_violation(2, "ncclAllReduce");
  }
}

TEST_CASE_METHOD(Pair, "a group launches at its outermost end") {
  must(nccl().ncclGroupStart());
  must(nccl().ncclGroupStart());
  must(zero.all_reduce());
  must(nccl().ncclGroupEnd());
  CHECK(simulator().group_depth() == 1);
  CHECK(std::async(std::launch::async, [] { return simulator().group_depth(); }).get() == 0);
  must(cuda().cuStreamSynchronize(zero.stream));
  must(nccl().ncclGroupEnd());
  CHECK(zero.is_stuck());
  must(one.all_reduce());
  CHECK(zero.output() == Ints{12});
}

TEST_CASE_METHOD(Pair, "a bad group launches nothing") {
  must(nccl().ncclGroupStart());
  must(zero.all_reduce());
  SECTION("a peer out of range") { CHECK(zero.send(2) == ncclInvalidArgument); }
  SECTION("half a message to self") { REQUIRE_SUCCESS(zero.send(0)); }
  SECTION("an injected failure") {
    simulator().fail_call(0, "ncclSend", 1, ncclSystemError);
    CHECK(zero.send(1) == ncclSystemError);
  }
  SECTION("a member that reads another's output") {
    must(nccl().ncclSend(zero.at(128), 1, ncclInt32, 1, zero.comm, zero.stream));
    CHECK(nccl().ncclGroupEnd() == ncclInvalidUsage);
    return expect_violation(8, "share memory");
  }
  CHECK(nccl().ncclGroupEnd() != ncclSuccess);
  CHECK(simulator().group_depth() == 0);
  must(cuda().cuStreamSynchronize(zero.stream));
  expect_no_violation();
}

TEST_CASE_METHOD(Rig, "a group left open is caught") {
  std::thread([] { nccl().ncclGroupStart(); }).join();
  simulator().reset();
  expect_violation(8, "never ended");
}

TEST_CASE_METHOD(Pair, "an exchange outside a group is a deadlock") {
  for (const Rank& self : ranks) must(self.send(1 - self.rank));
  for (const Rank& self : ranks) must(self.recv(1 - self.rank));
  expect_violation(9, "ncclSend on device 0 -> ncclSend on device 1");
}

TEST_CASE("two communicators need a common order when kernels run one at a time") {
  const bool one_kernel = GENERATE(false, true);
  Pair pair({.one_kernel_per_device = one_kernel});
  pair.duplicate();
  std::vector<Rank> others;
  for (const Rank& self : pair.ranks) {
    use_device(self.rank);
    others.push_back({self.rank, pair.children[self.rank], new_stream(), new_memory()});
  }
  must(pair.zero.all_reduce());
  must(others[1].all_reduce());
  let_work_run();
  must(others[0].all_reduce());
  must(pair.one.all_reduce());
  if (one_kernel) return Rig::expect_violation(9, "ncclAllReduce on device 1");
  CHECK(pair.zero.output() == Ints{12});
}

TEST_CASE_METHOD(Pair, "one group gives its communicators a common order") {
  duplicate();
  for (const Rank& self : ranks) {
    must(nccl().ncclGroupStart());
    for (const int turn : {self.rank, 1 - self.rank}) {
      must(nccl().ncclAllReduce(self.at(0), self.at(128 + 4 * turn), 1, ncclInt32, ncclSum,
                                turn == 0 ? self.comm : children[self.rank], self.stream));
    }
    must(nccl().ncclGroupEnd());
  }
  CHECK(one.output(2) == Ints{12, 12});
}

TEST_CASE_METHOD(Pair, "captured calls replay, and hold up teardown") {
  CUgraph graphs[2] = {};
  CUgraphExec executables[2] = {};
  for (const Rank& self : ranks) {
    must(cuda().cuStreamBeginCapture(self.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    must(self.all_reduce(2));
    must(cuda().cuStreamEndCapture(self.stream, &graphs[self.rank]));
    must(cuda().cuGraphInstantiateWithFlags(&executables[self.rank], graphs[self.rank], 0));
    must(cuda().cuGraphDestroy(graphs[self.rank]));
  }
  for (const Rank& self : ranks) must(cuda().cuGraphLaunch(executables[self.rank], self.stream));
  CHECK(one.output(2) == Ints{12, 14});
  must(cuda().cuGraphLaunch(executables[0], zero.stream));
  must(one.all_reduce(2));
  expect_violation(6, "captured");
  auto abort = std::async(std::launch::async, nccl().ncclCommAbort, std::exchange(zero.comm, {}));
  expect_violation(9, "device 0 in ncclCommAbort");
  for (CUgraphExec executable : executables) must(cuda().cuGraphExecDestroy(executable));
  CHECK(abort.get() == ncclSuccess);
}

TEST_CASE_METHOD(Pair, "a capture needs a warm-up, and a group of its own") {
  CUstream plain = new_stream();
  must(cuda().cuStreamBeginCapture(zero.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  nccl().ncclAllGather(zero.at(0), zero.at(128), 1, ncclInt32, zero.comm, zero.stream);
  expect_violation(16, "no warm-up");
  must(nccl().ncclGroupStart());
  must(zero.all_reduce());
  nccl().ncclSend(zero.at(0), 1, ncclInt32, 1, zero.comm, plain);
  nccl().ncclGroupEnd();
  expect_violation(16, "mixes");
  CUgraph graph = nullptr;
  must(cuda().cuStreamEndCapture(zero.stream, &graph));
  must(cuda().cuGraphDestroy(graph));
}

}  // namespace
}  // namespace funcol::test
