#include "cases/program/staged_input.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "cases/compare.h"
#include "cases/program/fill.h"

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
  if (input.layout == Layout::kTransposed) std::swap(block[axis], block[next_axis(input)]);
  if (input.layout == Layout::kStepped) block[axis] *= 2;
  Shape strides = row_major_strides(block);
  int64_t offset = 0;
  switch (input.layout) {
    case Layout::kContiguous:
      break;
    case Layout::kOffset:
      offset = 1;
      block = {product(block) + offset};
      break;
    case Layout::kTransposed:
      std::swap(strides[axis], strides[next_axis(input)]);
      break;
    case Layout::kStepped:
      strides[axis] *= 2;
      break;
    case Layout::kExpanded:
      strides[axis] = 0;
      break;
    case Layout::kReversed:
      if (product(block) > 0) offset = (block[axis] - 1) * strides[axis];
      strides[axis] = -strides[axis];
      break;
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
  with_word_of(input.dtype, [&]<class Word>(Word) {
    Shape position(input.shape.size());
    int64_t place = arrangement.offset;
    for (size_t from = 0; from < values.bytes.size(); from += sizeof(Word)) {
      std::memcpy(&block.bytes[place * sizeof(Word)], &values.bytes[from], sizeof(Word));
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

void scribble(absl::Span<std::byte> memory) { std::ranges::fill(memory, std::byte{0xa5}); }

absl::StatusOr<Tensor> to_tensor(const Array& array) {
  FUNCOL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::empty(array.shape, array.dtype));
  FUNCOL_ASSIGN_OR_RETURN(const auto bytes, tensor.mutable_bytes());
  std::ranges::copy(array.bytes, bytes.begin());
  return tensor;
}

absl::StatusOr<StagedInput> StagedInput::make(const Input& input, bool watched) {
  StagedInput staged;
  if (input.storage == Storage::kMeta) {
    FUNCOL_ASSIGN_OR_RETURN(staged.tensor_, Tensor::meta(input.shape, input.dtype));
    return staged;
  }
  staged.original_ = block_with_values(input);
  FUNCOL_RETURN_IF_ERROR(input.storage == Storage::kBorrowed ? staged.borrow(input, watched)
                                                             : staged.own(input, watched));
  return staged;
}

absl::Status StagedInput::own(const Input& input, bool watched) {
  FUNCOL_ASSIGN_OR_RETURN(const Tensor block, to_tensor(original_));
  FUNCOL_ASSIGN_OR_RETURN(tensor_, view_of(block, input));
  if (watched && input.storage == Storage::kOwned) owned_ = block;
  return absl::OkStatus();
}

absl::Status StagedInput::borrow(const Input& input, bool watched) {
  const Arrangement arrangement = arrange(input);
  const auto memory = std::make_shared<std::vector<std::byte>>(original_.bytes);
  if (watched) borrowed_ = memory;
  // If the library runs it too soon, another rank's result shows the scribbles.
  const auto deleter = [memory, watched] {
    if (!watched) scribble(absl::MakeSpan(*memory));
  };
  FUNCOL_ASSIGN_OR_RETURN(
      tensor_, Tensor::from_blob(memory->data() + arrangement.offset * element_size(input.dtype),
                                 input.shape, input.dtype,
                                 {.strides = arrangement.strides, .deleter = deleter}));
  return absl::OkStatus();
}

absl::Status StagedInput::check_and_overwrite() {
  absl::Span<std::byte> memory;
  if (borrowed_) {
    memory = absl::MakeSpan(*borrowed_);
  } else if (!owned_.is_meta()) {
    FUNCOL_ASSIGN_OR_RETURN(memory, owned_.mutable_bytes());
  }
  absl::Status status = compare_elements(memory, original_);
  scribble(memory);
  return status;
}

}  // namespace funcol::tools
