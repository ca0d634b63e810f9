// Shards in whole units, by sections and by sizes, and writing to a DTensor's piece.
#include <random>
#include <vector>

#include "sharded.h"
#include "support/catch.h"
#include "support/random_placements.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

TEST_CASE("Heads, a fused QKV and given sizes fall where they should", "[host]") {
  const auto lengths = [](const Placement& shard, int ranks, int64_t length) {
    const Layout layout = ok(Layout::create({{"tp", ranks}}, {shard}, {length}));
    Shape all;
    for (int rank = 0; rank < ranks; ++rank) all.push_back(ok(layout.shard({rank})).shape[0]);
    return all;
  };
  CHECK(lengths(UnitShard(0, 64), 5, 768) == Shape{192, 192, 128, 128, 128});
  CHECK(lengths(UnitShard(0, 32), 2, 70) == Shape{64, 6});
  CHECK(lengths(UnitShard(0, INT64_MAX), 3, 5) == Shape{5, 0, 0});
  CHECK(lengths(SizedShard(-1, {5, 0, 9}), 3, 14) == Shape{5, 0, 9});

  // Two heads of K and V, each with four of Q.
  const Layout qkv =
      ok(Layout::create({{"tp", 2}}, {SectionShard(1, {32, 8, 8}, {16, 4, 4})}, {3, 48}));
  CHECK(ok(qkv.shard({1})) ==
        ShardExtent{{0, 16}, {3, 24}, {{{0, 16}, {3, 16}}, {{0, 36}, {3, 4}}, {{0, 44}, {3, 4}}}});
  const Layout alone = ok(Layout::create({{"tp", 1}}, {SectionShard(0, {4, 4})}, {8}));
  CHECK(ok(alone.shard({0})) == ShardExtent{{0}, {8}});
}

TEST_CASE("Chosen shards print, parse and compare by their lengths", "[host]") {
  const PlacementList all = {Shard(0),
                             UnitShard(0, 1),
                             UnitShard(-1, 64),
                             SectionShard(0, {8, 4}, 2),
                             SectionShard(0, {8, 4}, {2, 1}),
                             SizedShard(0),
                             SizedShard(0, {8, 4}),
                             SizedShard(0, {4, 8})};
  for (const Placement& placement : all) {
    CHECK(ok(parse_placement(to_string(placement))) == placement);
    CHECK(std::ranges::count(all, placement) == 1);
  }
  CHECK(to_string(all[3]) == "S(0,sections=[8,4],units=[2,2])");
  for (const char* text : {"S(0,)", "S(0,unit=)", "S(0,unit=[2])", "S(0,sizes=[1,])",
                           "S(0,sizes=1)", "S(0,sections=[1])", "S(,unit=2)", "S(0,units=2)"}) {
    expect_error(parse_placement(text), kRefused, {text});
  }
}

TEST_CASE("Chosen shards that do not fit are refused with the reason", "[host]") {
  const auto refused = [](Placements placements, const std::string& reason) {
    const absl::Status error = Layout::create({{"dp", 2}, {"tp", 2}}, placements, {9}).status();
    expect_error(error, kRefused, {reason});
  };
  refused({Replicate(), UnitShard(0, 0)}, "a unit that is not positive");
  refused({Replicate(), SizedShard(0, {4, 4})}, "adds up to 8, but dim 0 has 9");
  refused({Replicate(), SizedShard(0, {3, 3, 3})}, "3 entries for a group of 2");
  refused({Replicate(), SizedShard(0, {10, -1})}, "negative");
  refused({Replicate(), SizedShard(0, {INT64_MAX, 10})}, "overflows");
  refused({Replicate(), SectionShard(0, {})}, "at least one section");
  refused({Replicate(), SectionShard(0, {3, 3, 3}, {1, 1})}, "one unit for all or for each");
  refused({Shard(0), SectionShard(0, {2, 3})}, "leave a part of dim 0 with 4");
  refused({Shard(0), UnitShard(0, 2)}, "at index 5, within a unit of S(0,unit=2)");
  CHECK(Layout::create({{"dp", 2}, {"tp", 2}}, {UnitShard(0, 4), UnitShard(0, 2)}, {9}).ok());
  refused({StridedShard(0, 1), UnitShard(0, 2)}, "must be 2");
  CHECK(Layout::create({{"dp", 2}, {"tp", 2}}, {StridedShard(0, 2), SectionShard(0, {4, 5})}, {9})
            .ok());
}

