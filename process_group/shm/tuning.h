// The sizes at which the shared-memory backend changes its method. No result depends on them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "memory/memory.h"
#include "transport/transfer.h"

namespace funcol::detail::shm {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kCacheLine = 64;

// Limits on inline data, which travels in a call's first message and so needs no second round.
// Saving the round is worth a copy up to kInlinePrivateBytes if the data must pass through shared
// memory anyway, and up to kInlineSharedBytes if peers could read it in place. If their results
// could alias it, the round is worth two copies up to kInlineAliasedBytes.
inline constexpr int64_t kInlinePrivateBytes = 64 * kKiB;
inline constexpr int64_t kInlineSharedBytes = 32 * kKiB;
inline constexpr int64_t kInlineAliasedBytes = 16 * kKiB;

constexpr int64_t inline_shared_bytes(Pattern pattern) {
  return has_one_source(pattern) ? kInlineAliasedBytes : kInlineSharedBytes;
}

// Private memory passes through the message slots in chunks small enough to stay in cache.
inline constexpr int64_t kChunkBytes = 64 * kKiB;
inline constexpr int64_t kSlotBytes = 256 * kKiB;

// A reduction's private terms pass through a ring of kStages staging buffers. The ring is long
// enough for each stage to leave its readers' caches before being written again.
inline constexpr int64_t kStageBytes = 512 * kKiB;
inline constexpr int64_t kStages = 4;

// Receivers help to relocate an input from this size on. They leave the last chunks to the sender.
inline constexpr int64_t kOfferedBytes = 1024 * kKiB;
inline constexpr int64_t kShortestRelocatedChunk = 64 * kKiB;
inline constexpr int64_t kLongestRelocatedChunk = 512 * kKiB;
inline constexpr int64_t kChunksLeftToSender = 6;

// Strided memory is read in place only if its runs are this long.
inline constexpr int64_t kShortestRun = 128;

// A result of this size would not stay in the cache, and so is written past it.
inline constexpr int64_t kStreamingBytes = 16384 * kKiB;

// The longest piece that a rank reads from every rank. Beyond it, the ranks of an all-reduce each
// fold a share, which takes a second round. Where ranks outnumber cores, a round costs each rank a
// turn on a core.
constexpr int64_t longest_piece_from_all(int ranks, bool oversubscribed) {
  return std::max((oversubscribed ? 256 : 64) * kKiB / ranks, kLargestPrivateBytes);
}

// Whether the ranks of an all-gather write one shared result. For a small result, writing lines
// that other cores hold costs more than each rank copying for itself.
constexpr bool shares_gather(int64_t bytes, int ranks) { return bytes >= 2048 * kKiB / ranks; }

// The longest piece of a transfer that uses the EagerProtocol.
constexpr int64_t eager_piece_bytes(Pattern pattern, int ranks, bool oversubscribed) {
  const int64_t written = inline_shared_bytes(pattern);
  if (cuts_input(pattern)) return written / std::max(ranks - 1, 1);
  if (has_one_source(pattern)) return written;
  return std::min(written, longest_piece_from_all(ranks, oversubscribed && reduces(pattern)));
}

// The most bytes that one step copies or folds, so that other groups and deadlines get their turn.
inline constexpr int64_t kSliceBytes = 1024 * kKiB;

}  // namespace funcol::detail::shm
