// Layouts and plans, which need no ranks.
#include <string>
#include <vector>

#include "support/catch.h"
#include "support/checks.h"

namespace funcol::test {
namespace {

using Kind = PlanStep::Kind;
using Kinds = std::vector<Kind>;
using Rows = std::vector<std::pair<int64_t, int64_t>>;

// The first row and the number of rows of each rank of a 2-d mesh, row-major.
Rows rows_on(int outer, int inner, Placements placements, int64_t rows) {
  const Layout layout = ok(Layout::create({{"a", outer}, {"b", inner}}, placements, {rows}));
  Rows held;
  for (int place = 0; place < outer * inner; ++place) {
    const ShardExtent shard = ok(layout.shard({place / inner, place % inner}));
    held.emplace_back(shard.offset[0], shard.shape[0]);
  }
  return held;
}

RedistributePlan plan_on_2x4(Placements from, Placements to, Dims shape = {64, 64}) {
  const Layout layout = ok(Layout::create({{"dp", 2}, {"tp", 4}}, from, shape));
  return ok(RedistributePlan::create(layout, to, DType::kFloat32));
}

Kinds kinds_of(const RedistributePlan& plan) {
  Kinds kinds;
  for (const PlanStep& step : plan.steps()) kinds.push_back(step.kind);
  return kinds;
}

TEST_CASE("Shards are cut in turn, and a strided one last") {
  CHECK(rows_on(1, 4, {Replicate(), Shard(0)}, 5) == Rows{{0, 2}, {2, 2}, {4, 1}, {5, 0}});
  CHECK(rows_on(2, 2, {Shard(0), Shard(-1)}, 6) == Rows{{0, 2}, {2, 1}, {3, 2}, {5, 1}});
  CHECK(rows_on(3, 2, {StridedShard(0, 2), Shard(0)}, 13) ==
        Rows{{0, 3}, {7, 2}, {3, 3}, {9, 2}, {6, 1}, {11, 2}});
  CHECK(rows_on(2, 1, {Partial(), Shard(0)}, 3) == Rows{{0, 3}, {0, 3}});
}

TEST_CASE("A placement reads back from its text") {
  for (const Placement& placement : std::vector<Placement>{
           Replicate(), Shard(-1), StridedShard(2, 8), Partial(ReduceOp::kMax)}) {
    CHECK(ok(parse_placement(to_string(placement))) == placement);
  }
  for (const char* text : {"", "S", "S()", "S(1", "S(1,2)", "SS(1)", "S(99999999999)", "P(mean)"}) {
    CHECK(parse_placement(text).status().code() == kRefused);
  }
}

TEST_CASE("A layout that makes no sense is refused with the reason") {
  const auto create = [](Placements placements, Dims shape = {4, 4}) {
    return Layout::create({{"dp", 2}, {"tp", 3}}, placements, shape);
  };
  expect_error(create({Shard(0)}), kRefused, {"2 dims", "not 1"});
  expect_error(create({Shard(2), Replicate()}), kRefused, {"S(2)", "dim 2 is out of range"});
  expect_error(create({Shard(0), Replicate()}, {}), kRefused, {"0-d"});
  expect_error(create({Partial(), Partial(ReduceOp::kMax)}), kRefused, {"mix sum and max"});
  expect_error(create({StridedShard(0, 2), Shard(0)}), kRefused, {"split factor", "must be 3"});
  expect_error(create({Shard(0), Shard(1)}, {4, -1}), kRefused, {"negative"});
  expect_error(ok(create({Shard(0), Shard(1)})).shard({2, 0}), kRefused, {"[2, 0]"});

  const Layout whole = ok(create({Replicate(), Replicate()}));
  expect_error(
      RedistributePlan::create(whole, {Partial(ReduceOp::kBitOr), Replicate()}, DType::kFloat32),
      kRefused, {"bor", "float32"});
  expect_error(RedistributePlan::create(whole, whole.placements(), DType::kInt32, DType::kFloat16),
               kRefused, {"cannot cast int32 to float16"});
  expect_error(RedistributePlan::distribute(whole, DType::kInt32, 6), kRefused, {"source"});
  CHECK(to_string(whole) == "[4, 4] as {dp=2: R, tp=3: R}");
}

TEST_CASE("Each change of placement takes the collective that it should") {
  const Replicate r;
  CHECK(kinds_of(plan_on_2x4({r, Partial()}, {r, Shard(0)})) == Kinds{Kind::kReduceScatter});
  CHECK(kinds_of(plan_on_2x4({r, Partial()}, {r, r})) == Kinds{Kind::kAllReduce});
  CHECK(kinds_of(plan_on_2x4({r, Shard(0)}, {r, Shard(1)})) == Kinds{Kind::kAllToAll});
  CHECK(kinds_of(plan_on_2x4({r, Shard(0)}, {r, r})) == Kinds{Kind::kAllGather});
  CHECK(kinds_of(plan_on_2x4({r, r}, {Shard(1), Shard(0)})) == Kinds{Kind::kLocal});
  CHECK(kinds_of(plan_on_2x4({r, r}, {r, Partial()})) == Kinds{Kind::kLocal});
  CHECK(plan_on_2x4({Shard(0), r}, {Shard(0), Partial(ReduceOp::kAvg)}).steps().empty());

  const RedistributePlan merged = plan_on_2x4({Shard(0), Shard(1)}, {r, r});
  REQUIRE(merged.collectives() == 1);
  CHECK(merged.steps()[0].mesh_dims == std::vector{0, 1});
  const RedistributePlan fsdp = plan_on_2x4({StridedShard(0, 4), Shard(0)}, {r, Shard(0)});
  CHECK(fsdp.steps()[0].mesh_dims == std::vector{0});
}

TEST_CASE("The planner spends a call only where it saves enough bytes") {
  const Placement from[] = {Partial(), Partial()};
  const Placement to[] = {Replicate(), Shard(0)};
  CHECK(kinds_of(plan_on_2x4(from, to, {8, 8})) == Kinds{Kind::kReduceScatter});
  const RedistributePlan large = plan_on_2x4(from, to, {1024, 1024});
  CHECK(kinds_of(large) == Kinds{Kind::kReduceScatter, Kind::kAllGather});
  // Seven eighths of 4 MiB, and then one eighth.
  CHECK(ok(large.traffic({1, 2})) == Traffic{4 << 20, 4 << 20});
}

TEST_CASE("A plan prints each rank's bytes, and is cached") {
  const Layout layout = ok(Layout::create({{"tp", 4}}, {Shard(0)}, {5, 3}));
  const auto plan = [&] {
    return ok(RedistributePlan::create(layout, {Replicate()}, DType::kFloat32, DType::kBFloat16));
  };
  const RedistributePlan first = plan();
  CHECK(to_string(first) ==
        "float32[5, 3] from {tp=4: S(0)} to {tp=4: R} as bfloat16\n"
        "  1. all_gather on tp\n"
        "     ranks 0, 1: 36 bytes sent, 18 received\n"
        "     rank 2: 18 bytes sent, 24 received\n"
        "     rank 3: 0 bytes sent, 30 received");
  CHECK(plan() == first);
  CHECK(plan().steps().data() == first.steps().data());
  CHECK(first != ok(RedistributePlan::create(layout, {Replicate()}, DType::kFloat32)));
}

}  // namespace
}  // namespace funcol::test
