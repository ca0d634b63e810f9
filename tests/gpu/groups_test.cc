// Communicators: how groups get them, share a device, and fail.
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "calls.h"
#include "gpu_ranks.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

using absl::StatusCode;

// The world's ranks from the last down to `lowest`.
std::optional<ProcessGroup> reversed(const GpuRank& me, int lowest = 0) {
  std::vector<int> ranks(me.size - lowest);
  std::iota(ranks.rbegin(), ranks.rend(), lowest);
  return ok(me.world.subgroup(ranks));
}

// The failure has freed the streams that waited for `future`, and later calls get its cause.
void expect_failed(const GpuRank& me, const Future<Tensor>& future, StatusCode code,
                   const std::vector<std::string>& parts,
                   SourceLocation where = SourceLocation::current()) {
  future.wait_on(me.gpu.consumer).IgnoreError();
  expect_error(future, code, parts, where);
  me.gpu.synchronize(me.gpu.consumer);
  expect_error(future, code, parts, where);
  const Tensor x = me.gpu.zeros({4}, me.gpu.producer);
  expect_error(sum_of(x, me.world, me.gpu.producer), code, parts, where);
}

}  // namespace

TEST_CASE("subgroups leave ranks out and count roots in their own order", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    EXPECT(me.world.device() == me.gpu.device);
    for (const int lowest : {0, 1}) {
      const std::optional<ProcessGroup> group = reversed(me, lowest);
      EXPECT(group.has_value() == (me.rank >= lowest));
      if (!group) continue;
      EXPECT(group->rank() == me.size - 1 - me.rank);
      for (const Call& call : every_call()) expect_right(call, *group, me.gpu);
    }
    warm_up(me.world, me.gpu);
  });
}

TEST_CASE("mesh dims and their views run calls", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    const int rows = me.size % 2 == 0 ? 2 : 1;
    const DeviceMesh mesh = ok(DeviceMesh::create(me.world, {{"dp", rows}, {"tp", kInferSize}}));
    for (const ProcessGroup& group :
         {ok(mesh.group("dp")), ok(mesh.group("tp")), ok(mesh.group({"tp", "dp"}))}) {
      warm_up(group, me.gpu);
      expect_right(every_call().back(), group, me.gpu);
    }
  });
}

TEST_CASE("a split waits for the parent's work in flight", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Tensor x = warm_input(me);
    Gate gate(me.gpu, me.gpu.producer);
    const Future<Tensor> total = sum_of(x, me.world, me.gpu.producer);
    open_gate_during(gate, [&] { warm_up(*reversed(me), me.gpu); });
    me.gpu.expect_values(ok(total), sum(inputs_for(me.world, 1)), me.gpu.consumer);
  });
}

TEST_CASE("two groups on two streams keep one order on the device", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const ProcessGroup other = *reversed(me);
    warm_up(other, gpu);
    const Tensor x = warm_input(me);
    // Left to their streams, the two groups' calls would start in opposite orders on two ranks.
    Gate gate(gpu, me.rank == 0 ? gpu.producer : gpu.bystander);
    std::vector<Future<Tensor>> totals;
    for (int round = 0; round < 4; ++round) {
      totals.push_back(sum_of(x, me.world, gpu.producer));
      totals.push_back(sum_of(x, other, gpu.bystander));
    }
    give_background_threads_time();
    gate.open();
    for (const Tensor& total : ok(when_all(totals))) {
      gpu.expect_values(total, sum(inputs_for(me.world, 1)), gpu.consumer);
    }
  });
}

