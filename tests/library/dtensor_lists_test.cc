// The calls that take a list of DTensors: redistribute, unshard and norm.
#include <absl/time/clock.h>

#include <bit>
#include <cmath>
#include <random>
#include <vector>

#include "sharded.h"
#include "support/catch.h"
#include "support/float_modes.h"
#include "support/random_placements.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

// The whole 2x2 mesh first, and then slices of it and meshes that leave ranks out.
std::vector<DeviceMesh> meshes_of_four(const ProcessGroup& world) {
  const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
  return {mesh,
          ok(mesh.flatten("all")),
          ok(DeviceMesh::create(world, {{"x", 3}}, {.ranks = {3, 0, 1}})),
          ok(DeviceMesh::create(world, {{"y", 1}}, {.ranks = {2}})),
          ok(mesh.slice({"tp"})),
          ok(mesh.slice({"dp"}))};
}

Shape any_shape(std::mt19937& random) {
  const Shape shapes[] = {{}, {8}, {7}, {8, 4}, {5, 6}, {0, 3}, {2, 3, 4}, {60, 50}};
  return shapes[random() % std::size(shapes)];
}

TEST_CASE("A list gives what a call for each tensor would", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const std::vector<DeviceMesh> meshes = meshes_of_four(world);
    std::mt19937 random(3);
    for (int trial = 0; trial < (on_gpus() ? 2 : at_scale(8)); ++trial) {
      std::vector<Array> wholes;
      std::vector<DTensor> tensors;
      std::vector<DTensorSpec> specs;
      std::vector<DTensorSpec> replicas;
      for (int index = 0; index < 40; ++index) {
        // One tensor is large enough for a transfer of its own.
        const Shape shape = index == 9 && trial == 0 ? Shape{1030, 512} : any_shape(random);
        const size_t from = random() % meshes.size();
        // A slice is another mesh on each rank, so its tensors stay on it.
        const DeviceMesh& target = meshes[from >= 4 || random() % 2 == 0 ? from : random() % 4];
        const Array& whole = wholes.emplace_back(pattern(shape, index));
        tensors.push_back(
            sharded(whole, meshes[from], random_placements(shape, meshes[from], random)));
        if (index % 5 == 0) {
          tensors.back() = ok(redistribute(tensors.back(), tensors.back().placements(),
                                           {.dtype = DType::kFloat64}));
        }
        specs.push_back({target, random_placements(shape, target, random)});
        std::ranges::replace_if(specs.back().placements, &Placement::is_partial, Placement());
        replicas.push_back({target, PlacementList(target.ndim())});
      }
      const Future<std::vector<DTensor>> moved = redistribute(tensors, specs);
      const std::vector<DTensor> chained =
          ok(redistribute(moved, replicas, {.dtype = DType::kFloat32}));
      const std::vector<DTensor> results = ok(moved);
      for (size_t index = 0; index < wholes.size(); ++index) {
        const auto& [mesh, placements] = specs[index];
        const DTensor& result = results[index];
        EXPECT(result.mesh() == mesh && result.placements() == placements);
        EXPECT(result.dtype() == tensors[index].dtype() && result.to_local().is_contiguous());
        expect_tensor(ok(result.to_local().to(DType::kFloat32)),
                      piece_of(wholes[index], mesh, placements));
        expect_tensor(chained[index].to_local(),
                      piece_of(wholes[index], mesh, replicas[index].placements));
      }
    }
  });
}

TEST_CASE("Many gradients, even and uneven, take one call each way", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    std::vector<Array> wholes;
    std::vector<DTensor> gradients;
    for (int index = 0; index < (on_gpus() ? 30 : 300); ++index) {
      wholes.push_back(pattern({index % 9, 6}, index));
      gradients.push_back(sharded(wholes.back(), mesh, {Partial(), Shard(1)}));
    }
    const TraceScope scope;
    const Future<std::vector<DTensor>> shards = redistribute(gradients, {Shard(0), Shard(1)});
    const std::vector<DTensor> gathered = ok(unshard(shards, "tp"));
    EXPECT(scope.trace().calls().size() == 2);
    for (size_t index = 0; index < wholes.size(); ++index) {
      expect_tensor(gathered[index].to_local(),
                    piece_of(wholes[index], mesh, {Replicate(), Shard(1)}));
    }
  });
}

