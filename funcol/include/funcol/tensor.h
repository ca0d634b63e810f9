#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "funcol/process_group/allocator.h"
#include "funcol/process_group/detail/ref.h"
#include "funcol/process_group/device.h"
#include "funcol/process_group/dtype.h"

namespace funcol {

class Wrapper;

namespace detail {
struct TensorState;
struct TensorAccess;
void retain(TensorState* state);
void release(TensorState* state);
}  // namespace detail

// A shape, or strides in elements. Dims does not own the numbers: write {4, 8}, or pass a vector.
using Dims = absl::Span<const int64_t>;

inline constexpr int kMaxDims = 32;

// Where new storage lives and, on a GPU, the stream that first uses it.
struct TensorOptions {
  Device device = {};
  Stream stream = {};
  // If unset, funcol's own allocator, whose memory the host's other ranks can read in place.
  std::shared_ptr<Allocator> allocator = {};
};

struct BlobOptions {
  // In elements, of any sign. Row-major if empty.
  std::vector<int64_t> strides = {};
  Device device = {};
  // Runs once, on any thread, when funcol no longer needs the memory; not if from_blob fails.
  std::function<void()> deleter = {};
};

// A value with a shape, strides, a dtype and a device. Copies and views share storage, but writing
// one tensor never changes another. Threads may share a Tensor as they may share an int.
// A negative dim counts from the end. Bad arguments give kInvalidArgument.
class Tensor {
 public:
  // A meta tensor of shape [0]. A moved-from tensor is the same.
  Tensor() = default;

  // Row-major; `empty` is not initialised. Both give kResourceExhausted if there is no memory.
  static absl::StatusOr<Tensor> empty(Dims shape, DType dtype, const TensorOptions& options = {});
  static absl::StatusOr<Tensor> zeros(Dims shape, DType dtype, const TensorOptions& options = {});
  // A host tensor with a copy of row-major `values`: from_values<float>({1, 2, 3, 4}, {2, 2}).
  template <Element T>
  static absl::StatusOr<Tensor> from_values(absl::Span<const T> values, Dims shape) {
    return copy_of(values.data(), static_cast<int64_t>(values.size()), shape, kDTypeOf<T>);
  }
  // A host tensor with a copy of row-major `bytes`, which may have any alignment. Each byte of a
  // bool must be 0 or 1.
  static absl::StatusOr<Tensor> from_bytes(absl::Span<const std::byte> bytes, Dims shape,
                                           DType dtype);
  static absl::StatusOr<Tensor> from_bytes(std::string_view bytes, Dims shape, DType dtype) {
    return from_bytes({reinterpret_cast<const std::byte*>(bytes.data()), bytes.size()}, shape,
                      dtype);
  }
  // As kUInt8, with one dim.
  static absl::StatusOr<Tensor> from_bytes(std::string_view bytes) {
    return from_bytes(bytes, {static_cast<int64_t>(bytes.size())}, DType::kUInt8);
  }
  // Borrows `data`, which funcol never writes and no result aliases. Leave it unchanged until each
  // call that was given it has finished, or until the deleter has run.
  static absl::StatusOr<Tensor> from_blob(const void* data, Dims shape, DType dtype,
                                          BlobOptions options = {});
  // A shape and dtype with no storage, for ranks whose data a call does not read.
  static absl::StatusOr<Tensor> meta(Dims shape, DType dtype, Device device = {});

  // The shape and the strides are good until this tensor is destroyed, assigned or written.
  Dims shape() const;
  Dims strides() const;
  // The numbers of dims and of elements, and the bytes that the elements take when contiguous.
  int ndim() const;
  int64_t numel() const;
  int64_t nbytes() const;
  DType dtype() const;
  Device device() const;
  // In turn, whether the tensor has no storage; has storage from from_blob; is row-major with no
  // gaps.
  bool is_meta() const;
  bool is_borrowed() const;
  bool is_contiguous() const;

  // The elements of a contiguous host tensor whose dtype is T's; an error for any other. The span
  // is good until this tensor is destroyed, assigned or written.
  template <Element T>
  absl::StatusOr<absl::Span<const T>> values() const& {
    if (absl::Status status = check_readable(kDTypeOf<T>); !status.ok()) return status;
    return absl::Span<const T>(static_cast<const T*>(data()), static_cast<size_t>(numel()));
  }
  // Calls `function` with a row-major absl::Span<T> of the elements, which is good only until it
  // returns. Copies first if anything else holds the storage or if the tensor is not contiguous,
  // and refuses borrowed memory. If `function` returns an absl::Status, that is the result. It must
  // not copy or view this tensor, since that copy would see its later writes.
  template <Element T, std::invocable<absl::Span<T>> Function>
  absl::Status write(Function&& function) & {
    return write_as(kDTypeOf<T>, [&](absl::Span<std::byte> bytes) {
      const absl::Span<T> elements(reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T));
      return call_for_status(function, elements);
    });
  }
  // Copies `source` into the box of this tensor that begins at `offset`, which has an index for
  // each dim, or is empty for the origin. The two must have the same dtype, device and number of
  // dims. Works in place, with any strides, unless something else holds the storage or the tensor
  // is expanded: then it copies the tensor first. Refuses borrowed memory. On a GPU the copy is
  // queued on `stream`, after all work that uses this tensor and the work on the source's current
  // stream.
  absl::Status copy_from(const Tensor& source, Dims offset = {}, Stream stream = {}) &;
  // As `write`, with a span that is good until this tensor is next copied, viewed or passed to a
  // call. The storage is then never another rank's result, so a broadcast of it costs a copy.
  template <Element T>
  absl::StatusOr<absl::Span<T>> mutable_values() & {
    if (absl::Status status = make_host_writable(kDTypeOf<T>); !status.ok()) return status;
    return absl::Span<T>(static_cast<T*>(const_cast<void*>(data())), static_cast<size_t>(numel()));
  }
  // As `values`, `write` and `mutable_values`, for code that handles any dtype.
  absl::StatusOr<absl::Span<const std::byte>> bytes() const&;
  template <std::invocable<absl::Span<std::byte>> Function>
  absl::Status write_bytes(Function&& function) & {
    return write_as(dtype(),
                    [&](absl::Span<std::byte> bytes) { return call_for_status(function, bytes); });
  }
  absl::StatusOr<absl::Span<std::byte>> mutable_bytes() &;

