#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "common/device_stream.h"

namespace funcol::tools {

// A caller's own memory, for calls on buffers and for borrowed tensors.
class LentMemory {
 public:
  // On the host, other ranks can map a tensor's memory but not the heap. On a GPU the memory is
  // always a tensor's.
  enum class Origin { kHeap, kTensor };

  static absl::StatusOr<LentMemory> make(Bytes bytes, DeviceStream device_stream,
                                         Origin origin = Origin::kHeap);

  // On a GPU, replaces the memory with a copy that is still being made; see `still_being_written`.
  absl::Status rewrite();
  std::byte* data();

  // On a GPU, both run on `stream`. `read` first waits for the stream that `make` was given.
  absl::StatusOr<Bytes> read(Stream stream) const;
  absl::Status scribble(Stream stream);

 private:
  bool on_heap() const { return tensor_.is_meta(); }

  DeviceStream device_stream_;
  Bytes heap_;
  // Never shared, so a write does not move the storage.
  Tensor tensor_;
};

}  // namespace funcol::tools