TEST_CASE("A list takes futures, views and borrowed pieces, and aliases no borrowed one",
          "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}));
    const Array whole = pattern({4, 4}, 1);
    const DTensor own = sharded(whole, mesh, {Replicate()});
    const DTensor lent = ok(DTensor::from_local(borrowed(whole), mesh, {Replicate()}));
    const DTensor turned =
        ok(ok(redistribute(ok(own.transpose(0, 1)), {Replicate()})).transpose(0, 1));
    const std::vector<DTensor> results =
        ok(redistribute({own, lent, turned, redistribute(own, {Shard(0)})}, {Replicate()}));
    for (const DTensor& result : results) {
      expect_tensor(result.to_local(), whole);
      EXPECT(!result.to_local().is_borrowed() && result.to_local().is_contiguous());
    }
    EXPECT(results[0].to_local().data() == own.to_local().data());
    EXPECT(ok(redistribute({own, own}, {Replicate()})).size() == 2);
    EXPECT(ok(redistribute(std::vector<DTensor>(), {Replicate()})).empty());
  });
}

TEST_CASE("One bad tensor refuses its list, and ranks with different lists fail", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}));
    const DTensor matrix = sharded(pattern({4, 4}, 1), mesh, {Shard(0)});
    const DTensor vector = sharded(pattern({4}, 1), mesh, {Shard(0)});
    const Future<std::vector<DTensor>> bad = redistribute({matrix, vector}, {Shard(1)});
    expect_error(unshard(bad, "tp"), kRefused, {"tensor 1", "out of range"});
    expect_error(redistribute({matrix, vector}, {matrix.spec()}), kRefused,
                 {"1 specs for 2 tensors"});
    ok(redistribute({matrix, vector}, {vector.spec(), matrix.spec()}));
    expect_error(redistribute({matrix, world.rank() == 0 ? matrix : vector}, {Replicate()}),
                 kDisagreed, {"#1 to bring float32[4]"});
  });
}

TEST_CASE("Ranks that move different tensors of one shape fail", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}));
    const DTensor x = sharded(pattern({4}, 1), mesh, {Shard(0)});
    std::vector<DTensorSpec> specs(2, x.spec());
    specs[world.rank()].placements = {Replicate()};
    expect_error(redistribute({x, x}, specs), kDisagreed, {"#0 to bring", "#1 to bring"});
  });
}

TEST_CASE("A failed list has not finished while a step still reads borrowed memory", "[host]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh sound = ok(DeviceMesh::create(world, {{"a", 2}}));
    const DeviceMesh failed = ok(DeviceMesh::create(world, {{"b", 2}}));
    const Array whole = pattern({1 << 16}, 1);
    const DTensor lent = ok(DTensor::from_local(borrowed(whole), sound, {Shard(0)}));
    const DTensor other = sharded(whole, failed, {Shard(0)});
    ok(status_of(barrier(world)));
    failed.abort("enough");
    if (world.rank() == 1) ok(status_of(barrier(world)));
    const Future<std::vector<DTensor>> moved = redistribute({lent, other}, {Replicate()});
    if (world.rank() == 0) {
      absl::SleepFor(absl::Milliseconds(20));
      EXPECT(!moved.ready());
      ok(status_of(barrier(world)));
    }
    expect_error(moved, absl::StatusCode::kAborted, {"enough"});
  });
}

TEST_CASE("A dry run takes a norm of results that have no values", "[host]") {
  const DeviceMesh mesh = ok(DeviceMesh::create(ok(init_dry_run(0, 4)), {{"dp", 4}}));
  const Future<DTensor> x = distribute_tensor(meta({8, 2}), mesh, {Partial()});
  CHECK(ok(norm({x, redistribute(x, {Shard(0)})}, mesh)) == 0);
}

double model_norm(const std::vector<Array>& arrays, double order) {
  double total = 0;
  for (const Array& array : arrays) {
    for (const double value : array.values) {
      total = std::isinf(order) ? std::max(total, std::abs(value))
                                : total + std::pow(std::abs(value), order);
    }
  }
  return order == 2 ? std::sqrt(total) : total;
}

