// The sizes at which the shared-memory backend changes its method. No result depends on them.
#pragma once

#include <cstdint>

namespace funcol::detail::shm {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kCacheLine = 64;

// A transfer whose inputs are all this small uses the EagerProtocol.
inline constexpr int64_t kEagerBytes = 2 * kKiB;

// Limits on inline data, which travels in a call's first message and so needs no second round.
// Saving the round is worth a copy up to kInlineSharedBytes if peers could read the data in place,
// and up to kInlinePrivateBytes if the data needs a copy anyway. Where ranks outnumber cores, a
// round costs each rank a turn on a core, so the limit is higher.
inline constexpr int64_t kInlineSharedBytes = 2 * kKiB;
inline constexpr int64_t kInlinePrivateBytes = 4 * kKiB;
inline constexpr int64_t kInlineOversubscribedBytes = 32 * kKiB;

constexpr int64_t inline_bytes(bool reachable, bool oversubscribed) {
  return oversubscribed ? kInlineOversubscribedBytes
         : reachable    ? kInlineSharedBytes
                        : kInlinePrivateBytes;
}

// Private memory passes through the message slots in chunks small enough to stay in cache.
inline constexpr int64_t kChunkBytes = 64 * kKiB;
inline constexpr int64_t kSlotBytes = 256 * kKiB;

// A reduction's private terms pass through a ring of kStages staging buffers. The ring is long
// enough for each stage to leave its readers' caches before being written again.
inline constexpr int64_t kStageBytes = 512 * kKiB;
inline constexpr int64_t kStages = 4;

// Strided memory is read in place only if its runs are this long.
inline constexpr int64_t kShortestRun = 128;

// From this total size of all ranks' data, a call's result would not stay in the shared cache.
inline constexpr int64_t kStreamingBytes = 32768 * kKiB;

// Cache lines that several cores have read are the slowest to write again. From this size, a
// broadcast is faster with streaming stores, so that all receivers read from memory.
inline constexpr int64_t kStreamedBroadcastBytes = 32 * kKiB;

// Whether each rank folds only a share of an all-reduce. Two ranks save little by splitting, and
// lose more by writing a result that both then read, until the result outgrows the cache.
constexpr bool splits_reduction(int64_t bytes, int ranks) {
  return ranks > 1 && bytes >= (ranks == 2 ? 2048 * kKiB : 64 * kKiB / ranks);
}

// Whether the ranks of an all-gather write one shared result. For a small result, writing lines
// that other cores hold costs more than each rank copying for itself.
constexpr bool shares_gather(int64_t bytes, int ranks) {
  return bytes >= (ranks == 2 ? kStreamingBytes / 4 : 2048 * kKiB / ranks);
}

// The most bytes that one step copies or folds, so that other groups and deadlines get their turn.
inline constexpr int64_t kSliceBytes = 1024 * kKiB;

}  // namespace funcol::detail::shm
