// Usage: copy_checkpoint FROM TO
// Loads each tensor of FROM, in layouts that take turns, and saves them all in TO. TO's metadata
// gives each tensor's dtype as funcol names it. python/tests/test_safetensors.py runs this.
#include <funcol/funcol.h>

#include <iostream>

#include "base/status.h"

namespace funcol::test {
namespace {

std::vector<Placement> placements_for(Dims shape, size_t turn) {
  if (shape.empty()) return {Replicate(), Replicate()};
  const int last = static_cast<int>(shape.size()) - 1;
  const int64_t third = shape[last] / 3;
  const std::vector<Placement> layouts[] = {
      {Shard(0), Shard(last)},
      {Replicate(), SectionShard(last, {third, shape[last] - third})},
      {SizedShard(last, {third, shape[last] - third}), Replicate()},
      {Replicate(), Replicate()}};
  return layouts[turn % std::size(layouts)];
}

absl::Status copy_checkpoint(const char* from, const char* to) {
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init());
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh,
                          DeviceMesh::create(world, {{"dp", 2}, {"tp", kInferSize}}));
  FUNCOL_ASSIGN_OR_RETURN(const Checkpoint source, Checkpoint::open(from, world));
  StateDict state;
  CheckpointSaveOptions options;
  for (const std::string& name : source.names()) {
    FUNCOL_ASSIGN_OR_RETURN(const Tensor meta, source.meta_tensor(name));
    FUNCOL_ASSIGN_OR_RETURN(const DTensor tensor,
                            source.load(name, mesh, placements_for(meta.shape(), state.size())));
    state.emplace(name, tensor);
    options.metadata[name] = detail::text(tensor.dtype());
  }
  return save_checkpoint(to, state, world, options).wait();
}

}  // namespace
}  // namespace funcol::test

int main(int argc, char** argv) {
  const absl::Status status = argc == 3 ? funcol::test::copy_checkpoint(argv[1], argv[2])
                                        : absl::InvalidArgumentError("give FROM and TO");
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
