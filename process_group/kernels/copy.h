// Copies between strided host memory. Each function takes the bytes [from, from + bytes) of a
// piece's stream. If the source has a Conversion, that range must hold whole elements.
#pragma once

#include <absl/types/span.h>

#include <cstddef>
#include <cstdint>

#include "kernels/copy_bytes.h"
#include "kernels/stream.h"
#include "kernels/view.h"

namespace funcol::detail {

// The general cases of pack, unpack and copy, for pieces of any layout.
void pack_strided(const Piece& source, int64_t from, int64_t bytes, std::byte* flat);
void unpack_strided(const std::byte* flat, const Piece& target, int64_t from, int64_t bytes);
void copy_strided(const Piece& source, const Piece& target, int64_t from, int64_t bytes,
                  Stores stores);

inline void pack(const Piece& source, int64_t from, int64_t bytes, std::byte* flat) {
  if (!source.is_contiguous()) return pack_strided(source, from, bytes, flat);
  if (bytes > 0) copy_bytes(flat, source.start(source.views[0]) + from, bytes);
}

inline void unpack(const std::byte* flat, const Piece& target, int64_t from, int64_t bytes) {
  if (!target.is_contiguous()) return unpack_strided(flat, target, from, bytes);
  if (bytes > 0) copy_bytes(target.start(target.views[0]) + from, flat, bytes);
}

// Does nothing if the source and the target are the same contiguous memory.
inline void copy(const Piece& source, const Piece& target, int64_t from, int64_t bytes,
                 Stores stores = Stores::kCached) {
  if (!source.is_contiguous() || !target.is_contiguous() || stores != Stores::kCached) {
    return copy_strided(source, target, from, bytes, stores);
  }
  std::byte* out = target.start(target.views[0]);
  if (out != source.start(source.views[0])) pack(source, from, bytes, out + from);
}

// The contiguous bytes that start at byte `from` of a piece with a single view and no Conversion.
// Prefetches a later run, since callers read in order.
absl::Span<const std::byte> run_at(const Piece& piece, int64_t from);

}  // namespace funcol::detail
