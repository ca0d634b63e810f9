#include <algorithm>
#include <future>
#include <limits>
#include <sstream>
#include <string_view>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using Ints = std::vector<int>;
using Names = std::vector<std::string_view>;

// The world ranks of a group, as a collective on it finds them.
Ints members(const Group& group, const ProcessGroup& world) {
  return values_of<int>(ok(all_gather_tensor(tensor_of<int>({world.rank()}), 0, group)));
}

TEST_CASE("A mesh lays ranks out row-major, and infers one size") {
  on_ranks(6, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", kInferSize}, {"tp", 3}}));
    const int row = world.rank() / 3;
    const int column = world.rank() % 3;
    EXPECT(mesh.ndim() == 2 && mesh.size() == 6 && ok(mesh.size("dp")) == 2);
    EXPECT(mesh.shape() == Ints{2, 3} && mesh.names() == Names{"dp", "tp"});
    EXPECT(ok(mesh.dim_index("tp")) == 1);
    EXPECT(ok(mesh.coordinate()) == Ints{row, column} && ok(mesh.coordinate("tp")) == column);
    EXPECT(ok(mesh.coordinate_of(5)) == Ints{1, 2} && ok(mesh.rank_at({1, 0})) == 3);

    EXPECT(members({mesh, "dp"}, world) == Ints{column, column + 3});
    EXPECT(members({mesh, 1}, world) == Ints{3 * row, 3 * row + 1, 3 * row + 2});
    EXPECT(members({mesh, {"dp", "tp"}}, world) == Ints{0, 1, 2, 3, 4, 5});
    EXPECT(members({mesh, {"tp", "dp"}}, world) == Ints{0, 3, 1, 4, 2, 5});
    EXPECT(ok(mesh.group(-1)) == ok(mesh.group("tp")));
    EXPECT(ok(mesh.group(0)).name() == "dp" && ok(mesh.group({"tp", "dp"})).name() == "tp+dp");
  });
}

TEST_CASE("A mesh keeps its ranks in the order given") {
  on_ranks(4, [](const ProcessGroup& world) {
    const Ints order = {2, 0, 3, 1};
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"x", 4}}, {.ranks = order}));
    EXPECT(mesh.ranks() == order && members({mesh, "x"}, world) == order);
    const Tensor id = tensor_of<int>({world.rank()});
    EXPECT(values_of<int>(ok(broadcast(id, 0, {mesh, "x"}))) == Ints{2});
    const Tensor shard = ok(scatter(tensor_of<int>({0, 1, 2, 3}), 0, 0, {mesh, "x"}));
    EXPECT(order[values_of<int>(shard).front()] == world.rank());

    const DeviceMesh square = ok(mesh.unflatten("x", {{"dp", 2}, {"tp", 2}}));
    EXPECT(members({square, "tp"}, world) == (world.rank() % 2 == 0 ? Ints{2, 0} : Ints{3, 1}));
    EXPECT(members({square, "dp"}, world) == (world.rank() >= 2 ? Ints{2, 3} : Ints{0, 1}));
  });
}

TEST_CASE("Views slice, flatten and unflatten by name") {
  on_ranks(8, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"pp", 2}, {"dp", 2}, {"tp", 2}}));
    const int base = world.rank() & 2;
    const DeviceMesh sliced = ok(mesh.slice({"tp", "pp"}));
    EXPECT(sliced.names() == Names{"tp", "pp"});
    EXPECT(sliced.ranks() == Ints{base, base + 4, base + 1, base + 5});
    EXPECT(ok(sliced.coordinate()) == Ints{world.rank() % 2, world.rank() / 4});
    EXPECT(ok(sliced.group("pp")) == ok(mesh.group("pp")));

    const DeviceMesh merged = ok(mesh.flatten({"dp", "tp"}, "stage"));
    const int first = world.rank() & 4;
    EXPECT(merged.shape() == Ints{2, 4} && merged.names() == Names{"pp", "stage"});
    EXPECT(members({merged, "stage"}, world) == Ints{first, first + 1, first + 2, first + 3});
    EXPECT(ok(merged.group("stage")) == ok(mesh.group({"dp", "tp"})));
    EXPECT(ok(merged.unflatten("stage", {{"dp", kInferSize}, {"tp", 2}})) == mesh);
    EXPECT(members({ok(mesh.flatten("all")), 0}, world) == Ints{0, 1, 2, 3, 4, 5, 6, 7});
  });
}

