// Tensors to and from DLPack, on the host and on CUDA. The structs are only declared here, so
// include whichever dlpack.h you have. The consumer of an export calls its deleter once, on any
// thread. On a GPU, `stream` must outlive the storage, as for Tensor::use_on.
#pragma once

#include <absl/status/statusor.h>

#include "funcol/process_group/device.h"
#include "funcol/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace funcol {

// Borrows the producer's memory, as Tensor::from_blob does. On success funcol owns `managed`, and
// calls its deleter once, on any thread. On an error the caller still owns it.
// On a GPU, `stream` is the one on which the data is ready: give it to the calls that read it.
absl::StatusOr<Tensor> from_dlpack(DLManagedTensorVersioned* managed, Stream stream = {});
absl::StatusOr<Tensor> from_dlpack(DLManagedTensor* managed, Stream stream = {});

// A view flagged as read-only, with the tensor's strides. It holds the storage as a copy of the
// tensor would, so writing the tensor afterwards leaves the view as it was. If another process may
// be reading the storage, it is a row-major copy instead.
// On a GPU, the consumer's `stream` is ordered after the work that uses the storage.
absl::StatusOr<DLManagedTensorVersioned*> to_dlpack(const Tensor& tensor, Stream stream = {});

// Row-major storage that only the consumer holds, and may write. It is the tensor's own if you move
// in a contiguous tensor that neither borrows nor shares it, and otherwise a copy.
absl::StatusOr<DLManagedTensorVersioned*> to_dlpack_writable(Tensor tensor, Stream stream = {});

// As to_dlpack_writable, since the struct from before DLPack 1.0 cannot say "read-only".
absl::StatusOr<DLManagedTensor*> to_dlpack_unversioned(Tensor tensor, Stream stream = {});

}  // namespace funcol
