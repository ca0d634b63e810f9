#include "common/lent_memory.h"

#include <utility>

#include "base/status.h"

namespace funcol::tools {

absl::StatusOr<LentMemory> LentMemory::make(Bytes bytes, DeviceStream device_stream,
                                            Origin origin) {
  LentMemory memory;
  memory.device_stream_ = device_stream;
  if (device_stream.device.is_cpu() && origin == Origin::kHeap) {
    memory.heap_ = std::move(bytes);
  } else {
    FUNCOL_ASSIGN_OR_RETURN(memory.tensor_,
                            make_tensor(bytes, {std::ssize(bytes)}, DType::kUInt8, device_stream));
  }
  return memory;
}

absl::Status LentMemory::rewrite() {
  FUNCOL_ASSIGN_OR_RETURN(tensor_, still_being_written(tensor_));
  return absl::OkStatus();
}

std::byte* LentMemory::data() {
  return on_heap() ? heap_.data() : static_cast<std::byte*>(const_cast<void*>(tensor_.data()));
}

absl::StatusOr<Bytes> LentMemory::read(Stream stream) const {
  if (on_heap()) return heap_;
  FUNCOL_RETURN_IF_ERROR(synchronize(device_stream_));
  tensor_.use_on(stream);
  return read_bytes(tensor_);
}

absl::Status LentMemory::scribble(Stream stream) {
  if (!on_heap()) return tools::scribble(tensor_, stream);
  tools::scribble(absl::MakeSpan(heap_));
  return absl::OkStatus();
}

}  // namespace funcol::tools
