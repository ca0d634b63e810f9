// What each block of the transposing kernel does. Beyond what kernel_bodies.h needs, `Access` has
// `tile`, the block's kSharedBytes of shared memory, and in_each_thread(step), which returns once
// all of the block's threads have run step(thread).
#pragma once

#include <algorithm>
#include <cstdint>

#include "nccl/kernel_bodies.h"

namespace funcol::detail::nccl {

// A tile, and the padding of its lines.
inline constexpr int kSharedBytes = TransposeParameters::kTileBytes + kBlockThreads * kWidestAccess;

// A tile as it is read, or as it is written: lines of neighbouring units.
struct TileLines {
  // Calls visit(address, slot) for each unit of the thread, which has one place in several lines.
  template <class Visit>
  FUNCOL_ANY_DEVICE void for_each_unit(int thread, Visit visit) const {
    const int place = thread & ((1 << length_bits) - 1);
    const int first = thread >> length_bits;
    if (place >= length || first >= lines) return;
    const int lines_at_once = kBlockThreads >> length_bits;
    const int count = 1 + ((lines - 1 - first) << length_bits) / kBlockThreads;
    uint64_t address = start + place * place_stride + first * line_stride;
    int slot = place * place_slots + first * line_slots;
    FUNCOL_UNROLL(8)
    for (int index = 0; index < count; ++index) {
      visit(address, slot);
      address += lines_at_once * line_stride;
      slot += lines_at_once * line_slots;
    }
  }

  uint64_t start;
  // A whole tile's lines have 2^length_bits units. `length` is smaller at the matrix's edge.
  int length_bits;
  int length;
  int lines;
  // From one unit of a line to the next, and from line to line: in bytes, and in the tile's slots.
  int64_t place_stride;
  int64_t line_stride;
  int place_slots;
  int line_slots;
};

// How many units of `dim` the tile at position `tile` along that dim covers.
FUNCOL_ANY_DEVICE int tile_length(const TransposeParameters::Dim& dim, int64_t tile) {
  return static_cast<int>(
      std::min<int64_t>(dim.units - (tile << dim.tile_bits), int64_t{1} << dim.tile_bits));
}

template <class Unit, class Access>
FUNCOL_ANY_DEVICE void move_tile(const TileLines& source, const TileLines& target, Access& access) {
  auto* const slots = static_cast<Unit*>(access.tile);
  access.in_each_thread([&](int thread) {
    source.for_each_unit(thread, [&](uint64_t address, int slot) {
      slots[slot] = access.template load<Unit>(address);
    });
  });
  access.in_each_thread([&](int thread) {
    target.for_each_unit(thread,
                         [&](uint64_t address, int slot) { access.store(address, slots[slot]); });
  });
}

template <class Access>
FUNCOL_ANY_DEVICE void transpose_body(const TransposeParameters& transpose, int64_t block,
                                      int64_t blocks, Access& access) {
  visit_unit(transpose.unit_bytes, [&]<class Unit>(Unit) {
    const KernelLayout& tiles = transpose.source_tiles;
    const TransposeParameters::Dim& read = transpose.read_along;
    const TransposeParameters::Dim& write = transpose.write_along;
    // Lines are padded by at least one 4-byte bank, to avoid bank conflicts between threads that go
    // across the lines.
    const int pitch = (1 << read.tile_bits) + std::max<int>(1, 4 / sizeof(Unit));
    for (int64_t tile = block; tile < tiles.units; tile += blocks) {
      const auto [outer, along_read] = tiles.axes[0].count.divide(tile);
      const int read_length = tile_length(read, along_read);
      const int write_length = tile_length(write, tiles.axes[1].count.divide(outer).remainder);
      move_tile<Unit>({tiles.locate(tile).address, read.tile_bits, read_length, write_length,
                       read.source_stride, write.source_stride, 1, pitch},
                      {transpose.target_tiles.locate(tile).address, write.tile_bits, write_length,
                       read_length, write.target_stride, read.target_stride, pitch, 1},
                      access);
    }
  });
}

}  // namespace funcol::detail::nccl