TEST_CASE("Ranks may make different views, in any order and on any thread") {
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    if (world.rank() == 1) ok(mesh.group({"tp", "dp"}));
    auto elsewhere = std::async(std::launch::async, [&] { return ok(mesh.group({"dp", "tp"})); });
    const ProcessGroup all = ok(ok(mesh.flatten("all")).group(0));
    EXPECT(elsewhere.get() == all);
    expect_usable(all);
  });
}

TEST_CASE("A mesh may leave ranks out") {
  on_ranks(3, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"x", kInferSize}}, {.ranks = {2, 0}}));
    EXPECT(mesh.size() == 2 && mesh.contains_this_rank() == (world.rank() != 1));
    EXPECT(ok(mesh.unflatten("x", {{"a", 1}, {"b", 2}})).shape() == Ints{1, 2});
    expect_error(mesh.coordinate_of(1), kRefused, {"rank 1"});
    if (mesh.contains_this_rank()) return EXPECT(members({mesh, "x"}, world) == Ints{2, 0});
    for (const absl::Status& status :
         {mesh.coordinate().status(), mesh.coordinate("x").status(), mesh.group(0).status(),
          mesh.group({"x"}).status(), mesh.slice({"x"}).status(), barrier({mesh, "x"}).wait()}) {
      expect_error(status, absl::StatusCode::kFailedPrecondition, {"rank 1 is not in the mesh"});
    }
  });
}

TEST_CASE("Meshes print, and compare by names, shape and world ranks") {
  on_ranks(4, [](const ProcessGroup& world) {
    const auto square = [](const ProcessGroup& parent, std::string_view name, const Ints& ranks) {
      return ok(DeviceMesh::create(parent, {{"dp", 2}, {name, 2}}, {.ranks = ranks}));
    };
    const DeviceMesh mesh = square(world, "tp", {});
    std::ostringstream printed;
    printed << mesh;
    EXPECT(printed.str() == "DeviceMesh(dp=2, tp=2, ranks=[[0, 1], [2, 3]])");
    EXPECT(mesh == square(world, "tp", {0, 1, 2, 3}));
    EXPECT(mesh != square(world, "cp", {}));
    EXPECT(mesh != square(world, "tp", {0, 1, 3, 2}));
    EXPECT(mesh != ok(DeviceMesh::create(world, {{"dp", 1}, {"tp", 4}})));

    const ProcessGroup reversed = *ok(world.subgroup({3, 2, 1, 0}));
    EXPECT(mesh != square(reversed, "tp", {}));
    EXPECT(mesh == square(reversed, "tp", {3, 2, 1, 0}));
  });
}

TEST_CASE("Each created mesh has groups of its own, with its timeout or the parent's") {
  on_ranks(2, [](const ProcessGroup& world) {
    const auto only_group = [&](const MeshOptions& options) {
      return ok(ok(DeviceMesh::create(world, {{"x", 2}}, options)).group("x"));
    };
    const ProcessGroup plain = only_group({});
    const ProcessGroup patient = only_group({.timeout = absl::Hours(1)});
    EXPECT(plain.timeout() == world.timeout() && patient.timeout() == absl::Hours(1));
    plain.abort();
    expect_usable(patient);
    expect_usable(world);
  });
}

