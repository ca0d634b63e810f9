#include <atomic>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "sharded.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

const Replicate kR;

DeviceMesh line_of(const ProcessGroup& world) {
  return ok(DeviceMesh::create(world, {{"tp", world.size()}}));
}

std::vector<PlacementList> layouts_of_2d_mesh(int inner) {
  std::vector<PlacementList> layouts{{StridedShard(0, inner), Shard(0)},
                                     {StridedShard(1, inner), Shard(1)}};
  const PlacementList choices{kR, Shard(0), Shard(1), Partial()};
  for (const Placement& first : choices) {
    for (const Placement& second : choices) layouts.push_back({first, second});
  }
  return layouts;
}

// What `to` must hold: terms that stay are not reduced, and new ones are equal shares.
Array expected_piece(const Array& whole, const DeviceMesh& mesh, const PlacementList& from,
                     PlacementList to) {
  float divisor = 1;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    if (!to[dim].is_partial() || from[dim].is_partial()) continue;
    to[dim] = kR;
    divisor *= static_cast<float>(mesh.shape()[dim]);
  }
  Array piece = piece_of(whole, mesh, to);
  for (float& value : piece.values) value /= divisor;
  return piece;
}

void check_all_pairs(int outer, int inner, const Shape& shape) {
  on_ranks(outer * inner, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", outer}, {"tp", inner}}));
    const Array whole = pattern(shape, 7);
    const std::vector<PlacementList> layouts = layouts_of_2d_mesh(inner);
    for (const PlacementList& from : layouts) {
      const DTensor x = sharded(whole, mesh, from);
      expect_tensor(ok(full_tensor(x)), whole);
      const DTensor spread = ok(distribute_tensor(world.rank() == 1 ? borrowed(whole) : meta(shape),
                                                  mesh, from, {.source = 1}));
      expect_tensor(spread.to_local(), expected_piece(whole, mesh, {kR, kR}, from));
      for (const PlacementList& to : layouts) {
        // The model's terms for one dim are not the sums of its terms for two.
        const bool sums_some = from[0].is_partial() && from[1].is_partial() &&
                               to[0].is_partial() != to[1].is_partial();
        const DTensor y = ok(redistribute(x, to));
        EXPECT(y.placements() == to && y.shape() == shape && y.to_local().is_contiguous());
        if (sums_some) {
          expect_tensor(ok(full_tensor(y)), whole);
        } else {
          expect_tensor(y.to_local(), expected_piece(whole, mesh, from, to));
        }
      }
    }
  });
}

TEST_CASE("Every pair of layouts on a 2x3 mesh, with uneven and empty shards", "[host]") {
  check_all_pairs(2, 3, {7, 4});
}

TEST_CASE("Every pair of layouts on a 2x3 mesh, too large to travel in messages", "[host]") {
  check_all_pairs(2, 3, {131, 203});
}

TEST_CASE("Every pair of layouts on a 2x2 mesh, even in one dim", "[ranks4]") {
  check_all_pairs(2, 2, {8, 5});
}

TEST_CASE("Field fault 6: uneven local pieces give one global shape, or one refusal", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const int rank = world.rank();
    const Array whole = pattern({7, 3}, 1);
    const Tensor fitting = owned(narrow(whole, 0, 2 * rank, rank == 3 ? 1 : 2));
    const DTensor x = ok(DTensor::from_local(fitting, mesh, {Shard(0)}));
    EXPECT(shape_of(x.shape()) == Shape{7, 3});
    EXPECT(ok(x.shard_of(3)) == ShardExtent{{6, 0}, {1, 3}} && x.shard() == ok(x.shard_of(rank)));

    const Tensor misfit = owned(pattern({rank == 0 ? 1 : 2, 3}, 1));
    expect_error(DTensor::from_local(misfit, mesh, {Shard(0)}), kRefused,
                 {"rank 0 holds a piece of shape [1, 3]", "[7, 3]", "[2, 3]"});
    expect_error(DTensor::from_local(fitting, mesh, {Shard(0)}, {.shape = Shape{8, 3}}), kRefused,
                 {"rank 3 holds a piece of shape [1, 3]"});
    expect_error(DTensor::from_local(fitting, mesh, {kR}), kRefused, {"rank 3"});
    expect_error(DTensor::from_local(fitting, mesh, {Shard(rank == 2 ? 1 : 0)}), kRefused,
                 {"ranks 0 and 2 give different placements"});
    expect_error(DTensor::from_local(rank == 1 ? meta({2}) : fitting, mesh, {Shard(0)}), kRefused,
                 {"rank 1 holds float32[2]"});
    expect_error(DTensor::from_local(fitting, mesh, {Shard(0)}, {.agree = false}), kRefused,
                 {"the global shape must be given"});
    expect_tensor(ok(full_tensor(x)), whole);
  });
}

