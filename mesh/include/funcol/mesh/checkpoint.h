// Saving named DTensors as safetensors files, and loading them on any mesh and layout.
// docs/checkpoints.md gives the format and its limits.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "funcol/future.h"
#include "funcol/mesh/dtensor.h"

namespace funcol {

using StateDict = std::map<std::string, DTensor>;

struct CheckpointSaveOptions {
  // How long a rank may wait for the others, which includes their writing; the group's if unset.
  std::optional<absl::Duration> timeout = {};
  // On a GPU, the tensors are read after the work already on this stream.
  Stream stream = {};
  // Text to keep with the tensors, such as the step. Ranks that give one key must give one value.
  std::map<std::string, std::string> metadata = {};
};

// Saves `tensors`, as they are now, in the folder `path`, which all ranks of `group` must share.
// Every rank calls, and ranks may give different names. A thread does the writing, so the caller
// may go on, and may write its tensors. When the future succeeds the checkpoint is on disk; until
// then the folder's previous checkpoint still loads. A failure on any rank fails every rank's
// future, and leaves `group` usable. Saves to one folder take effect in call order.
Future<void> save_checkpoint(std::string_view path, const StateDict& tensors,
                             const ProcessGroup& group, const CheckpointSaveOptions& options = {},
                             SourceLocation where = SourceLocation::current());

struct CheckpointOpenOptions {
  std::optional<absl::Duration> timeout = {};
};

struct CheckpointLoadOptions {
  std::optional<absl::Duration> timeout = {};
  // Where the piece goes and, on a GPU, the stream that first uses it.
  Device device = {};
  Stream stream = {};
  // The dtype to cast to, as Tensor::to does; the saved one if unset.
  std::optional<DType> dtype = {};
};

// One saved state, which a later save to its folder neither changes nor removes while this object
// or a copy lives. Any thread may use it. A damaged, truncated or missing file gives kDataLoss,
// with the file's name.
class Checkpoint {
 public:
  // `path` is a folder that save_checkpoint wrote, a Hugging Face model's folder, its index, or one
  // safetensors file. Every rank of `group` calls, blocks until all have, and gets the same
  // outcome. It first waits for this rank's saves to `path`. Only a path at which nothing has been
  // saved gives kNotFound.
  static absl::StatusOr<Checkpoint> open(std::string_view path, const ProcessGroup& group,
                                         const CheckpointOpenOptions& options = {},
                                         SourceLocation where = SourceLocation::current());

  // There is no move, so that no checkpoint is ever empty.
  Checkpoint(const Checkpoint&) = default;
  Checkpoint& operator=(const Checkpoint&) = default;
  ~Checkpoint() = default;

  // The tensors' names, sorted.
  std::vector<std::string> names() const;
  // A meta tensor with the global shape and the saved dtype. A name that is not there gives
  // kInvalidArgument, and a dtype that funcol lacks kUnimplemented.
  absl::StatusOr<Tensor> meta_tensor(std::string_view name) const;
  // CheckpointSaveOptions::metadata, or what a safetensors header holds. Good as long as this
  // checkpoint is.
  const std::map<std::string, std::string>& metadata() const;

  // Reads this rank's piece. Every rank of `mesh` calls with the same arguments, blocks until all
  // have read, and gets the same outcome. The mesh stays usable after an error of a file.
  absl::StatusOr<DTensor> load(std::string_view name, const DeviceMesh& mesh, Placements placements,
                               const CheckpointLoadOptions& options = {},
                               SourceLocation where = SourceLocation::current()) const;

 private:
  struct State;
  explicit Checkpoint(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace funcol
