// Moves from one mesh to another, and ranks that a mesh leaves out.
#include <numeric>
#include <random>
#include <vector>

#include "sharded.h"
#include "support/catch.h"
#include "support/random_placements.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

DeviceMesh line_on(const ProcessGroup& parent, const std::vector<int>& ranks) {
  return ok(DeviceMesh::create(parent, {{"x", kInferSize}}, {.ranks = ranks}));
}

// Each rank's bytes for other ranks, in one move.
std::vector<int64_t> bytes_sent(const ProcessGroup& world, const DTensor& x, const DeviceMesh& mesh,
                                Placements to) {
  int64_t sent = 0;
  {
    const TraceScope scope;
    ok(redistribute(x, mesh, to));
    for (const GroupTotals& totals : scope.trace().totals()) sent += totals.bytes_sent;
  }
  return values_of<int64_t>(ok(all_gather_tensor(tensor_of<int64_t>({sent}), 0, world)));
}

void check_random_moves(int size, const std::vector<Shape>& shapes, int trials) {
  on_ranks(size, [&](const ProcessGroup& world) {
    std::mt19937 random(5);
    std::vector<DeviceMesh> meshes;
    for (const int ranks : {1, 2, 2, 3, 4, size}) {
      std::vector<int> order(size);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, random);
      order.resize(ranks);
      const DeviceMesh line = line_on(world, order);
      meshes.push_back(ranks < 4 ? line : ok(line.unflatten("x", {{"dp", 2}, {"tp", kInferSize}})));
    }
    for (int trial = 0; trial < trials; ++trial) {
      const Array whole = pattern(shapes[trial % shapes.size()], trial);
      const DeviceMesh& source = meshes[random() % meshes.size()];
      const DeviceMesh& target = meshes[random() % meshes.size()];
      if (source == target) continue;
      const DTensor x = sharded(whole, source, random_placements(whole.shape, source, random));
      const PlacementList to = random_placements(whole.shape, target, random);
      const DType dtype = random() % 2 == 0 ? DType::kFloat32 : DType::kFloat64;
      const DTensor y = ok(redistribute(x, target, to, {.dtype = dtype}));
      EXPECT(y.mesh() == target && y.placements() == to && y.shape() == x.shape());
      EXPECT(y.dtype() == dtype && y.device() == x.device());
      expect_tensor(ok(y.to_local().to(DType::kFloat32)), divided_piece_of(whole, target, to));
    }
  });
}

TEST_CASE("Random moves between meshes of 6 ranks or fewer", "[host]") {
  check_random_moves(6, {{12, 7}, {}, {1}, {4, 0}, {6, 4, 10}}, at_scale(160));
  check_random_moves(6, {{360, 250}, {3, 30000}}, at_scale(24));
}

TEST_CASE("Random moves between meshes of 4 ranks or fewer", "[ranks4]") {
  check_random_moves(4, {{12, 7}, {}, {6, 4, 10}, {150, 250}}, at_scale(40));
}

TEST_CASE("Each byte reaches a rank once, and replicas share the sending", "[host]") {
  on_ranks(6, [](const ProcessGroup& world) {
    using Sent = std::vector<int64_t>;
    const DeviceMesh four = line_on(world, {0, 1, 2, 3});
    const DeviceMesh two = line_on(world, {4, 5});
    const DeviceMesh last = line_on(world, {5});
    const DeviceMesh across = line_on(world, {3, 4});
    constexpr int64_t kQuarter = 256 * 256;
    const Array whole = pattern({256, 256}, 1);
    const DTensor replicas = sharded(whole, four, {Replicate()});
    const Sent quarters = {kQuarter, kQuarter, kQuarter, kQuarter, 0, 0};
    EXPECT(bytes_sent(world, replicas, last, {Replicate()}) == quarters);
    EXPECT(bytes_sent(world, replicas, two, {Shard(1)}) == quarters);
    // Rank 3 needs nothing from the others.
    EXPECT(bytes_sent(world, replicas, across, {Replicate()}) == quarters);
    EXPECT(bytes_sent(world, sharded(whole, four, {Shard(0)}), across, {Shard(0)}) ==
           Sent{kQuarter, kQuarter, kQuarter, kQuarter, 0, 0});
    EXPECT(bytes_sent(world, sharded(whole, two, {Shard(0)}), across, {Shard(0)}) ==
           Sent{0, 0, 0, 0, 2 * kQuarter, 2 * kQuarter});
    // Pieces too small to divide come from each replica in turn.
    EXPECT(bytes_sent(world, sharded(pattern({4}, 1), two, {Replicate()}), four, {Shard(0)}) ==
           Sent{0, 0, 0, 0, 8, 8});
  });
}

