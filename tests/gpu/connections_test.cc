// First uses, in which NCCL blocks its caller until the peers connect.
#include <optional>
#include <string>
#include <vector>

#include "calls.h"
#include "gpu_ranks.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

constexpr int kAll = 1 << 20;  // More than any number of ranks.

// One rank's part in passing a message to the next rank of a ring.
class RingStep {
 public:
  RingStep(const GpuRank& me, int round)
      : me_(me),
        next_((me.rank + 1) % me.size),
        previous_((me.rank + me.size - 1) % me.size),
        own_(me.gpu.upload(pattern({50}, round * me.size + me.rank), me.gpu.producer)),
        expected_(pattern({50}, round * me.size + previous_)) {}

  void in_one_exchange() const {
    const Recv recv{expected_.shape, DType::kFloat32, previous_, me_.gpu.device};
    const ExchangeOptions options{.stream = me_.gpu.producer};
    check(ok(exchange({{own_, next_}}, {recv}, me_.world, options)).front());
  }

  // `order` is "send first", "recv first", or "recv and wait first".
  void in_two_calls(const std::string& order) const {
    const auto start_send = [&] {
      return send(own_, next_, me_.world, {.stream = me_.gpu.producer});
    };
    Future<void> sent;
    if (order == "send first") sent = start_send();
    const Future<Tensor> received = recv(expected_.shape, DType::kFloat32, previous_, me_.world,
                                         {.stream = me_.gpu.producer, .device = me_.gpu.device});
    if (order == "recv and wait first") ok(received);
    if (order != "send first") sent = start_send();
    check(ok(received));
    ok(sent);
  }

 private:
  void check(const Tensor& got) const { me_.gpu.expect_values(got, expected_, me_.gpu.consumer); }

  const GpuRank& me_;
  int next_;
  int previous_;
  Tensor own_;
  Array expected_;
};

}  // namespace

TEST_CASE("an exchange meets its peers' separate calls, the first time too", "[groups]") {
  // With "auto" the world has no communicator, so each pair makes one.
  const auto [backend, order, exchangers] =
      GENERATE(table<std::string, std::string, int>({{"nccl", "send first", 1},
                                                     {"nccl", "recv first", 1},
                                                     {"nccl", "recv and wait first", 1},
                                                     {"nccl", "recv and wait first", 2},
                                                     {"auto", "recv first", 1},
                                                     {"auto", "", kAll},
                                                     {"auto", "recv and wait first", 2}}));
  CAPTURE(backend, order, exchangers);
  on_gpu_ranks(
      [order = order, exchangers = exchangers](const GpuRank& me) {
        for (int round = 0; round < 4; ++round) {
          const RingStep step(me, round);
          me.rank < exchangers ? step.in_one_exchange() : step.in_two_calls(order);
        }
      },
      {.backend = backend});
}

TEST_CASE("a first exchange with one peer meets its calls behind other work", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::optional<ProcessGroup> pair = ok(me.world.subgroup({0, 1}));
    warm_up(me.world, gpu);
    const Array note = pattern({9}, 1);
    const Tensor x = gpu.upload(note, gpu.producer);
    const Tensor y = gpu.upload(inputs_for(me.world, 1)[me.rank], gpu.producer);
    Gate gate(gpu, gpu.bystander);
    const Future<Tensor> earlier = sum_of(y, me.world, gpu.bystander);
    const RecvOptions options{.stream = gpu.producer, .device = gpu.device};
    Future<std::vector<Tensor>> both;
    Future<Tensor> received;
    if (me.rank == 0) {
      both = exchange({{x, 1}}, {{note.shape, DType::kFloat32, 1, gpu.device}}, *pair,
                      {.stream = gpu.producer});
    } else if (me.rank == 1) {
      received = recv(note.shape, DType::kFloat32, 0, *pair, options);
    }
    gate.open();
    if (me.rank == 1) ok(send(ok(received), 0, *pair, {.stream = gpu.producer}));
    if (me.rank == 0) gpu.expect_values(ok(both).front(), note, gpu.consumer);
    ok(earlier);
  });
}

