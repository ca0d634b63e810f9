// Torch's tensors as the buffers of one call.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "funcol/process_group/buffer.h"
#include "funcol/process_group/work.h"

namespace funcol::python {

// Owns the memory of a call's buffers. A tensor is used in place, unless it is not contiguous or
// not aligned, is lazily negated or conjugated, or overlaps an output in a way that funcol does not
// allow. Each function throws for a tensor that is not a dense CPU tensor.
class Operands : public std::enable_shared_from_this<Operands> {
 public:
  Buffer output(const at::Tensor& tensor) { return add_output(tensor, /*is_read=*/false); }
  // For a tensor that the call reads too, or may write only in part.
  Buffer in_place(const at::Tensor& tensor) { return add_output(tensor, /*is_read=*/true); }
  // Inputs come after the outputs. An input may overlap them if its address is `in_place_at`.
  ConstBuffer input(const at::Tensor& tensor, uintptr_t in_place_at = 0);
  // Has `input` copy every tensor, so that the caller may write it at once.
  void copy_inputs() { copies_inputs_ = true; }
  // One buffer with the elements of all `tensors`, which have one dtype, as `in_place`.
  Buffer flattened(const std::vector<at::Tensor>& tensors);

  // Work that ends once `work` has, and the tensors that were not used in place have their values.
  Work with_results(Work work);

 private:
  Buffer add_output(const at::Tensor& tensor, bool is_read);
  bool overlaps_output(const at::Tensor& tensor) const;
  Buffer hold(const at::Tensor& dense);

  // Not the tensors, which would keep their autograd graphs.
  std::vector<c10::Storage> storages_;
  // By where each output begins, where it ends.
  std::map<uintptr_t, uintptr_t> outputs_;
  // Each is an output, and the tensor that stands in for it.
  std::vector<std::pair<at::Tensor, at::Tensor>> staged_;
  bool copies_inputs_ = false;
};

inline uintptr_t address_of(const void* data) { return reinterpret_cast<uintptr_t>(data); }

// Throws unless `tensor` has a dtype that funcol can reduce as such. Others can only be moved.
void check_reducible(const at::Tensor& tensor);

}  // namespace funcol::python
