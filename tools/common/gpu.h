// The tools' own CUDA calls. In a build without the NCCL backend, each returns an error.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstddef>
#include <string>

#include "common/site.h"
#include "kernels/view.h"

namespace funcol::tools::gpu {

// Checks that there is a driver, a GPU and NCCL, without creating a CUDA context.
absl::Status check_available();

absl::StatusOr<std::string> name_of(Device device);

// A non-blocking stream. The same device and number always give the same stream.
absl::StatusOr<Stream> numbered_stream(Device device, int number);
absl::Status synchronize(Site site);

// The functions below enqueue work on the stream, and do not wait.
absl::Status fill(Site site, absl::Span<std::byte> memory, std::byte value);
absl::Status copy(Site site, const void* source, absl::Span<std::byte> target);
absl::Status copy_kernel(Site site, const detail::View& source, const detail::View& target);
// The terms lie one after another, and each is as long as `out`.
absl::Status fold_kernel(Site site, DType dtype, ReduceOp op, const std::byte* terms,
                         int term_count, absl::Span<std::byte> out);

}  // namespace funcol::tools::gpu