TEST_CASE("an exchange matches in order when some messages are empty", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const auto message = [&](int from, int to, int index) {
      return pattern({(from + index) % 3 * 50}, (from * me.size + to) * 3 + index);
    };
    for (int use = 0; use < 2; ++use) {
      std::vector<Send> sends;
      std::vector<Recv> recvs;
      std::vector<Array> expected;
      for (int peer = 0; peer < me.size; ++peer) {
        for (int index = 0; index < 3; ++index) {
          sends.push_back({gpu.upload(message(me.rank, peer, index), gpu.producer), peer});
          expected.push_back(message(peer, me.rank, index));
          recvs.push_back({expected.back().shape, DType::kFloat32, peer, gpu.device});
        }
      }
      const Future<std::vector<Tensor>> future =
          exchange(std::move(sends), recvs, me.world, {.stream = gpu.producer});
      const std::vector<Tensor> received = ok(future.wait_on(gpu.consumer));
      for (size_t index = 0; index < expected.size(); ++index) {
        gpu.expect_values(received.at(index), expected[index], gpu.consumer);
      }
      ok(future);
    }
  });
}

TEST_CASE("an uneven all-to-all finds its sizes when some are zero", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    const auto part = [&](int from, int to) {
      return pattern({(2 * from + to) % 3, 5}, from * me.size + to);
    };
    std::vector<Array> sent;
    std::vector<Array> expected;
    AllToAllSingleOptions options{.stream = me.gpu.producer};
    for (int peer = 0; peer < me.size; ++peer) {
      sent.push_back(part(me.rank, peer));
      expected.push_back(part(peer, me.rank));
      options.input_splits.push_back(sent.back().shape[0]);
    }
    const Future<Tensor> future =
        all_to_all_single(me.gpu.upload(join(sent, 0), me.gpu.producer), me.world, options);
    me.gpu.expect_values(ok(future.wait_on(me.gpu.consumer)), join(expected, 0), me.gpu.consumer);
    ok(future);
  });
}

TEST_CASE("a world made without a device serves CUDA and host tensors", "[groups]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Gpu& gpu = me.gpu;
        // The other ranks take no part, though the world has no communicator yet.
        const Array note = pattern({9}, 1);
        if (me.rank == 0) {
          ok(send(gpu.upload(note, gpu.producer), 1, me.world, {.stream = gpu.producer}));
        } else if (me.rank == 1) {
          const RecvOptions options{.stream = gpu.producer, .device = gpu.device};
          const Tensor received = ok(recv(note.shape, DType::kFloat32, 0, me.world, options));
          gpu.expect_values(received, note, gpu.consumer);
        }
        me.meet();
        for (const Call& call : every_call()) expect_right(call, me.world, gpu);
        if (const std::optional<ProcessGroup> group = reversed(me, me.size / 3)) {
          warm_up(*group, gpu);
        }
        const Tensor one = ok(Tensor::from_values<int32_t>({1}, {1}));
        const Tensor ranks = ok(all_reduce(one, ReduceOp::kSum, me.world));
        EXPECT(ranks.device().is_cpu() && values_of<int32_t>(ranks) == std::vector{me.size});
      },
      {.backend = "auto"});
}

TEST_CASE("ranks that disagree are named whether or not the call was launched", "[failures]") {
  const bool check_first = GENERATE(true, false);
  // NCCL would finish two different ops with wrong values, and hang on two different collectives.
  const std::string odd_call = GENERATE("max", "all_gather");
  CAPTURE(check_first, odd_call);
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        const Tensor x = warm_input(me);
        const auto call = [&](bool odd) {
          if (odd && odd_call == "all_gather") {
            return all_gather_tensor(x, 0, me.world, {{}, stream, check_first});
          }
          const ReduceOp op = odd ? ReduceOp::kMax : ReduceOp::kSum;
          return all_reduce(x, op, me.world, {{}, stream, check_first});
        };
        ok(call(true));
        expect_failed(me, call(me.rank == 1), kDisagreed,
                      {"rank 1", odd_call, "sum", "groups_test.cc:"});
      },
      // With check_first, the simulator fails the test if the calls reach NCCL.
      {.strands_calls = !check_first});
}

