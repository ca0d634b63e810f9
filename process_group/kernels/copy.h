// Copies between strided host memory. Each takes the bytes [from, from + bytes) of a piece's
// stream, which begin and end between elements if the source converts them.
#pragma once

#include <absl/types/span.h>

#include <cstddef>
#include <cstdint>

#include "kernels/view.h"

namespace funcol::detail {

void pack(const Piece& source, int64_t from, int64_t bytes, std::byte* flat);
void unpack(const std::byte* flat, const Piece& target, int64_t from, int64_t bytes);
// Does nothing where both are the same contiguous memory.
void copy(const Piece& source, const Piece& target, int64_t from, int64_t bytes);

// What is contiguous from byte `from` of a piece that has one view, and converts nothing.
absl::Span<const std::byte> run_at(const Piece& piece, int64_t from);

}  // namespace funcol::detail
