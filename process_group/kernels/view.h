#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/types/span.h>

#include <cstddef>
#include <cstdint>

#include "funcol/process_group/dtype.h"
#include "kernels/conversion.h"

namespace funcol::detail {

class Memory;

// Strided memory, read as one stream of bytes: a contiguous run, repeated along axes.
struct View {
  struct Axis {
    int64_t count;
    int64_t stride;
  };

  static View contiguous(const void* data, int64_t bytes) {
    View view;
    view.base = static_cast<std::byte*>(const_cast<void*>(data));
    view.bytes = view.run = bytes;
    return view;
  }

  // Parts of `bytes` each, one after another.
  static View parts(const void* data, int64_t bytes) {
    View view = contiguous(data, bytes);
    view.step = bytes;
    return view;
  }

  // Starting from one element, wraps the view in a tensor's dims from the last to the first.
  // Merges whatever is contiguous, so that a dense tensor has no axes.
  void repeat(int64_t count, int64_t stride) {
    bytes *= count;
    if (count == 1) return;
    if (bytes == 0) {
      run = 0;
      axes.clear();
    } else if (axes.empty() && stride == run) {
      run *= count;
    } else if (!axes.empty() && stride == axes.back().count * axes.back().stride) {
      axes.back().count *= count;
    } else {
      axes.push_back({count, stride});
    }
  }

  // Makes an input's stream consist of converted elements, which `bytes` then counts. The other
  // fields still describe the unconverted memory.
  void convert(const Conversion& applied) {
    if (!applied.changes()) return;
    conversion = applied;
    bytes = bytes / element_size(applied.from) * element_size(applied.to);
  }
  // Whether the stream is contiguous memory, read with no conversion.
  bool is_flat() const { return axes.empty() && !conversion.changes(); }

  // Kept separate from `offset`, so that a view of a result can be laid out before the result has
  // memory.
  std::byte* base = nullptr;
  int64_t offset = 0;
  // Where one view stands for equal parts of a tensor, the distance from each part to the next.
  int64_t step = 0;
  int64_t bytes = 0;
  int64_t run = 0;
  // Innermost first, with strides in bytes.
  absl::InlinedVector<Axis, 1> axes;
  // The owner of the bytes; null for a caller's buffer.
  Memory* memory = nullptr;
  Conversion conversion;
};

// Views read one after another, each starting `part` times its `step` further on.
struct Piece {
  static Piece of(const View& view) { return {{&view, 1}, 0, view.bytes}; }

  std::byte* start(const View& view) const { return view.base + view.offset + part * view.step; }
  bool is_contiguous() const { return views.size() == 1 && views[0].is_flat(); }

  absl::Span<const View> views;
  int64_t part = 0;
  int64_t bytes = 0;
};

}  // namespace funcol::detail
