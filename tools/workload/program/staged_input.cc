#include "workload/program/staged_input.h"

#include <utility>

#include "base/status.h"
#include "workload/compare.h"
#include "workload/program/fill.h"

namespace funcol::tools {
namespace {

// Where an input's elements lie in a row-major block of memory.
struct Arrangement {
  Shape block;
  Shape strides;
  int64_t offset = 0;
};

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

// The dim that a transposed input's axis is swapped with.
int next_axis(const Input& input) {
  return (input.axis + 1) % static_cast<int>(input.shape.size());
}

Arrangement arrange(const Input& input) {
  const int axis = input.axis;
  Shape block = input.stored_shape();
  if (input.layout == Layout::kOffset) return {{product(block) + 1}, row_major_strides(block), 1};
  if (input.layout == Layout::kTransposed) std::swap(block[axis], block[next_axis(input)]);
  if (input.layout == Layout::kStepped) block[axis] *= 2;
  Shape strides = row_major_strides(block);
  if (input.layout == Layout::kTransposed) std::swap(strides[axis], strides[next_axis(input)]);
  if (input.layout == Layout::kStepped) strides[axis] *= 2;
  if (input.layout == Layout::kExpanded) strides[axis] = 0;
  int64_t offset = 0;
  if (input.layout == Layout::kReversed) {
    if (product(block) > 0) offset = (block[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  }
  return {std::move(block), std::move(strides), offset};
}

// The same arrangement, through the library's views of the block.
absl::StatusOr<Tensor> view_of(const Tensor& block, const Input& input) {
  switch (input.layout) {
    case Layout::kOffset: {
      FUNCOL_ASSIGN_OR_RETURN(const Tensor flat, block.narrow(0, 1, product(input.shape)));
      return flat.reshape(input.shape);
    }
    case Layout::kTransposed:
      return block.transpose(input.axis, next_axis(input));
    case Layout::kStepped:
      return block.slice(input.axis, 0, block.shape()[input.axis], 2);
    case Layout::kExpanded:
      return block.expand(input.shape);
    default:
      return block;
  }
}

Array block_with_values(const Input& input) {
  Array values = stored_values(input, Damage::kApplied);
  if (input.layout == Layout::kContiguous || input.layout == Layout::kExpanded) return values;
  const Arrangement arrangement = arrange(input);
  Array block = Array::zeros(input.dtype, arrangement.block);
  scribble(absl::MakeSpan(block.bytes));
  detail::visit_dtype(input.dtype, [&]<class T>(T) {
    Shape position(input.shape.size());
    int64_t place = arrangement.offset;
    for (size_t from = 0; from < values.bytes.size(); from += sizeof(T)) {
      std::memcpy(&block.bytes[place * sizeof(T)], &values.bytes[from], sizeof(T));
      for (size_t dim = position.size(); dim-- > 0;) {
        place += arrangement.strides[dim];
        if (++position[dim] < input.shape[dim]) break;
        place -= std::exchange(position[dim], 0) * arrangement.strides[dim];
      }
    }
  });
  return block;
}

}  // namespace

absl::StatusOr<StagedInput> StagedInput::make(const Input& input, bool watched,
                                              DeviceStream device_stream) {
  StagedInput staged;
  staged.input_ = &input;
  staged.watched_ = watched;
  staged.device_stream_ = device_stream;
  if (input.storage == Storage::kMeta) return staged;
  staged.original_ = block_with_values(input);
  if (input.storage == Storage::kBorrowed) {
    FUNCOL_ASSIGN_OR_RETURN(LentMemory memory,
                            LentMemory::make(staged.original_.bytes, device_stream));
    staged.borrowed_ = std::make_shared<LentMemory>(std::move(memory));
  } else if (input.stored_as) {
    const std::vector<std::byte>& bytes = staged.original_.bytes;
    FUNCOL_ASSIGN_OR_RETURN(staged.owned_,
                            make_tensor(bytes, {std::ssize(bytes) / element_size(*input.stored_as)},
                                        *input.stored_as, device_stream));
  } else {
    FUNCOL_ASSIGN_OR_RETURN(staged.owned_, to_tensor(staged.original_, device_stream));
  }
  return staged;
}

absl::Span<const std::byte> StagedInput::memory() const {
  const void* const start = borrowed_ ? borrowed_->data() : owned_.data();
  return {static_cast<const std::byte*>(start), original_.bytes.size()};
}

absl::StatusOr<Tensor> StagedInput::take() {
  if (input_->storage == Storage::kMeta) {
    return Tensor::meta(input_->shape, input_->dtype, device_stream_.device);
  }
  if (!borrowed_) {
    FUNCOL_ASSIGN_OR_RETURN(const Tensor block, still_being_written(owned_));
    owned_ = watched_ && input_->storage == Storage::kOwned ? block : Tensor();
    if (!input_->stored_as) return view_of(block, *input_);
    FUNCOL_ASSIGN_OR_RETURN(const Tensor flat, block.view(input_->dtype));
    FUNCOL_ASSIGN_OR_RETURN(const Tensor shaped, flat.reshape(original_.shape));
    return view_of(shaped, *input_);
  }
  FUNCOL_RETURN_IF_ERROR(borrowed_->rewrite());
  const Arrangement arrangement = arrange(*input_);
  const std::shared_ptr<LentMemory> memory = watched_ ? borrowed_ : std::move(borrowed_);
  // If the library runs the deleter too soon, another rank's result shows the scribbles. A GPU that
  // cannot scribble fails the calls too.
  const auto deleter = [memory, watched = watched_, stream = device_stream_.stream] {
    if (!watched) memory->scribble(stream).IgnoreError();
  };
  return Tensor::from_blob(
      memory->data() + arrangement.offset * element_size(input_->dtype), input_->shape,
      input_->dtype,
      {.strides = arrangement.strides, .device = device_stream_.device, .deleter = deleter});
}

absl::Status StagedInput::check_and_overwrite(Stream stream) {
  if (!borrowed_ && owned_.is_meta()) return absl::OkStatus();
  // A call that does not read the memory need not wait for it to be written.
  FUNCOL_RETURN_IF_ERROR(synchronize(device_stream_));
  FUNCOL_ASSIGN_OR_RETURN(const Bytes found,
                          borrowed_ ? borrowed_->read(stream) : read_bytes(owned_));
  FUNCOL_RETURN_IF_ERROR(borrowed_ ? borrowed_->scribble(stream) : scribble(owned_, stream));
  return compare_elements(found, original_);
}

}  // namespace funcol::tools
