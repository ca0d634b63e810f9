// What the tests of checkpoints share.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "base/status.h"
#include "library/sharded.h"
#include "support/catch.h"
#include "support/ranks.h"
#include "support/temporary_directory.h"

namespace funcol::test {

namespace fs = std::filesystem;
using detail::text;

inline constexpr absl::StatusCode kDamaged = absl::StatusCode::kDataLoss;

inline DeviceMesh line_of(const ProcessGroup& world) {
  return ok(DeviceMesh::create(world, {{"x"}}));
}

inline void expect_loads(const Checkpoint& checkpoint, const std::string& name, const Array& whole,
                         const DeviceMesh& mesh, const PlacementList& placements,
                         SourceLocation where = SourceLocation::current()) {
  const DTensor loaded =
      ok(checkpoint.load(name, mesh, placements, {.device = test_device()}), where);
  expect(loaded.layout() == ok(Layout::create(mesh, placements, whole.shape)), "layout", where);
  expect_tensor(loaded.to_local(), piece_of(whole, mesh, placements), where);
}

// A small model, whose values all follow from the step.
inline Future<void> save_step(const std::string& path, const DeviceMesh& mesh,
                              const ProcessGroup& group, int step) {
  return save_checkpoint(path,
                         {{"weight", sharded(pattern({24, 20}, step), mesh, {Shard(0)})},
                          {"bias", sharded(pattern({20}, step + 1), mesh, {Replicate()})}},
                         group, {.metadata = {{"step", text(step)}}});
}

// Checks what save_step wrote, and returns its step.
inline int verified_step(const Checkpoint& checkpoint, const DeviceMesh& mesh) {
  const int step = std::stoi(checkpoint.metadata().at("step"));
  expect_loads(checkpoint, "weight", pattern({24, 20}, step), mesh, {Shard(1)});
  expect_loads(checkpoint, "bias", pattern({20}, step + 1), mesh, {Shard(0)});
  return step;
}

inline int verified_step(const std::string& path, const ProcessGroup& world) {
  return verified_step(ok(Checkpoint::open(path, world)), line_of(world));
}

// The paths of the files at any depth whose names end with `suffix`.
inline std::set<std::string> files_in(const std::string& folder, std::string_view suffix = {}) {
  std::set<std::string> paths;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory() && entry.path().string().ends_with(suffix))
      paths.insert(entry.path());
  }
  return paths;
}

inline size_t generations_in(const std::string& folder) { return files_in(folder, "/lock").size(); }

}  // namespace funcol::test
