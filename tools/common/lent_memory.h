#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "common/site.h"

namespace funcol::tools {

// A caller's own memory, for calls on buffers and for borrowed tensors.
class LentMemory {
 public:
  // On the host, other ranks can map a tensor's memory but not the heap. A GPU's is a tensor's.
  enum class Origin { kHeap, kTensor };

  static absl::StatusOr<LentMemory> make(Bytes bytes, Site site, Origin origin = Origin::kHeap);

  // Moves the bytes as `still_being_written` does.
  absl::Status rewrite();
  std::byte* data();

  // On a GPU these work on `stream`. Reading first waits for the site's own stream.
  absl::StatusOr<Bytes> read(Stream stream) const;
  absl::Status scribble(Stream stream);

 private:
  bool on_heap() const { return tensor_.is_meta(); }

  Site site_;
  Bytes heap_;
  // Never shared, so writing it does not move it.
  Tensor tensor_;
};

}  // namespace funcol::tools
