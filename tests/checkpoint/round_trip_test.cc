// What is saved on one mesh and layout loads on any other.
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "file_calls.h"
#include "states.h"
#include "support/random_placements.h"

namespace funcol::test {
namespace {

DTensor replicated(const Tensor& tensor, const DeviceMesh& mesh) {
  return ok(DTensor::from_local(ok(tensor.to(test_device())), mesh, {Replicate()}));
}

std::string bytes_of(const Tensor& tensor) {
  const Tensor on_host = ok(ok(tensor.to(Device::cpu())).contiguous());
  return on_host.nbytes() == 0
             ? ""
             : std::string(static_cast<const char*>(on_host.data()), on_host.nbytes());
}

}  // namespace

TEST_CASE("random layouts load as other layouts, on other meshes", "[ranks4]") {
  const TemporaryDirectory folder;
  const std::vector<Shape> shapes = {{},   {0},       {3, 0, 2},  {1},
                                     {37}, {13, 301}, {6, 7, 50}, {5, 9001}};
  on_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh meshes[] = {line_of(world),
                                 ok(DeviceMesh::create(world, {{"x", 2}, {"y", 2}})),
                                 ok(DeviceMesh::create(world, {{"x", 3}}, {.ranks = {3, 1, 2}}))};
    std::mt19937 random(1);
    for (const DeviceMesh& from : meshes) {
      StateDict state;
      for (int index = 0; index < 3 * std::ssize(shapes); ++index) {
        const Shape& shape = shapes[index % shapes.size()];
        state.emplace(text(index),
                      sharded(pattern(shape, index), from, random_placements(shape, from, random)));
      }
      ok(save_checkpoint(folder.path(), state, world));
      const Checkpoint checkpoint = ok(Checkpoint::open(folder.path(), world));
      EXPECT(checkpoint.names().size() == state.size());
      for (const auto& [name, saved] : state) {
        const Shape shape = shape_of(saved.shape());
        EXPECT(ok(checkpoint.meta_tensor(name)).shape() == saved.shape());
        for (const DeviceMesh& to : meshes) {
          const PlacementList placements = random_placements(shape, to, random);
          const DTensor loaded =
              ok(checkpoint.load(name, to, placements, {.device = test_device()}));
          expect_tensor(loaded.to_local(),
                        divided_piece_of(pattern(shape, std::stoi(name)), to, placements));
        }
      }
    }
  });
}

TEST_CASE("every dtype of safetensors, and any text as a name, comes back", "[ranks1]") {
  const TemporaryDirectory folder;
  on_ranks(1, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const std::string odd = std::string("\"\\/../\né€😀") + '\0';
    StateDict state;
    std::mt19937 random(2);
    for (int number = 0; number <= static_cast<int>(DType::kComplex64); ++number) {
      const auto dtype = static_cast<DType>(number);
      std::string bytes(131 * element_size(dtype), '\0');
      for (char& byte : bytes) byte = static_cast<char>(random() % (number == 0 ? 2 : 256));
      state.emplace(number == 0 ? "" : text(odd, dtype),
                    replicated(ok(Tensor::from_bytes(bytes, {131}, dtype)), mesh));
    }
    ok(save_checkpoint(folder.file("a/b/"), state, world, {.metadata = {{odd, odd}}}));
    const Checkpoint checkpoint = ok(Checkpoint::open(folder.file("a/b"), world));
    EXPECT(checkpoint.metadata() == std::map<std::string, std::string>{{odd, odd}});
    for (const auto& [name, saved] : state) {
      const DTensor loaded = ok(checkpoint.load(name, mesh, {Shard(0)}, {.device = test_device()}));
      EXPECT(loaded.dtype() == saved.dtype() && loaded.device() == saved.device());
      EXPECT(bytes_of(loaded.to_local()) == bytes_of(saved.to_local()));
    }
    ok(save_checkpoint(folder.file("a/b"), {}, world));
    EXPECT(ok(Checkpoint::open(folder.file("a/b"), world)).names().empty());
  });
}