void check_random_layouts(int outer, int inner, const Shape& shape, int trials) {
  on_ranks(outer * inner, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", outer}, {"tp", inner}}));
    const Array whole = pattern(shape, 3);
    std::mt19937 random(11);
    for (int trial = 0; trial < trials; ++trial) {
      const PlacementList from = random_placements(shape, mesh, random);
      PlacementList to = random_placements(shape, mesh, random);
      std::ranges::replace_if(to, &Placement::is_partial, Placement());
      const DTensor x = sharded(whole, mesh, from);
      const TraceScope scope;
      expect_tensor(ok(redistribute(x, to)).to_local(), piece_of(whole, mesh, to));
      int64_t sent = 0;
      for (const Trace trace = scope.trace(); const TracedCall& call : trace.calls()) {
        sent += call.bytes_sent;
      }
      const RedistributePlan plan = ok(RedistributePlan::create(x.layout(), to, x.dtype()));
      EXPECT(ok(plan.traffic(ok(mesh.coordinate()))).bytes_sent == sent);

      const DTensor spread = ok(distribute_tensor(owned(whole), mesh, to, {.source = 1}));
      expect_tensor(spread.to_local(), piece_of(whole, mesh, to));
      EXPECT(ok(DTensor::from_local(x.to_local(), mesh, from)).layout() == x.layout());
      expect_tensor(ok(ok(full_tensor(ok(x.transpose(0, -1)))).transpose(0, -1)), whole);
    }
  });
}

TEST_CASE("Random layouts of every kind on a 2x3 mesh", "[host]") {
  check_random_layouts(2, 3, {12, 5, 8}, at_scale(80));
  check_random_layouts(2, 3, {210, 340}, at_scale(16));
}

TEST_CASE("Random layouts of every kind on a 2x2 mesh", "[ranks4]") {
  check_random_layouts(2, 2, {12, 10}, at_scale(32));
}

TEST_CASE("from_local reads the sizes of a SizedShard off the pieces", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    const Array whole = pattern({11, 3}, 1);
    const PlacementList nested = {SizedShard(0, {3, 8}), Shard(0)};
    const Tensor piece = owned(piece_of(whole, mesh, nested));
    EXPECT(ok(DTensor::from_local(piece, mesh, {SizedShard(-2), Shard(0)})).placements() == nested);

    const DTensor tokens = ok(DTensor::from_local(piece, ok(mesh.flatten("all")), {SizedShard(0)}));
    EXPECT(tokens.placements()[0] == SizedShard(0, {2, 1, 4, 4}));
    expect_tensor(ok(full_tensor(tokens)), whole);
    expect_error(DTensor::from_local(piece, mesh, {SizedShard(0), Shard(0)},
                                     {.shape = whole.shape, .agree = false}),
                 kRefused, {"needs its sizes"});
    expect_error(redistribute(tokens, {SizedShard(0)}), kRefused, {"0 entries"});
  });
}

TEST_CASE("unshard keeps a chosen shard, and ranks that choose differently fail", "[ranks4]") {
  on_failing_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    const Array whole = pattern({18, 2}, 1);
    const SectionShard qkv(0, {6, 6, 6}, 2);
    const DTensor x = ok(unshard(sharded(whole, mesh, {StridedShard(0, 2), qkv}), "tp"));
    expect_tensor(x.to_local(), piece_of(whole, mesh, {Replicate(), qkv}));
    const int64_t first = 4 + world.rank() % 2;
    expect_error(redistribute(x, {Replicate(), SizedShard(0, {first, 18 - first})}), kDisagreed,
                 {"sizes=[4,14]", "sizes=[5,13]"});
  });
}

TEST_CASE("A DTensor's piece is written in place, unless a copy of it would see that", "[host]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}));
    Array whole = pattern({4, 6}, 1);
    DTensor x = ok(redistribute(sharded(whole, mesh, {Shard(0)}), {Shard(1)}));
    const auto twice = [](absl::Span<float> values) {
      for (float& value : values) value *= 2;
    };
    const void* place = x.to_local().data();
    ok(x.write<float>(twice));
    twice(absl::MakeSpan(whole.values));
    EXPECT(x.to_local().data() == place);

    const DTensor before = x;
    ok(x.write<float>(twice));
    expect_tensor(ok(full_tensor(before)), whole);
    twice(absl::MakeSpan(whole.values));
    expect_tensor(ok(full_tensor(x)), whole);
  });
}

TEST_CASE("A cache that is sharded by heads takes one token at a time", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}));
    const Array keys = pattern({4, 6}, 1);
    const PlacementList heads = {UnitShard(1, 2)};
    DTensor cache = sharded(pattern({4, 6}, 2), mesh, heads);
    const void* place = cache.to_local().data();
    for (int token = 0; token < 4; ++token) {
      ok(cache.copy_from(owned(piece_of(narrow(keys, 0, token, 1), mesh, heads)), {token, 0}));
    }
    EXPECT(cache.to_local().data() == place);
    expect_tensor(ok(full_tensor(cache)), keys);
  });
}

}  // namespace
}  // namespace funcol::test