TEST_CASE("A rank outside a mesh holds an empty piece, and runs the same code", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const DeviceMesh trainer = line_on(world, {0, 1});
    const DeviceMesh server = line_on(world, {2});
    const Array whole = pattern({5, 4}, 2);
    const Future<DTensor> spread = distribute_tensor(
        world.rank() == 0 ? owned(whole) : meta(whole.shape), trainer, {Shard(0)});
    const DTensor x = ok(elementwise({redistribute(spread, {Shard(1)})},
                                     [](absl::Span<const Tensor> pieces) { return pieces[0]; }));
    const Tensor full = ok(full_tensor(unshard(ok(x.transpose(0, 1)), "x")));
    EXPECT(shape_of(full.shape()) == (world.rank() == 2 ? Shape{0, 0} : Shape{4, 5}));
    EXPECT(x.shard().shape == shape_of(x.to_local().shape()) && shape_of(x.shape()) == whole.shape);

    const Future<DTensor> served = redistribute(x, server, {Replicate()});
    expect_tensor(ok(served).to_local(), piece_of(whole, server, {Replicate()}));
    expect_tensor(ok(redistribute(served, trainer, {Shard(0)})).to_local(),
                  piece_of(whole, trainer, {Shard(0)}));
    const DTensor gradient = ok(redistribute_adjoint(served, trainer, {Partial()}));
    EXPECT(gradient.mesh() == trainer && gradient.placements()[0] == Replicate());
    expect_tensor(gradient.to_local(), piece_of(whole, trainer, {Replicate()}));
    DTensor written = x;
    ok(written.copy_from(owned(pattern({1, 1}, 3)), {2, 0}));
    if (world.rank() == 2) {
      expect_error(DTensor::from_local(full, trainer, {Shard(0)}), kRefused,
                   {"not in the mesh", "shape must be given"});
    }
  });
}

TEST_CASE("A rank in neither mesh need not call", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const DeviceMesh first = line_on(world, {0});
    const DeviceMesh second = line_on(world, {1});
    const Array whole = pattern({3}, 2);
    if (world.rank() != 2) {
      expect_tensor(
          ok(redistribute(sharded(whole, first, {Shard(0)}), second, {Shard(0)})).to_local(),
          piece_of(whole, second, {Shard(0)}));
    }
    expect_usable(world);
  });
}

TEST_CASE("A piece that moves whole is not changed by a write on either side", "[host]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh first = line_on(world, {0});
    const DeviceMesh second = line_on(world, {1});
    const Array whole = pattern({1 << 18}, 2);
    for (const int writer : {0, 1}) {
      DTensor x = sharded(whole, first, {Shard(0)});
      DTensor y = ok(redistribute(x, second, {Shard(0)}));
      DTensor& own = world.rank() == 0 ? x : y;
      if (world.rank() == writer) ok(own.write<float>([](auto values) { values[7] = -1; }));
      ok(status_of(barrier(world)));
      if (world.rank() != writer) expect_tensor(own.to_local(), whole);
    }
  });
}

