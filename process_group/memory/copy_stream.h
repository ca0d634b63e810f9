#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>

#include "funcol/process_group/device.h"
#include "kernels/view.h"

namespace funcol::detail {

// Copies between the host and strided memory on a GPU, through one device buffer and on a stream of
// its own, so that no stream of the caller's waits for the copies. Each copy blocks until it is
// done, and has from 1 to `capacity` bytes. One thread uses it at a time.
class CopyStream {
 public:
  // The copies follow the work that is on `after` now. The NCCL backend implements this function.
  static absl::StatusOr<std::unique_ptr<CopyStream>> create(Device device, Stream after,
                                                            int64_t capacity);
  virtual ~CopyStream() = default;

  virtual absl::Status download(const View& source, std::byte* target) = 0;
  // `source` is contiguous, and may have a Conversion.
  virtual absl::Status upload(const View& source, const View& target) = 0;
};

}  // namespace funcol::detail