TEST_CASE("from_local compares the values of replicas, and only of replicas", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    const int rank = world.rank();
    const auto make = [&](const Tensor& piece, Placements placements) {
      return DTensor::from_local(piece, mesh, placements);
    };
    const Tensor by_tp = owned(pattern({3, 5}, rank % 2));
    ok(make(by_tp, {kR, Shard(0)}));
    ok(make(by_tp, {kR, Partial()}));
    expect_error(make(by_tp, {Shard(0), kR}), kRefused,
                 {"rank 0 and rank 1 hold different values"});
    expect_error(make(by_tp, {Partial(), kR}), kRefused, {"rank 0 and rank 1 hold"});
    expect_error(make(rank == 0 ? meta({3, 5}) : by_tp, {kR, kR}), kRefused,
                 {"rank 1 and rank 2 hold"});
    expect_error(make(by_tp, {kR, kR}), kRefused, {"rank 0 and ranks 1, 3 hold"});
    expect_error(make(tensor_of<int8_t>({1, 2, static_cast<int8_t>(rank == 3)}), {kR, Shard(0)}),
                 kRefused, {"rank 1 and rank 3 hold"});
    expect_error(make(rank == 2 ? tensor_of<int>({2, 1}) : tensor_of<int>({1, 2}), {kR, kR}),
                 kRefused, {"rank 0 and rank 2 hold"});

    // Neither the strides nor the elements that a view skips count.
    Array values = pattern({301, 77}, 0);
    values.values[5] = NAN;
    const auto stored = [&] {
      const Tensor dense = owned(values);
      if (rank == 1) return ok(ok(ok(dense.transpose(0, 1)).contiguous()).transpose(0, 1));
      if (rank == 2) return ok(owned(join({values, pattern({301, 2}, 1)}, 1)).narrow(1, 0, 77));
      return rank == 3 ? borrowed(values) : dense;
    };
    ok(make(stored(), {kR, kR}));
    ok(make(ok(stored().narrow(0, 0, 0)), {kR, kR}));
    if (rank == 1) values.values.back() += 1;
    expect_error(make(stored(), {kR, kR}), kRefused, {"rank 0 and rank 1 hold"});
    expect_usable(ok(mesh.group({"dp", "tp"})));
  });
}

template <Element T>
std::vector<T> terms_and_back(const DeviceMesh& mesh, const std::vector<T>& values, ReduceOp op) {
  const DTensor whole = ok(DTensor::from_local(tensor_of<T>(values), mesh, {kR}));
  const Future<DTensor> terms = redistribute(whole, {Partial(op)});
  EXPECT(values_of<T>(ok(full_tensor(terms))) == values);
  return values_of<T>(ok(terms).to_local());
}

TEST_CASE("Field fault 8: Replicate to Partial and back keeps the value and dtype", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    using enum ReduceOp;
    using Longs = std::vector<int64_t>;
    const DeviceMesh mesh = line_of(world);
    const bool first = world.rank() == 0;
    EXPECT(terms_and_back<int64_t>(mesh, {7, 1, -8}, kSum) ==
           (first ? Longs{3, 1, -4} : Longs{2, 0, -2}));
    terms_and_back<int64_t>(mesh, {INT64_MIN, INT64_MAX}, kSum);
    terms_and_back<int8_t>(mesh, {-128, 127}, kSum);
    terms_and_back<uint8_t>(mesh, {255, 2}, kSum);
    EXPECT(terms_and_back<float>(mesh, {6, -1.5}, kSum) == std::vector<float>{2, -0.5});
    for (const ReduceOp op : {kAvg, kMin, kMax, kBitAnd, kBitOr}) {
      EXPECT(terms_and_back<int64_t>(mesh, {7, 1}, op) == Longs{7, 1});
    }
    EXPECT(terms_and_back<int64_t>(mesh, {7}, kProduct) == Longs{first ? 7 : 1});
    EXPECT(terms_and_back<int64_t>(mesh, {7}, kBitXor) == Longs{first ? 7 : 0});

    const Array whole = pattern({1000}, 3);
    const std::vector<float> back =
        values_of<float>(ok(full_tensor(redistribute(sharded(whole, mesh, {kR}), {Partial()}))));
    for (size_t index = 0; index < back.size(); ++index) {
      EXPECT(std::abs(back[index] - whole.values[index]) <= 3 * 0x1p-24F * whole.values[index]);
    }
  });
}