TEST_CASE("an exchange launches no message ahead that depends on its others", "[groups]") {
  const std::string backend = GENERATE("nccl", "auto");
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Gpu& gpu = me.gpu;
        const Array note = pattern({9}, 1);
        const Tensor x = gpu.upload(note, gpu.producer);
        const SendOptions sending{.stream = gpu.producer};
        const auto receive = [&](int from) {
          return recv(note.shape, DType::kFloat32, from, me.world,
                      {.stream = gpu.producer, .device = gpu.device});
        };
        // Rank 1 hears from the last rank, which passes on what it has from rank 0, before it hears
        // from rank 0 itself. In the first round it hears only from the last.
        const int last = me.size - 1;
        for (const bool whole : {false, true}) {
          if (last == 1 && !whole) continue;
          if (me.rank == 0 && whole) {
            ok(exchange({{x, 1}, {x, last}}, {}, me.world, {.stream = gpu.producer}));
          } else if (me.rank == 1) {
            const Future<Tensor> first = receive(last == 1 ? 0 : last);
            if (whole) gpu.expect_values(ok(receive(0)), note, gpu.consumer);
            gpu.expect_values(ok(first), note, gpu.consumer);
          } else if (me.rank == last) {
            if (whole) give_background_threads_time();
            ok(send(whole ? ok(receive(0)) : x, 1, me.world, sending));
          }
        }
      },
      {.backend = backend});
}

TEST_CASE("a first message to each of several new peers finds them in any order", "[groups]") {
  const std::string backend = GENERATE("nccl", "auto");
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Array note = pattern({9}, 1);
        const Tensor x = me.gpu.upload(note, me.gpu.producer);
        std::vector<Send> sends;
        for (int peer = 1; peer < me.size; ++peer) sends.push_back({x, peer});
        Future<std::vector<Tensor>> sent;
        if (me.rank == 0) sent = exchange(sends, {}, me.world, {.stream = me.gpu.producer});
        // Each has its message before the next has called.
        for (int turn = me.size - 1; turn > 0; --turn) {
          const RecvOptions options{.stream = me.gpu.producer, .device = me.gpu.device};
          if (me.rank == turn) {
            const Tensor received = ok(recv(note.shape, DType::kFloat32, 0, me.world, options));
            me.gpu.expect_values(received, note, me.gpu.consumer);
          }
          me.meet();
        }
        if (me.rank == 0) ok(sent);
      },
      {.backend = backend});
}

TEST_CASE("a new size does not block its caller, although NCCL may connect for it", "[groups]") {
  const bool reproducible = GENERATE(false, true);
  on_gpu_ranks([&](const GpuRank& me) {
    // Each pair has one power of two. NCCL changes from a tree to a ring between the first, and
    // funcol from an all-gather to sends and receives between the second.
    const int64_t gathered = (int64_t{256} << 10) / me.size / 4;
    const std::vector<int64_t> lengths = reproducible
                                             ? std::vector<int64_t>{gathered, gathered + 16}
                                             : std::vector<int64_t>{256, 508};
    const AllReduceOptions options{.stream = me.gpu.producer, .reproducible = reproducible};
    for (const int64_t length : lengths) {
      const std::vector<Array> inputs = patterns(me.size, {length});
      const Tensor x = me.gpu.upload(inputs[me.rank], me.gpu.producer);
      Future<Tensor> total;
      me.rank_zero_first([&] { total = all_reduce(x, ReduceOp::kSum, me.world, options); });
      me.gpu.expect_values(ok(total), sum(inputs), me.gpu.consumer);
    }
  });
}

TEST_CASE("a call that connects names a rank that does not arrive", "[failures]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        ok(sum_of(me.gpu.zeros({256}, stream), me.world, stream));
        me.meet();
        if (me.rank != 1) {
          const AllReduceOptions options{.timeout = absl::Seconds(1), .stream = stream};
          expect_error(all_reduce(me.gpu.zeros({508}, stream), ReduceOp::kSum, me.world, options),
                       absl::StatusCode::kDeadlineExceeded, {"rank 1 did not arrive"});
        }
        me.meet();
      },
      {.strands_calls = true});
}

}  // namespace funcol::test