TEST_CASE("strided and borrowed pieces larger than the buffers are saved, and cast", "[ranks1]") {
  const TemporaryDirectory folder;
  on_ranks(1, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const Tensor base = borrowed(pattern({1031, 1033}, 1));
    const StateDict state = {
        {"borrowed", replicated(base, mesh)},
        {"turned", replicated(ok(base.transpose(0, 1)), mesh)},
        {"expanded", replicated(ok(ok(base.narrow(0, 3, 1)).expand({5, 1033})), mesh)}};
    ok(save_checkpoint(folder.path(), state, world));
    const Checkpoint checkpoint = ok(Checkpoint::open(folder.path(), world));
    for (const auto& [name, saved] : state) {
      for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
        const DTensor loaded =
            ok(checkpoint.load(name, mesh, {Shard(1)}, {.device = test_device(), .dtype = dtype}));
        EXPECT(bytes_of(loaded.to_local()) == bytes_of(ok(saved.to_local().to(dtype))));
      }
    }
    expect_error(checkpoint.load("turned", mesh, {Shard(1)}, {.dtype = DType::kInt32}), kRefused);
  });
}

TEST_CASE("replicas and copies are written once, and share the writing", "[ranks4]") {
  const TemporaryDirectory folder;
  const Array large = pattern({1030, 1024}, 1);
  const Array small = pattern({64, 256}, 2);
  on_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    const DeviceMesh slice = ok(mesh.slice({"tp"}));
    const int dp = ok(mesh.coordinate("dp"));
    StateDict state = {{"large", sharded(large, mesh, {Replicate(), Replicate()})},
                       {"copy", sharded(large, slice, {Shard(1)})},
                       {"tied", sharded(small, slice, {Shard(dp)})},
                       {text("stage", dp), sharded(pattern({5}, dp), slice, {Shard(0)})}};
    for (int index = 0; index < 16; ++index) {
      state.emplace(text(index), sharded(small, mesh, {Replicate(), Replicate()}));
    }
    ok(save_checkpoint(folder.path(), state, world, {.metadata = {{text("key", dp), "v"}}}));
    const Checkpoint checkpoint = ok(Checkpoint::open(folder.path(), world));
    EXPECT(checkpoint.metadata().size() == 2);
    expect_loads(checkpoint, "large", large, mesh, {Shard(1), Shard(1)});
    expect_loads(checkpoint, "copy", large, slice, {Shard(0)});
    expect_loads(checkpoint, "tied", small, slice, {Replicate()});
    expect_loads(checkpoint, text("stage", 1 - dp), pattern({5}, 1 - dp), slice, {Shard(0)});
  });
  const auto quarter = static_cast<double>(2 * large.values.size() + 17 * small.values.size());
  // A rank that writes two pieces of "tied" has two files.
  std::map<std::string, double> by_rank;
  for (const fs::path file : files_in(folder.path(), ".safetensors")) {
    by_rank[file.stem().string().substr(0, std::strlen("rank-00000"))] += fs::file_size(file);
  }
  CHECK(by_rank.size() == 4);
  for (const auto& [rank, bytes] : by_rank) CHECK(std::abs(bytes / quarter - 1) < 0.04);
}

TEST_CASE("a rank reads little more than its own bytes, from rows to columns and back", "[host]") {
  const TemporaryDirectory folder;
  const Array whole = pattern({256, 4100}, 1);
  on_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const StateDict state = {{"rows", sharded(whole, mesh, {Shard(0)})},
                             {"columns", sharded(whole, mesh, {Shard(1)})}};
    ok(save_checkpoint(folder.path(), state, world));
    const Checkpoint checkpoint = ok(Checkpoint::open(folder.path(), world));
    for (const std::string& name : checkpoint.names()) {
      for (const int dim : {0, 1}) {
        const int64_t before = bytes_read();
        expect_loads(checkpoint, name, whole, mesh, {Shard(dim)});
        const int64_t own = std::ssize(whole.values);
        EXPECT(bytes_read() - before >= own && bytes_read() - before < own * 6 / 5);
      }
    }
  });
}

}  // namespace funcol::test