TEST_CASE("A norm counts each element once, whatever the placements and meshes", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const std::vector<DeviceMesh> meshes = meshes_of_four(world);
    std::mt19937 random(9);
    for (const double order : {1.0, 2.0, double{INFINITY}}) {
      std::vector<Array> wholes;
      std::vector<DTensor> tensors;
      for (int index = 0; index < 30; ++index) {
        Array& whole = wholes.emplace_back(pattern(any_shape(random), index));
        for (float& value : whole.values) value -= 3000;
        const DeviceMesh& mesh = meshes[index % meshes.size()];
        tensors.push_back(sharded(whole, mesh, random_placements(whole.shape, mesh, random)));
      }
      // The sums are of whole numbers, and so exact.
      EXPECT(ok(norm(tensors, meshes[0], {.order = order})) == model_norm(wholes, order));
    }
  });
}

TEST_CASE("A norm's bits depend on neither the processor nor the thread's mode", "[host]") {
  on_ranks(1, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 1}}));
    const auto norm_of = [&](const std::vector<double>& values) {
      const Tensor piece = ok(Tensor::from_values<double>(values, {std::ssize(values)}));
      return std::bit_cast<uint64_t>(
          ok(norm({DTensor::from_local(piece, mesh, {Shard(0)})}, mesh)));
    };
    for (const FloatMode mode : unusual_float_modes()) {
      const ScopedFloatMode scope(mode);
      // A fused multiply-add would give another last bit.
      EXPECT(norm_of({0.25, 0x1.999999999999ap-4}) ==
             std::bit_cast<uint64_t>(0x1.13b86ea20ae5dp-2));
      // The square is subnormal.
      EXPECT(norm_of({0x1p-530}) == std::bit_cast<uint64_t>(0x1p-530));
    }
  });
}

TEST_CASE("A norm is one collective, in float64, in which NaN wins", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}));
    const Array huge = {{4}, {0x3p100F, 0, 0, -0x4p100F}};
    const Future<DTensor> brief =
        redistribute(sharded(huge, mesh, {Replicate()}), {Shard(0)}, {.dtype = DType::kBFloat16});
    const TraceScope scope;
    EXPECT(ok(norm({brief}, mesh)) == 0x5p100);
    EXPECT(scope.trace().calls().size() == 1);
    EXPECT(ok(norm({}, mesh)) == 0);
    for (const double order : {2.0, double{INFINITY}}) {
      const DTensor bad = sharded({{4}, {1, NAN, 3, 4}}, mesh, {Shard(0)});
      EXPECT(std::isnan(ok(norm({bad, brief}, mesh, {.order = order}))));
    }
    expect_error(norm({brief}, mesh, {.order = 3}), kRefused, {"norm at", "order is 3"});
    expect_error(norm({DTensor::from_local(tensor_of<int>({1}), mesh, {Shard(0)})}, mesh), kRefused,
                 {"tensor 0 is int32"});
    expect_error(norm({brief}, mesh, {.order = 1.0 + world.rank()}), kRefused,
                 {"different options"});
    expect_error(world.rank() == 0 ? norm({brief}, mesh) : norm({}, mesh), kRefused,
                 {"only 1 list them"});
    expect_error(world.rank() == 0 ? norm({brief}, mesh) : norm({brief, brief}, mesh), kRefused,
                 {"list different tensors"});
  });
}

TEST_CASE("The stages of a pipeline are summed if they are named, and else an error", "[host]") {
  on_ranks(8, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"pp", 2}, {"tp", 2}}));
    const int stage = ok(mesh.coordinate("pp"));
    const std::vector<Array> wholes = patterns(5, {6, 3});
    const DTensor tied = sharded(wholes[4], mesh, {Replicate(), Replicate(), Shard(0)});
    const std::vector<DTensor> own = {
        sharded(wholes[stage], ok(mesh.slice({"dp", "tp"})), {Shard(0), Replicate()}),
        sharded(wholes[2 + stage], ok(mesh.slice({"tp"})), {Shard(1)}), tied};
    EXPECT(ok(norm(own, mesh, {.stage_dim = "pp"})) == model_norm(wholes, 2));
    expect_error(norm(own, mesh), kRefused, {"rank 0's tensors", "rank 2's", "options.stage_dim"});
    expect_error(norm(own, mesh, {.stage_dim = "stage"}), kRefused, {"no dim \"stage\""});
    expect_error(norm({tied}, ok(mesh.slice({"tp"}))), kRefused, {"not within"});
  });
}

}  // namespace
}  // namespace funcol::test