TEST_CASE("Field fault 9: shards and sources follow the mesh's order of ranks", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const std::vector<int> order{2, 0, 3, 1};
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 4}}, {.ranks = order}));
    const Tensor id = tensor_of<int>({world.rank()});
    EXPECT(values_of<int>(ok(full_tensor(DTensor::from_local(id, mesh, {Shard(0)})))) == order);

    const int base = 10 * world.rank();
    const DTensor spread = ok(
        distribute_tensor(tensor_of<int>({base, base + 1, base + 2, base + 3}), mesh, {Shard(0)}));
    EXPECT(values_of<int>(spread.to_local()) == std::vector{20 + ok(mesh.coordinate("tp"))});
    EXPECT(ok(spread.shard_of(2)).offset == Shape{0});
  });
}

TEST_CASE("unshard keeps one mesh dim, under any number of others", "[host]") {
  on_ranks(8, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"ddp", 2}, {"fsdp", 2}, {"tp", 2}}));
    const Array whole = pattern({7, 5}, 2);
    for (const PlacementList& from : std::vector<PlacementList>{{kR, Shard(0), Shard(1)},
                                                                {kR, Shard(0), Shard(0)},
                                                                {kR, StridedShard(0, 2), Shard(0)},
                                                                {Shard(0), Shard(0), kR}}) {
      const PlacementList to{kR, kR, from[2]};
      const DTensor y = ok(unshard(sharded(whole, mesh, from), "tp"));
      EXPECT(y.placements() == to);
      expect_tensor(y.to_local(), piece_of(whole, mesh, to));
    }
    expect_error(unshard(sharded(whole, mesh, {kR, kR, kR}), "cp"), kRefused, {"unshard at", "cp"});
  });
}

TEST_CASE("A cast for transport comes before the gather or the reduction", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    for (const Shape& shape : {Shape{5, 3}, Shape{300, 402}}) {
      const Array whole = pattern(shape, 4);
      Array rounded = whole;
      for (float& value : rounded.values) value = static_cast<float>(BFloat16::from(value));
      for (const PlacementList& to : std::vector<PlacementList>{{kR}, {Shard(0)}, {Shard(1)}}) {
        const DTensor y =
            ok(redistribute(sharded(whole, mesh, {Shard(0)}), to, {.dtype = DType::kBFloat16}));
        EXPECT(y.dtype() == DType::kBFloat16);
        expect_tensor(ok(y.to_local().to(DType::kFloat32)), piece_of(rounded, mesh, to));

        // The sum needs more bits than the terms have.
        const Tensor term = ok(ok(owned(whole).transpose(0, 1)).to(DType::kBFloat16));
        const DTensor terms = ok(DTensor::from_local(ok(term.transpose(0, 1)), mesh, {Partial()}));
        expect_tensor(ok(redistribute(terms, to, {.dtype = DType::kFloat32})).to_local(),
                      piece_of(sum({rounded, rounded, rounded}), mesh, to));
      }
    }
    expect_error(tensor_of<int>({1}).to(DType::kFloat32), kRefused, {"cannot cast int32"});
  });
}

TEST_CASE("redistribute does not block, and chains on a pending result", "[ranks2]") {
  const Array whole = pattern({5, 3}, 5);
  std::atomic<bool> released = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    if (world.rank() == 1) wait_until([&] { return released.load(); });
    const Future<DTensor> spread = distribute_tensor(owned(whole), mesh, {Shard(0)}, {.source = 1});
    const Future<DTensor> same = redistribute(spread, {Shard(0)});
    const Future<Tensor> full = full_tensor(redistribute(same, {Shard(1)}));
    EXPECT(world.rank() == 1 || (!spread.ready() && !same.ready() && !full.ready()));
    EXPECT(full.shape() == Dims(whole.shape));
    released = true;
    expect_tensor(ok(full), whole);
    expect_tensor(ok(same.wait_on({})).to_local(), piece_of(whole, mesh, {Shard(0)}));
    EXPECT(ok(same).to_local().data() == ok(spread).to_local().data());
    const Future<DTensor> continued = same.then([](DTensor x) { return x; });
    expect_tensor(ok(full_tensor(continued)), whole);
  });
}

TEST_CASE("A dropped redistribute finishes before its mesh has gone", "[ranks2]") {
  const Array whole = pattern({6, 2}, 6);
  std::atomic<bool> queued = false;
  std::atomic<bool> peer_called = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    {
      const DTensor x = sharded(whole, line_of(world), {Shard(0)});
      if (world.rank() == 1) {
        wait_until([&] { return queued.load(); });
        peer_called = true;
      }
      const Future<DTensor> y = redistribute(redistribute(x, {Shard(1)}), {kR});
      queued = true;
      if (world.rank() == 1) expect_tensor(ok(y).to_local(), whole);
    }
    EXPECT(peer_called.load());
  });
}