TEST_CASE("A mesh that every rank refuses leaves the parent usable") {
  on_ranks(4, [](const ProcessGroup& world) {
    constexpr int kHuge = std::numeric_limits<int>::max();
    const auto create = [&](absl::Span<const MeshDim> dims, const MeshOptions& options = {}) {
      return DeviceMesh::create(world, dims, options);
    };
    expect_error(create({}), kRefused, {"at least one dim"});
    expect_error(create({{"dp", 3}, {"tp", 2}}), kRefused, {"dp=3, tp=2", "4 ranks"});
    expect_error(create({{"dp", 3}, {"tp", kInferSize}}), kRefused, {"4 ranks"});
    expect_error(create({{"a", kHuge}, {"b", kHuge}, {"c", kHuge}, {"d", 4}}), kRefused);
    expect_error(create({{"dp", kInferSize}, {"tp", kInferSize}}), kRefused, {"only one"});
    expect_error(create({{"dp", -2}, {"tp", -2}}), kRefused, {"\"dp\" has size -2"});
    expect_error(create({{"dp", 0}, {"tp", kInferSize}}), kRefused, {"\"dp\" has size 0"});
    expect_error(create({{"dp", 2}, {"dp", 2}}), kRefused, {"two dims are named \"dp\""});
    expect_error(create({{"", 4}}), kRefused, {"empty"});
    expect_error(create({{"x", 2}}, {.ranks = {0, 4}}), kRefused, {"rank 4"});
    expect_error(create({{"x", 2}}, {.ranks = {1, 1}}), kRefused, {"rank 1 is listed twice"});
    expect_error(create({{"x", 4}}, {.timeout = absl::Seconds(-1)}), kRefused, {"timeout"});
    expect_usable(world);
  });
}

TEST_CASE("Bad views and look-ups are refused with the cause") {
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"pp", 2}, {"dp", 1}, {"tp", 2}}));
    expect_error(barrier({mesh, "ep"}), kRefused, {"no dim \"ep\"", "pp=2, dp=1, tp=2"});
    expect_error(mesh.group(3), kRefused, {"dim 3"});
    expect_error(mesh.group(-4), kRefused, {"dim -4"});
    expect_error(mesh.group({"tp", "tp"}), kRefused, {"twice"});
    expect_error(mesh.slice({}), kRefused, {"at least one dim"});
    expect_error(mesh.flatten({"pp", "tp"}, "x"), kRefused, {"adjacent"});
    expect_error(mesh.flatten({"dp", "pp"}, "x"), kRefused, {"mesh order"});
    expect_error(mesh.flatten({"pp", "dp"}, "tp"), kRefused, {"two dims are named \"tp\""});
    expect_error(mesh.unflatten("tp", {{"a", 2}, {"b", 2}}), kRefused, {"a=2, b=2", "2 ranks"});
    expect_error(mesh.rank_at({0, 1, 0}), kRefused, {"[0, 1, 0]"});
    expect_error(mesh.rank_at({0, 0}), kRefused, {"[0, 0]"});
    expect_usable(ok(mesh.group("tp")));
  });
}

TEST_CASE("Ranks that ask for different meshes are told what each asked for") {
  on_ranks(2, [](const ProcessGroup& world) {
    const SourceLocation where = SourceLocation::current();
    const MeshOptions options = {.ranks = {world.rank(), 1 - world.rank()}};
    expect_error(DeviceMesh::create(world, {{"x", 2}}, options, where), kDisagreed,
                 {"ranks=[0, 1]", "ranks=[1, 0]", file_and_line(where)});
  });
}

TEST_CASE("A mesh that one rank refuses does not hang the others") {
  on_ranks(2, [](const ProcessGroup& world) {
    const bool wrong = world.rank() == 1;
    expect_error(DeviceMesh::create(world, {{"x", wrong ? 3 : 2}}), wrong ? kRefused : kDisagreed,
                 {"x=3"});
  });
}

}  // namespace
}  // namespace funcol::test
