// The simulator's communicators: their life, their threads and their failures.
#include "world.h"

namespace funcol::test {
namespace {

using Ints = std::vector<int32_t>;

template <class Body>
std::future<ncclResult_t> start_blocked(const Body& body) {
  std::future<ncclResult_t> call = std::async(std::launch::async, body);
  CHECK(call.wait_for(std::chrono::milliseconds(60)) == std::future_status::timeout);
  return call;
}

// Starts rank 0's first all-reduce, and returns once the call is inside NCCL.
std::future<ncclResult_t> start_first_use(const World& world) {
  auto call = start_blocked([&] { return world.ranks[0].all_reduce(); });
  REQUIRE(eventually([] { return Rig::simulator().counters(0).nccl_groups > 0; }));
  return call;
}

// Aborts the communicator in a group that ends once `call`, which is blocked on it, has failed.
void abort_under(std::future<ncclResult_t>& call, ncclComm_t comm) {
  must(nccl().ncclGroupStart());
  must(nccl().ncclCommAbort(comm));
  CHECK(call.get() != ncclSuccess);
  must(nccl().ncclGroupEnd());
}

TEST_CASE_METHOD(World, "a first use blocks until the peers call, or an abort in a group") {
  auto call = start_first_use(*this);
  SECTION("the peer calls") {
    must(ranks[1].all_reduce());
    CHECK(call.get() == ncclSuccess);
  }
  SECTION("an abort") { abort_under(call, std::exchange(ranks[0].comm, nullptr)); }
  expect_no_violation();
}

TEST_CASE_METHOD(Rig, "an init blocks until an abort in a group") {
  ncclUniqueId id;
  must(nccl().ncclGetUniqueId(&id));
  ncclComm_t comm = nullptr;
  auto init = start_blocked([&] {
    use_device(0);
    return nccl().ncclCommInitRankConfig(&comm, 2, id, 0, nullptr);
  });
  REQUIRE(eventually([] { return simulator().counters(0).live_communicators == 1; }));
  abort_under(init, comm);
  expect_no_violation();
}

TEST_CASE_METHOD(World, "hosts that block on each other are a deadlock") {
  auto first = start_blocked([&] { return ranks[0].send(1); });
  auto second = start_blocked([&] { return ranks[1].send(0); });
  expect_violation(9, "the host of device 0 in ncclSend -> the host of device 1 in ncclSend");
  abort_under(first, std::exchange(ranks[0].comm, nullptr));
  abort_under(second, std::exchange(ranks[1].comm, nullptr));
}

TEST_CASE_METHOD(World, "both ends must connect the same directions at once") {
  auto both = start_blocked([&] {
    must(nccl().ncclGroupStart());
    must(ranks[0].send(1));
    must(ranks[0].recv(1));
    return nccl().ncclGroupEnd();
  });
  REQUIRE(eventually([] { return simulator().counters(0).nccl_groups > 0; }));
  must(ranks[1].recv(0));
  expect_violation(10, "both directions");
  abort_under(both, std::exchange(ranks[0].comm, nullptr));
}

TEST_CASE_METHOD(World, "a failed split crashes with no color, and otherwise leaves a child") {
  const int color = GENERATE(NCCL_SPLIT_NOCOLOR, 0);
  ncclComm_t parent = std::exchange(ranks[0].comm, nullptr);
  ncclComm_t& child = children.emplace_back();
  auto split = start_blocked([&] { return nccl().ncclCommSplit(parent, color, 0, &child, {}); });
  REQUIRE(eventually([] { return simulator().counters(0).splits > 0; }));
  abort_under(split, parent);
  if (color == NCCL_SPLIT_NOCOLOR) expect_violation(14, "no color");
  CHECK((child == nullptr) == (color == NCCL_SPLIT_NOCOLOR));
}

TEST_CASE_METHOD(World, "threads take turns") {
  duplicate();
  const int64_t groups = simulator().counters(0).nccl_groups;
  auto call = start_blocked([&] { return ranks[0].all_reduce(); });
  REQUIRE(eventually([&] { return simulator().counters(0).nccl_groups > groups; }));
  ncclResult_t state = ncclInProgress;
  must(nccl().ncclCommGetAsyncError(ranks[0].comm, &state));
  expect_no_violation();
  nccl().ncclCommAbort(ranks[0].comm);
  expect_violation(12, "another thread");
  ranks[0].all_reduce(1, children[0]);
  expect_violation(12, "another launch on device 0");
  must(ranks[1].all_reduce());
  CHECK(call.get() == ncclSuccess);
}

TEST_CASE("a split orders by key, and leaves out ranks with no color") {
  World world(3);
  world.children.resize(3);
  Ints gathered;
  world.on_each([&](const Rank& self) {
    ncclComm_t& child = world.children[self.rank];
    const int color = self.rank == 1 ? NCCL_SPLIT_NOCOLOR : 5;
    must(nccl().ncclCommSplit(self.comm, color, -self.rank, &child, nullptr));
    if (child == nullptr) return;
    must(nccl().ncclAllGather(self.at(0), self.at(128), 1, ncclInt32, child, self.stream));
    if (self.rank == 0) gathered = self.output(2);
  });
  CHECK(gathered == Ints{21, 1});
  CHECK(Rig::simulator().counters(1).splits == 1);
  CHECK(Rig::simulator().counters(1).live_communicators == 1);
}

TEST_CASE_METHOD(Pair, "the life cycle is enforced") {
  ncclComm_t other = nullptr;
  SECTION("an id is used once") {
    nccl().ncclCommInitRankConfig(&other, 2, id, 0, nullptr);
    expect_violation(14, "unique id");
  }
  SECTION("a config has its magic") {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.magic = 0;
    CHECK(nccl().ncclCommSplit(zero.comm, 0, 0, &other, &config) == ncclInvalidArgument);
    expect_violation(18, "magic");
  }
  SECTION("a parent is idle") {
    must(zero.all_reduce());
    nccl().ncclCommSplit(zero.comm, 0, 0, &other, nullptr);
    expect_violation(14, "parent's work");
  }
  SECTION("every rank splits") {
    auto split = start_blocked([&] { return nccl().ncclCommSplit(zero.comm, 0, 0, &other, {}); });
    must(one.all_reduce());
    expect_violation(6, "ncclCommSplit");
    abort_under(split, std::exchange(zero.comm, nullptr));
    must(nccl().ncclCommAbort(other));
  }
  SECTION("one finalize") {
    must(nccl().ncclCommFinalize(zero.comm));
    nccl().ncclCommFinalize(zero.comm);
    expect_violation(14, "already finalized");
  }
  SECTION("no use after an abort") {
    must(nccl().ncclCommAbort(zero.comm));
    ncclResult_t state = ncclSuccess;
    nccl().ncclCommGetAsyncError(std::exchange(zero.comm, nullptr), &state);
    expect_violation(12, "destroyed");
  }
  SECTION("no leak") {
    ranks.clear();
    simulator().reset();
    expect_violation(14, "leaked");
  }
}

TEST_CASE("non-blocking calls launch late, and keep their errors") {
  Pair pair({.non_blocking = true});
  const Rank& zero = pair.zero;
  REQUIRE(zero.all_reduce() == ncclInProgress);
  must(cuda().cuStreamSynchronize(zero.stream));
  SECTION("polled") {
    must(settled(zero.comm, ncclInProgress));
    CHECK(zero.is_stuck());
  }
  SECTION("not polled") {
    CHECK(zero.all_reduce() == ncclInvalidArgument);
    Rig::expect_violation(11, "in progress");
    CHECK(settled(zero.comm, ncclInProgress) == ncclInvalidArgument);
  }
}

TEST_CASE("a non-blocking split reports success at once, and writes its result late") {
  World world(1, {.non_blocking = true});
  ncclComm_t& child = world.children.emplace_back();
  REQUIRE(nccl().ncclCommSplit(world.ranks[0].comm, 0, 0, &child, nullptr) == ncclSuccess);
  CHECK(child == nullptr);
  must(settled(world.ranks[0].comm, ncclInProgress));
  CHECK(child != nullptr);
}

TEST_CASE_METHOD(Pair, "failures leave work stuck until an abort") {
  SECTION("a silent peer") {
    simulator().silence(1);
    for (const Rank& self : ranks) REQUIRE_SUCCESS(self.all_reduce());
  }
  SECTION("a peer that has aborted") {
    must(one.all_reduce());
    CHECK(one.is_stuck());
    must(nccl().ncclCommAbort(std::exchange(one.comm, nullptr)));
    must(zero.all_reduce());
  }
  SECTION("a peer's fault") {
    simulator().fault(1);
    CHECK(one.all_reduce() == ncclUnhandledCudaError);
    must(zero.all_reduce());
  }
  SECTION("an asynchronous error") {
    must(zero.all_reduce());
    simulator().raise_async_error(0, ncclRemoteError);
    must(one.all_reduce());
    CHECK(settled(zero.comm, ncclInProgress) == ncclRemoteError);
    nccl().ncclCommDestroy(zero.comm);
    expect_violation(14, "must be aborted");
  }
  CHECK(zero.is_stuck());
  must(nccl().ncclCommAbort(std::exchange(zero.comm, nullptr)));
  CHECK(zero.output() == Ints{static_cast<int32_t>(0xfdfdfdfd)});
  expect_no_violation();
}

TEST_CASE("with one kernel at a time, freeing and aborting wait for the device") {
  Pair pair({.one_kernel_per_device = true});
  pair.duplicate();
  const CUdeviceptr unused = new_memory();
  must(pair.zero.all_reduce());
  SECTION("freeing") {
    auto freeing = start_blocked([&] {
      use_device(0);
      must(cuda().cuMemFree(unused));
      return ncclSuccess;
    });
    must(pair.one.all_reduce());
    CHECK(freeing.get() == ncclSuccess);
  }
  SECTION("aborting one by one") {
    ncclComm_t idle = std::exchange(pair.children[0], nullptr);
    auto abort = start_blocked([&] { return nccl().ncclCommAbort(idle); });
    Rig::expect_violation(9, "ncclCommAbort");
    must(nccl().ncclCommAbort(std::exchange(pair.zero.comm, nullptr)));
    CHECK(abort.get() == ncclSuccess);
  }
  SECTION("aborting in a group") {
    must(nccl().ncclGroupStart());
    must(nccl().ncclCommAbort(std::exchange(pair.children[0], nullptr)));
    must(nccl().ncclCommAbort(std::exchange(pair.zero.comm, nullptr)));
    must(nccl().ncclGroupEnd());
    CHECK(Rig::simulator().counters(0).aborts == 2);
    CHECK(Rig::simulator().counters(0).live_communicators == 0);
  }
}

}  // namespace
}  // namespace funcol::test