TEST_CASE("A result neither aliases borrowed memory nor keeps a whole replica", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const Array whole = pattern({64, 64}, 8);
    const DTensor x = ok(DTensor::from_local(borrowed(whole), mesh, {kR}));
    EXPECT(!ok(redistribute(x, {kR})).to_local().is_borrowed());
    const DTensor own = sharded(whole, mesh, {kR});
    EXPECT(ok(redistribute(own, {Shard(0)})).to_local().data() != own.to_local().data());
  });
}

TEST_CASE("A rank whose operand failed never slips a call behind the others", "[ranks2]") {
  const Array whole = pattern({4, 4}, 9);
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const DTensor good = sharded(whole, mesh, {Shard(0)});
    const Tensor piece = world.rank() == 1 ? owned(whole) : good.to_local();
    const auto skipped = full_tensor(
        DTensor::from_local(piece, mesh, {Shard(0)}, {.shape = whole.shape, .agree = false}));
    expect_error(skipped, world.rank() == 1 ? kRefused : kDisagreed, {"holds a piece"});
    expect_error(full_tensor(good), kDisagreed);
  });
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const Tensor piece = world.rank() == 1 ? meta(whole.shape) : owned(whole);
    // Rank 1's slice is refused at once, in a group that rank 0 is not in.
    const DTensor x = ok(DTensor::from_local(piece, mesh, {kR}));
    const auto chained = full_tensor(redistribute(x, {Shard(0)}));
    expect_error(chained, world.rank() == 1 ? kRefused : kDisagreed, {"meta tensor"});
  });
}

absl::StatusOr<DTensor> copy_unless(bool fails, const DTensor& x) {
  return elementwise({x}, [&](absl::Span<const Tensor> pieces) -> absl::StatusOr<Tensor> {
    if (fails) return absl::OutOfRangeError("a bad element");
    return pieces[0];
  });
}

TEST_CASE("An elementwise that fails on one rank keeps its place", "[ranks2]") {
  const int fault = GENERATE(0, 1, 2, 3);
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const DTensor x = sharded(pattern({4, 4}, 1), mesh, {Shard(0)});
    const DTensor other = sharded(pattern({4, 6}, 1), mesh, {Shard(0)});
    const auto first = [](absl::Span<const Tensor> pieces) { return pieces[0]; };
    const auto fail = [&] {
      if (fault == 0) return copy_unless(true, x).status();
      if (fault == 1) return elementwise({x, other}, first).status();
      if (fault == 2) {
        return elementwise({absl::StatusOr<DTensor>(absl::NotFoundError("no batch")), x}, first)
            .status();
      }
      try {
        return elementwise({x}, [](auto) -> Tensor { throw std::range_error("too far"); }).status();
      } catch (const std::range_error&) {
        return absl::UnknownError("caught");
      }
    };
    if (world.rank() == 1) EXPECT(!fail().ok());
    const char* causes[] = {"a bad element", "[4, 6]", "no batch", "threw too far"};
    expect_error(full_tensor(copy_unless(false, x)), kDisagreed, {"rank 1", causes[fault]});
  });
}

TEST_CASE("Refusals of different calls that move no data do not match", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const DTensor x = sharded(pattern({4, 4}, 1), line_of(world), {Shard(0)});
    EXPECT(!copy_unless(true, x).ok());
    ok(full_tensor(x));
    const absl::StatusOr<DTensor> first = copy_unless(world.rank() == 0, x);
    const absl::StatusOr<DTensor> second = copy_unless(world.rank() == 1, x);
    expect_error(full_tensor(first.ok() ? first : second), kDisagreed, {"a bad element"});
  });
}

TEST_CASE("Placements that one rank refuses, or that ranks disagree on, fail all", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const Array whole = pattern({4, 4}, 9);
    const DTensor x = sharded(whole, line_of(world), {Shard(0)});
    expect_error(redistribute(x, {Shard(2)}), kRefused, {"redistribute at", "out of range"});
    expect_error(redistribute(x, {kR, kR}), kRefused, {"not 2"});
    expect_tensor(ok(full_tensor(x)), whole);

    const bool odd = world.rank() == 1;
    expect_error(redistribute(x, {Shard(odd ? 2 : 1)}), odd ? kRefused : kDisagreed,
                 {"dim 2 is out of range"});
  });
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const DTensor x = sharded(pattern({4, 4}, 9), line_of(world), {Partial()});
    expect_error(redistribute(x, {Shard(world.rank())}), kDisagreed, {"S(0)", "S(1)"});
  });
}

}  // namespace
}  // namespace funcol::test
