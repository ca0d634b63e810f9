#pragma once

#include <ATen/core/Tensor.h>

namespace funcol::python {

// A contiguous tensor with the dtype of `like`, in funcol's memory. Torch gets a large tensor from
// the system each time, and its page faults take longer than a collective. Funcol keeps freed
// memory for reuse.
at::Tensor empty_in_heap(c10::IntArrayRef shape, const at::Tensor& like);

}  // namespace funcol::python
