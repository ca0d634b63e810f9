// The algorithms between hosts, on either side of the sizes at which they take over.
#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>
#include <vector>

#include "net/eager_exchange.h"
#include "net/patterns.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

constexpr int64_t kEagerFloats = detail::net::EagerExchange::kMostBytes / 4;

void on_hosts(int size, int ranks_per_host, RankBody body) {
  setenv("FUNCOL_RANKS_PER_HOST", std::to_string(ranks_per_host).c_str(), 1);
  const absl::Cleanup unset = [] { unsetenv("FUNCOL_RANKS_PER_HOST"); };
  const auto run = [&](const ProcessGroup& world) {
    body(world);
    return absl::OkStatus();
  };
  REQUIRE_OK(run_ranks_as_threads(size, run, {.timeout = absl::Minutes(2), .backend = "auto"}));
}

// The odd ranks first, so that a host's ranks are not consecutive in the group.
ProcessGroup interleave(const ProcessGroup& world) {
  std::vector<int> ranks;
  for (const int first : {1, 0}) {
    for (int rank = first; rank < world.size(); rank += 2) ranks.push_back(rank);
  }
  return *ok(world.subgroup(ranks));
}

TEST_CASE("Each pattern is right on both sides of the eager limit") {
  using Layout = std::pair<int, int>;
  const auto [size, ranks_per_host] =
      GENERATE(Layout{2, 1}, Layout{5, 1}, Layout{7, 2}, Layout{7, 3});
  on_hosts(size, ranks_per_host, [](const ProcessGroup& world) {
    const ProcessGroup group = interleave(world);
    const int self = group.rank();
    const int ranks = group.size();
    const int root = ranks - 2;
    for (const int64_t over : {0, 1}) {
      const std::vector<Array> each = patterns(ranks, {kEagerFloats / ranks + over});
      expect_tensor(ok(all_reduce(owned(each[self]), ReduceOp::kSum, group)), sum(each));
      expect_tensor(ok(all_gather_tensor(owned(each[self]), 0, group)), join(each, 0));

      const std::vector<Array> cut =
          patterns(ranks, {(kEagerFloats / ranks / (ranks - 1) + over) * ranks});
      std::vector<Array> pieces;
      pieces.reserve(ranks);
      for (const Array& input : cut) pieces.push_back(chunk(input, 0, self, ranks));
      expect_tensor(ok(all_to_all_single(owned(cut[self]), group)), join(pieces, 0));
      expect_tensor(ok(reduce_scatter_tensor(owned(cut[self]), ReduceOp::kSum, 0, group)),
                    sum(pieces));

      const std::vector<Array> whole = patterns(ranks, {kEagerFloats + over});
      expect_tensor(ok(broadcast(owned(whole[self]), root, group)), whole[root]);
      const std::vector<Array> dealt =
          patterns(ranks, {(kEagerFloats / (ranks - 1) + over) * ranks});
      expect_tensor(ok(scatter(owned(dealt[self]), 0, root, group)),
                    chunk(dealt[root], 0, self, ranks));
    }
  });
}

TEST_CASE("A large broadcast arrives whole, and no host sends it more than once") {
  constexpr int64_t kLength = 300'001;
  on_hosts(7, GENERATE(1, 2), [](const ProcessGroup& world) {
    expect_tensor(ok(broadcast(owned(pattern({kLength}, world.rank())), 3, world)),
                  pattern({kLength}, 3));
  });

  std::vector<std::byte> bytes(kLength);
  const detail::net::Chunk data{bytes.data(), kLength};
  const std::vector<int> ranks = detail::all_ranks(7);
  for (const int rank : ranks) {
    const detail::net::Topology topology(ranks, rank, ranks);
    detail::net::Schedule schedule(topology);
    detail::net::broadcast_across_hosts(schedule, 3, data, data);
    int64_t sent = 0;
    for (const auto& step : schedule.steps()) {
      const auto* message = std::get_if<detail::net::Schedule::Message>(&step);
      if (message != nullptr && message->outgoing) sent += message->bytes.bytes;
    }
    CHECK(sent == (rank == 2 ? 0 : kLength));
  }
}

TEST_CASE("A reduction up the tree of hosts has the meaning that it has on one host") {
  const int ranks_per_host = GENERATE(1, 2);
  on_hosts(7, ranks_per_host, [](const ProcessGroup& world) {
    constexpr int64_t kLength = 6000;
    const auto all_reduced = [&](float term, DType dtype, ReduceOp op) {
      const Tensor terms = ok(owned({{kLength}, std::vector(kLength, term)}).to(dtype));
      return values_of<float>(ok(ok(all_reduce(terms, op, world)).to(DType::kFloat32)));
    };
    // In float16 the sum would overflow, and each 1 would be lost beside 2048.
    EXPECT(all_reduced(60'000, DType::kFloat16, ReduceOp::kAvg) == std::vector(kLength, 60'000.0F));
    EXPECT(all_reduced(world.rank() == 0 ? 2048 : 1, DType::kFloat16, ReduceOp::kSum) ==
           std::vector(kLength, 2054.0F));
    EXPECT(std::signbit(
        all_reduced(world.rank() == 0 ? -0.0F : 0.0F, DType::kFloat32, ReduceOp::kMax).back()));

    for (const int root : {0, 1, 5}) {
      std::vector<int> values(kLength, world.rank());
      ok(world.reduce(as_buffer(values), as_buffer(values), ReduceOp::kSum, root));
      EXPECT(values == std::vector(kLength, world.rank() == root ? 21 : world.rank()));
    }
  });
}

// The most messages that any of `hosts` ranks sends in an all-reduce, and the most that it waits.
std::pair<int64_t, int64_t> count_steps(int hosts, int64_t bytes) {
  using detail::net::Schedule;
  std::vector<std::byte> data(bytes);
  detail::Transfer transfer;
  transfer.reset(detail::Pattern::kAllReduce);
  transfer.dtype = DType::kFloat32;
  transfer.input.add(detail::View::contiguous(data.data(), bytes));
  transfer.output = transfer.input;
  const std::vector<int> ranks = detail::all_ranks(hosts);
  std::pair<int64_t, int64_t> most;
  for (const int rank : ranks) {
    const detail::net::Topology topology(ranks, rank, ranks);
    Schedule schedule(topology);
    detail::net::EagerExchange exchange(topology);
    const bool disagreed = false;
    exchange.plan(transfer, schedule, disagreed);
    if (!exchange.carries_data()) detail::net::plan_transfer(schedule, transfer);
    const auto count = [&](auto is_kind) {
      return std::ranges::count_if(schedule.steps(), is_kind);
    };
    most.first = std::max(most.first, count([](const Schedule::Step& step) {
                            return std::holds_alternative<Schedule::Message>(step) &&
                                   std::get<Schedule::Message>(step).outgoing;
                          }));
    most.second = std::max(most.second, count([](const Schedule::Step& step) {
                             return std::holds_alternative<Schedule::Wait>(step);
                           }));
  }
  return most;
}

TEST_CASE("Small calls take a logarithmic number of steps, and the check takes none of its own") {
  CHECK(count_steps(2, 16 << 10) == std::pair<int64_t, int64_t>(1, 1));
  CHECK(count_steps(256, 64) == std::pair<int64_t, int64_t>(8, 8));
  const auto [messages, waits] = count_steps(256, 32 << 10);
  CHECK(messages <= 2 * 8 + 1);
  CHECK(waits <= 2 * 8 + 2);
}

}  // namespace
}  // namespace funcol::test