TEST_CASE("a rank that does not arrive is named at the timeout", "[failures]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Tensor x = warm_input(me);
        me.meet();
        if (me.rank != 1) {
          const AllReduceOptions options{.timeout = absl::Seconds(1), .stream = me.gpu.producer};
          expect_failed(me, all_reduce(x, ReduceOp::kSum, me.world, options),
                        StatusCode::kDeadlineExceeded, {"rank 1"});
        }
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("a rank whose stream does not reach a call is named at the timeout", "[failures]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Tensor x = warm_input(me);
        std::optional<Gate> gate;
        if (me.rank == 1) gate.emplace(me.gpu, me.gpu.producer);
        me.meet();
        const AllReduceOptions options{.timeout = absl::Seconds(1), .stream = me.gpu.producer};
        expect_error(all_reduce(x, ReduceOp::kSum, me.world, options),
                     StatusCode::kDeadlineExceeded, {"the stream of rank 1 did not reach"});
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("abort ends the stuck calls of all of a rank's groups", "[failures]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Gpu& gpu = me.gpu;
        const ProcessGroup other = *reversed(me);
        warm_up(other, gpu);
        const Tensor x = warm_input(me);
        const Future<Tensor> finished = sum_of(x, me.world, gpu.producer);
        ok(finished);
        me.meet();
        if (me.rank == 0) {
          // Each communicator has a call stuck behind one of the other's.
          const Future<Tensor> first = sum_of(x, other, gpu.producer);
          const Future<Tensor> second = sum_of(x, me.world, gpu.producer);
          const Future<Tensor> third = sum_of(x, other, gpu.producer);
          ok(third.wait_on(gpu.consumer));
          me.world.abort("loss is NaN");
          for (const Future<Tensor>* future : {&first, &second, &third}) {
            expect_failed(me, *future, StatusCode::kAborted, {"loss is NaN"});
          }
          give_background_threads_time();
        }
        me.meet();
        expect_failed(me, sum_of(x, me.world, gpu.producer), StatusCode::kAborted, {"loss is NaN"});
        gpu.expect_values(ok(finished), sum(inputs_for(me.world, 1)), gpu.consumer);
      },
      {.strands_calls = true});
}

TEST_CASE("a call fails with its operand, although the GPU finished both", "[failures]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Gpu& gpu = me.gpu;
        const ProcessGroup other = *reversed(me);
        warm_up(other, gpu);
        const Tensor x = warm_input(me);
        // A host call that waits for its operand holds back the world's checks, but no launch.
        const Tensor one = ok(Tensor::from_values<int32_t>({1}, {1}));
        Future<Tensor> late;
        if (me.rank != 0) late = all_reduce(one, ReduceOp::kSum, me.side_channel);
        const Future<Tensor> on_host =
            all_reduce(me.rank == 0 ? Operand(one) : Operand(late), ReduceOp::kSum, me.world);
        // Alike to NCCL, but not in shape.
        const Tensor odd = me.rank == 1 ? ok(x.reshape({x.shape()[1], x.shape()[0]})) : x;
        const Future<Tensor> first = sum_of(odd, me.world, gpu.producer);
        const Future<Tensor> second =
            all_reduce(first, ReduceOp::kSum, other, {.stream = gpu.producer});
        give_background_threads_time();
        if (me.rank == 0) ok(all_reduce(one, ReduceOp::kSum, me.side_channel));
        expect_error(first, kDisagreed, {"group \"world\""});
        expect_error(second, kDisagreed, {"group \"world\""});
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("shrinking ends the old groups' calls on the GPU", "[failures]") {
  on_gpu_ranks([](const GpuRank& me) {
    const ProcessGroup old = *reversed(me);
    warm_up(old, me.gpu);
    me.meet();
    warm_up(ok(me.world.shrink()), me.gpu);
    expect_error(sum_of(me.gpu.zeros({4}, me.gpu.producer), old, me.gpu.producer),
                 StatusCode::kAborted, {"shrinking"});
    me.meet();
  });
}

TEST_CASE("a rank that leaves is named", "[failures]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Tensor x = warm_input(me);
        Future<Tensor> total;
        if (me.rank != 1) total = sum_of(x, me.world, me.gpu.producer);
        me.meet();
        if (me.rank != 1) expect_failed(me, total, StatusCode::kUnavailable, {"rank 1"});
      },
      {.strands_calls = true});
}

}  // namespace funcol::test