  // A span of a temporary would dangle.
  template <Element T>
  void values() const&& = delete;
  template <Element T>
  void mutable_values() && = delete;
  void bytes() const&& = delete;
  void mutable_bytes() && = delete;

  // A row-major copy of the elements, whatever the strides and the device.
  template <Element T>
  absl::StatusOr<std::vector<T>> to_vector() const {
    const absl::StatusOr<Tensor> dense = device().is_cpu() ? contiguous() : to(Device::cpu());
    if (!dense.ok()) return dense.status();
    const absl::StatusOr<absl::Span<const T>> elements = dense->template values<T>();
    if (!elements.ok()) return elements.status();
    return std::vector<T>(elements->begin(), elements->end());
  }

  // The first element, on any device. Null for a meta tensor, and may be for an empty one.
  const void* data() const;
  // As mutable_values, on any device.
  absl::StatusOr<void*> mutable_data() &;

  // Views, which share the storage. `narrow` has `length` indices of `dim` from `start`.
  absl::StatusOr<Tensor> narrow(int dim, int64_t start, int64_t length) const;
  // Every `step`-th index of [start, stop), where 0 <= start <= stop <= the dim's length.
  absl::StatusOr<Tensor> slice(int dim, int64_t start, int64_t stop, int64_t step = 1) const;
  // One index of `dim`, without that dim.
  absl::StatusOr<Tensor> select(int dim, int64_t index) const;
  // With a new dim of length 1 at `dim`.
  absl::StatusOr<Tensor> unsqueeze(int dim) const;
  // With two dims swapped.
  absl::StatusOr<Tensor> transpose(int first, int second) const;
  // Dim i of the result is dims[i].
  absl::StatusOr<Tensor> permute(absl::Span<const int> dims) const;
  // Repeats dims of length 1 and adds leading ones; -1 keeps a dim.
  absl::StatusOr<Tensor> expand(Dims shape) const;
  // A view if the tensor is contiguous, and otherwise a copy. One length may be -1.
  absl::StatusOr<Tensor> reshape(Dims shape) const;
  // The same bytes, read as `dtype`. If its size differs, the last dim's length changes to match:
  // that dim must have stride 1, and for a larger dtype its length, the other strides and the
  // offset in the storage must come to whole elements. The data must be aligned for `dtype`.
  absl::StatusOr<Tensor> view(DType dtype) const;

  // This tensor if it is contiguous, and otherwise a row-major copy.
  absl::StatusOr<Tensor> contiguous() const;
  // A row-major copy in storage of its own.
  absl::StatusOr<Tensor> clone() const;
  // This tensor if it is on `device`, and otherwise a row-major copy there, whose current stream is
  // `stream`. Blocks until the copy is done.
  absl::StatusOr<Tensor> to(Device device, Stream stream = {}) const;
  // This tensor if it has `dtype`, and otherwise a row-major copy rounded to nearest. Both dtypes
  // must be floats of 16 bits or more; float64 reaches 16 bits through float32.
  absl::StatusOr<Tensor> to(DType dtype) const;

  // A view with `wrapper`, or with none if that is null; see wrapper.h. Views, copies, casts and
  // the results of collectives have their input's. Reading and writing concern only the stored
  // values.
  Tensor wrapped(std::shared_ptr<const Wrapper> wrapper) const;
  // As `wrapped(nullptr)`.
  Tensor unwrapped() const { return wrapped(nullptr); }
  // Null if the tensor has no wrapper.
  const std::shared_ptr<const Wrapper>& wrapper() const;

  // On a GPU, says that work on `stream` uses this tensor's storage, which is then reused only once
  // that stream has passed its release. `stream` must outlive the storage, and becomes its current
  // stream: the one that clone, contiguous, reshape, to and mutable_data work on. Allocating for a
  // stream, a call's `options.stream` and Future::wait_on all do this for you.
  void use_on(Stream stream) const;

 private:
  friend struct detail::TensorAccess;

  static absl::StatusOr<Tensor> copy_of(const void* values, int64_t count, Dims shape, DType dtype);
  absl::Status check_readable(DType wanted) const;
  absl::Status make_host_writable(DType wanted);
  absl::Status write_as(DType wanted,
                        absl::FunctionRef<absl::Status(absl::Span<std::byte>)> function);

  template <class Function, class Argument>
  static absl::Status call_for_status(Function& function, Argument argument) {
    if constexpr (std::is_same_v<decltype(function(argument)), absl::Status>) {
      return function(argument);
    } else {
      function(argument);
      return absl::OkStatus();
    }
  }

  detail::Ref<detail::TensorState> state_;
};

// A row-major copy of `parts`, joined along `dim`. They must be alike in all else, wrappers too. On
// a GPU it is made on `stream`.
absl::StatusOr<Tensor> concatenate(absl::Span<const Tensor> parts, int dim, Stream stream = {});

// Such as "float32[2, 2] {1, 2, 3, 4}"; a long tensor shows its first elements.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace funcol
