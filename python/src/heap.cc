#include "heap.h"

#include <ATen/EmptyTensor.h>

#include <optional>
#include <string>
#include <utility>

#include "funcol/tensor.h"

namespace funcol::python {
namespace {

class HeapAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::Device(c10::kCPU)};
    absl::StatusOr<Tensor> made = Tensor::empty({static_cast<int64_t>(bytes)}, DType::kUInt8);
    const absl::StatusOr<void*> data = made.ok() ? made->mutable_data() : made.status();
    TORCH_CHECK_WITH(OutOfMemoryError, data.ok(), "funcol: ", std::string(data.status().message()));
    return {*data, new Tensor(*std::move(made)),
            [](void* owner) { delete static_cast<Tensor*>(owner); }, c10::Device(c10::kCPU)};
  }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
};

}  // namespace

at::Tensor empty_in_heap(c10::IntArrayRef shape, const at::Tensor& like) {
  // Never destroyed, since a storage may be resized at any time.
  static auto& allocator = *new HeapAllocator;
  return at::detail::empty_generic(shape, &allocator, c10::DispatchKeySet(c10::DispatchKey::CPU),
                                   like.scalar_type(), std::nullopt);
}

}  // namespace funcol::python
