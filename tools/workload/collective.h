// The tools' one table of collectives. It includes nothing of the library, so that the benchmark's
// MPI worker can include it too.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace funcol::tools {

// The stress generator draws from this order, so inserting a value changes what a seed generates.
enum class Collective {
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kAllToAllSingle,
  kScatter,
  kScatterList,
  kBroadcast,
  kGather,
  kReduce,
  kPermute,
  kBarrier,
  kAllReduceCoalesced,
  kAllGatherCoalesced,
  kReduceScatterCoalesced,
  kSendRecv,
  kExchange,
};

// How many tensors a rank passes.
enum class Arity { kNone, kOne, kOneForEachMember, kSeveral, kOneForEachSend };

struct CollectiveTraits {
  enum Trait : unsigned {
    kReduces = 1U << 0,
    kRooted = 1U << 1,
    kTakesDim = 1U << 2,
    // An input is cut into a part for each rank.
    kSplitsInput = 1U << 3,
    // A result is joined from a part of each rank.
    kJoinsOutput = 1U << 4,
    // The ranks' lengths along the dim may differ.
    kMayBeUneven = 1U << 5,
    kReadsRootOnly = 1U << 6,
    kWritesRootOnly = 1U << 7,
    // ProcessGroup has the collective too, on buffers.
    kOnBuffers = 1U << 8,
    // The call on buffers lets the input and the output overlap.
    kInPlace = 1U << 9,
  };

  // The name in case files.
  std::string_view name;
  Arity arity = Arity::kOne;
  unsigned traits = 0;
  // The name in `funcol bench`, after nccl-tests. Empty if the benchmark does not time it.
  std::string_view bench_name = {};
};

// Indexed by Collective.
inline constexpr std::array kCollectiveTable = [] {
  using enum Arity;
  using enum CollectiveTraits::Trait;
  constexpr unsigned kOverlaps = kOnBuffers | kInPlace;
  constexpr unsigned kGathers = kTakesDim | kJoinsOutput;
  constexpr unsigned kScatters = kTakesDim | kSplitsInput;
  return std::to_array<CollectiveTraits>({
      {"all_reduce", kOne, kReduces | kOverlaps, "all_reduce"},
      {"all_gather_tensor", kOne, kGathers | kMayBeUneven | kOverlaps, "all_gather"},
      {"reduce_scatter_tensor", kOne, kReduces | kScatters | kOverlaps, "reduce_scatter"},
      {"all_to_all", kOneForEachMember},
      {"all_to_all_single", kOne, kSplitsInput | kJoinsOutput | kOnBuffers, "all_to_all"},
      {"scatter", kOne, kScatters | kRooted | kReadsRootOnly | kOverlaps, "scatter"},
      {"scatter_list", kOneForEachMember, kRooted | kReadsRootOnly},
      {"broadcast", kOne, kRooted | kReadsRootOnly | kOverlaps, "broadcast"},
      {"gather", kOne, kGathers | kRooted | kWritesRootOnly | kMayBeUneven | kOverlaps, "gather"},
      {"reduce", kOne, kReduces | kRooted | kWritesRootOnly | kOverlaps, "reduce"},
      {"permute_tensor", kOne},
      {"barrier", kNone, kOnBuffers},
      {"all_reduce_coalesced", kSeveral, kReduces},
      {"all_gather_tensor_coalesced", kSeveral, kGathers},
      {"reduce_scatter_tensor_coalesced", kSeveral, kReduces | kScatters},
      {"send_recv", kOneForEachSend, kOnBuffers},
      {"exchange", kOneForEachSend, kOnBuffers, "sendrecv"},
  });
}();
inline constexpr int kCollectiveCount = kCollectiveTable.size();

constexpr const CollectiveTraits& traits_of(Collective collective) {
  return kCollectiveTable.at(static_cast<size_t>(collective));
}

constexpr bool has(Collective collective, CollectiveTraits::Trait trait) {
  return (traits_of(collective).traits & trait) != 0;
}

// Whether ProcessGroup has a form of the call that takes a buffer for each rank.
constexpr bool has_list_form(Collective collective) {
  using enum CollectiveTraits::Trait;
  return has(collective, kOnBuffers) &&
         (has(collective, kSplitsInput) || has(collective, kJoinsOutput));
}

}  // namespace funcol::tools
