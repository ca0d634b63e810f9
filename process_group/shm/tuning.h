// Where the shared-memory backend changes its method. No result depends on these.
#pragma once

#include <cstdint>

namespace funcol::detail::shm {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kCacheLine = 64;

// Data that travels in the call's first message needs no second meeting. That is worth a copy up to
// the first size if peers could read it in place, and up to the second if it needs a copy anyway.
inline constexpr int64_t kInlineSharedBytes = 2 * kKiB;
inline constexpr int64_t kInlinePrivateBytes = 16 * kKiB;

// Private memory passes through the message slots in chunks small enough to stay in cache.
inline constexpr int64_t kChunkBytes = 64 * kKiB;
inline constexpr int64_t kSlotBytes = 256 * kKiB;

// Strided memory is read in place only if its runs are this long.
inline constexpr int64_t kShortestRun = 128;

// From this many bytes of all ranks' terms, each rank folds a share of an all-reduce, not all of
// it.
inline constexpr int64_t kSplitReductionBytes = 64 * kKiB;

// From this many bytes of all ranks' results, they share one result of an all-gather. Below it,
// writing lines that other cores hold costs more than each rank copying for itself.
inline constexpr int64_t kSharedGatherBytes = 2048 * kKiB;

// The most bytes that one step copies or folds, so that other groups and deadlines get their turn.
inline constexpr int64_t kSliceBytes = 1024 * kKiB;

}  // namespace funcol::detail::shm
