// What each block of the transposing kernel does. Beyond what kernel_bodies.h needs, `Access` has
// load_shared<T>(offset) and store_shared(offset, value), on the block's kSharedBytes of shared
// memory, and in_each_thread(step), which returns once all of the block's threads have run
// step(thread).
#pragma once

#include <algorithm>
#include <cstdint>

#include "nccl/kernel_bodies.h"

namespace funcol::detail::nccl {

// A tile, and the padding of its lines.
inline constexpr int kSharedBytes = TransposeParameters::kTileBytes + 512;

// A tile as it is read, or as it is written: lines of neighbouring units.
struct TileLines {
  // Calls visit(address, slot) for each unit of the thread, kBatch at a time. A thread has one
  // place in several lines or, if a line is longer than the block, several places in one line.
  template <int kBatch, class Visit>
  FUNCOL_ANY_DEVICE void for_each_unit(int thread, Visit visit) const {
    const bool follows_line = along.bits > kBlockBits;
    const int place_bits = follows_line ? kBlockBits - across.bits : along.bits;
    const int place = thread & ((1 << place_bits) - 1);
    const int line = thread >> place_bits;
    if (place >= along.length || line >= across.length) return;
    const int step_bits = follows_line ? place_bits : kBlockBits - place_bits;
    const int left = follows_line ? along.length - place : across.length - line;
    const int64_t address_step = (follows_line ? along.stride : across.stride) << step_bits;
    const int slot_step = (follows_line ? along.slot_stride : across.slot_stride) << step_bits;
    const int count = 1 + ((left - 1) >> step_bits);
    uint64_t address = start + place * along.stride + line * across.stride;
    int slot = place * along.slot_stride + line * across.slot_stride;
    FUNCOL_UNROLL(kBatch)
    for (int index = 0; index < count; ++index) {
      visit(address, slot);
      address += address_step;
      slot += slot_step;
    }
  }

  struct Direction {
    // A whole tile has 2^bits units this way. `length` is smaller at the matrix's edge.
    int bits;
    int length;
    // From one unit to the next, in global and in shared memory.
    int64_t stride;
    int slot_stride;
  };

  uint64_t start;
  Direction along;
  Direction across;
};

// How many units of `dim` the tile at position `tile` along that dim covers.
FUNCOL_ANY_DEVICE int tile_length(const TransposeParameters::Dim& dim, int64_t tile) {
  return static_cast<int>(
      std::min<int64_t>(dim.units - (tile << dim.tile_bits), int64_t{1} << dim.tile_bits));
}

// Element j of row i becomes element i of row j.
template <class Row, int kSide>
FUNCOL_ANY_DEVICE void transpose_square(Row (&rows)[kSide]) {
  if constexpr (kSide > 1) {
    constexpr int kBits = 32 / kSide;
    Row given[kSide];
    FUNCOL_UNROLL(kSide)
    for (int row = 0; row < kSide; ++row) given[row] = rows[row];
    FUNCOL_UNROLL(kSide)
    for (int row = 0; row < kSide; ++row) {
      rows[row] = 0;
      FUNCOL_UNROLL(kSide)
      for (int column = 0; column < kSide; ++column) {
        rows[row] |= (given[column] >> row * kBits & ((1U << kBits) - 1)) << column * kBits;
      }
    }
  }
}

// A unit is kSide rows, each of which one access moves. Row i goes through part i of shared memory.
template <class Row, int kSide, class Access>
FUNCOL_ANY_DEVICE void move_tile(const TileLines& source, const TileLines& target, Access& access) {
  constexpr int kBatch = batch_size(kSide * sizeof(Row));
  constexpr int kPartBytes = kSharedBytes / kSide;
  access.in_each_thread([&](int thread) {
    source.for_each_unit<kBatch>(thread, [&](uint64_t address, int slot) {
      Row rows[kSide];
      FUNCOL_UNROLL(kSide)
      for (int row = 0; row < kSide; ++row) {
        rows[row] = access.template load<Row>(address + row * (source.across.stride / kSide));
      }
      transpose_square(rows);
      FUNCOL_UNROLL(kSide)
      for (int row = 0; row < kSide; ++row) access.store_shared(row * kPartBytes + slot, rows[row]);
    });
  });
  access.in_each_thread([&](int thread) {
    target.for_each_unit<kBatch>(thread, [&](uint64_t address, int slot) {
      FUNCOL_UNROLL(kSide)
      for (int row = 0; row < kSide; ++row) {
        access.store(address + row * (target.across.stride / kSide),
                     access.template load_shared<Row>(row * kPartBytes + slot));
      }
    });
  });
}

template <class Row, int kSide, class Access>
FUNCOL_ANY_DEVICE void move_tiles(const TransposeParameters& transpose, int64_t block,
                                  int64_t blocks, Access& access) {
  const KernelLayout& tiles = transpose.source_tiles;
  const TransposeParameters::Dim& read = transpose.read_along;
  const TransposeParameters::Dim& write = transpose.write_along;
  for (int64_t tile = block; tile < tiles.units; tile += blocks) {
    const auto [outer, along_read] = tiles.axes[0].count.divide(tile);
    const int read_length = tile_length(read, along_read);
    const int write_length = tile_length(write, tiles.axes[1].count.divide(outer).remainder);
    move_tile<Row, kSide>({tiles.locate(tile).address,
                           {read.tile_bits, read_length, read.source_stride, read.slot_stride},
                           {write.tile_bits, write_length, write.source_stride, write.slot_stride}},
                          {transpose.target_tiles.locate(tile).address,
                           {write.tile_bits, write_length, write.target_stride, write.slot_stride},
                           {read.tile_bits, read_length, read.target_stride, read.slot_stride}},
                          access);
  }
}

template <class Access>
FUNCOL_ANY_DEVICE void transpose_body(const TransposeParameters& transpose, int64_t block,
                                      int64_t blocks, Access& access) {
  if (transpose.side == 4) return move_tiles<uint32_t, 4>(transpose, block, blocks, access);
  if (transpose.side == 2) return move_tiles<uint32_t, 2>(transpose, block, blocks, access);
  visit_unit(transpose.row_bytes,
             [&]<class Row>(Row) { move_tiles<Row, 1>(transpose, block, blocks, access); });
}

}  // namespace funcol::detail::nccl