TEST_CASE("After a shrink, what the survivors hold moves to their mesh", "[ranks4]") {
  on_failing_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh before = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    const Array whole = pattern({300, 200}, 4);
    const DTensor replicated = sharded(whole, before, {Replicate(), Shard(1)});
    const DTensor unique = sharded(whole, before, {Shard(0), Shard(1)});
    const DTensor terms = sharded(whole, before, {Partial(), Replicate()});
    if (world.rank() == 1) return;
    EXPECT(!status_of(barrier({before, {"dp", "tp"}})).ok());
    const DeviceMesh after =
        ok(DeviceMesh::create(ok(world.shrink({.exclude = {1}})), {{"tp", 3}}));
    expect_error(redistribute(unique, after, {Shard(0)}), kRefused, {"held only by rank 1"});
    expect_error(redistribute(terms, after, {Shard(0)}), kRefused,
                 {"reduced by all ranks", "lacks rank 1"});
    expect_tensor(ok(redistribute(replicated, after, {Shard(0)})).to_local(),
                  piece_of(whole, after, {Shard(0)}));
  });
}

TEST_CASE("A move that all ranks refuse leaves the meshes usable", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh first = line_on(world, {0});
    const DeviceMesh both = line_on(world, {1, 0});
    const Array whole = pattern({4}, 2);
    const DTensor x = sharded(whole, first, {Shard(0)});
    expect_error(redistribute(x, both, {Shard(1)}), kRefused, {"redistribute at", "out of range"});
    expect_error(redistribute(x, both, {Shard(0)}, {.dtype = DType::kInt32}), kRefused, {"cast"});
    expect_error(
        redistribute(absl::StatusOr<DTensor>(absl::NotFoundError("none")), both, {Shard(0)}),
        absl::StatusCode::kNotFound);
    const DeviceMesh own = line_on(*ok(world.subgroup({world.rank()})), {0});
    expect_error(redistribute(sharded(whole, own, {Shard(0)}), both, {Shard(0)}), kRefused,
                 {"MeshOptions::ranks"});
    expect_tensor(ok(full_tensor(redistribute(x, both, {Shard(0)}))), whole);
  });
}

TEST_CASE("Ranks that disagree on a move, or of which one skips it, fail", "[ranks2]") {
  enum class Fault { kOtherPlacement, kBadPlacement, kBareError };
  const Fault fault = GENERATE(Fault::kOtherPlacement, Fault::kBadPlacement, Fault::kBareError);
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh first = line_on(world, {0});
    const DeviceMesh second = line_on(world, {1});
    const DTensor x = sharded(pattern({4, 4}, 2), first, {Shard(0)});
    const bool odd = world.rank() == 0;
    if (odd && fault == Fault::kBadPlacement)
      EXPECT(!redistribute(x, second, {Shard(2)}).wait().ok());
    if (odd && fault == Fault::kBareError) {
      const absl::StatusOr<DTensor> error = absl::NotFoundError("no batch");
      EXPECT(!redistribute(error, second, {Shard(0)}).wait().ok());
    }
    const char* causes[] = {"S(1)", "out of range", "after skipping 1"};
    expect_error(redistribute(x, second, {Shard(odd && fault == Fault::kOtherPlacement ? 1 : 0)}),
                 kDisagreed, {causes[static_cast<int>(fault)]});
  });
}

TEST_CASE("Aborting the target mesh ends a move that waits for the source", "[host]") {
  on_failing_ranks(3, [](const ProcessGroup& world) {
    const DeviceMesh source = line_on(world, {0, 1});
    const DeviceMesh target = line_on(world, {2});
    const DTensor x = sharded(pattern({4}, 2), source, {Shard(0)});
    if (world.rank() != 0) {
      const Future<DTensor> moved = redistribute(x, target, {Shard(0)});
      if (world.rank() == 2) target.abort("enough");
      expect_error(moved, absl::StatusCode::kAborted, {"enough"});
    }
    expect_usable(world);
  });
}

}  // namespace
}  // namespace funcol::test
