// The device memory that an NCCL call reads and writes.
#include "communicator.h"

namespace funcol::simulator {
namespace {

// How many shares of `count` elements this rank sends, and how many it receives.
std::pair<int, int> shares_of(const Call& call, int rank, int ranks) {
  const int at_root = rank == call.root ? 1 : 0;
  switch (call.kind) {
    case Kind::kReduce:
      return {1, at_root};
    case Kind::kBroadcast:
      return {at_root, 1};
    case Kind::kReduceScatter:
      return {ranks, 1};
    case Kind::kAllGather:
      return {1, ranks};
    case Kind::kAllToAll:
      return {ranks, ranks};
    case Kind::kGather:
      return {1, at_root * ranks};
    case Kind::kScatter:
      return {at_root * ranks, 1};
    case Kind::kSend:
      return {1, 0};
    case Kind::kRecv:
      return {0, 1};
    default:
      return {1, 1};
  }
}

// In place, the smaller buffer is this rank's share of the larger.
bool is_in_place(const Call& call, int rank) {
  if (call.kind == Kind::kAllToAll) return false;
  const size_t offset = call.input.bytes == call.output.bytes ? 0 : rank * call.share_bytes;
  return call.input.bytes < call.output.bytes ? call.input.address == call.output.address + offset
                                              : call.output.address == call.input.address + offset;
}

}  // namespace

void locate_buffers(Call& call, const Communicator& communicator) {
  const auto [sent, received] = shares_of(call, communicator.rank, communicator.size());
  call.share_bytes = call.count * element_bytes(call.dtype);
  call.input = {reinterpret_cast<uintptr_t>(call.send), sent * call.share_bytes};
  call.output = {reinterpret_cast<uintptr_t>(call.recv), received * call.share_bytes};
  for (const Span span : {call.input, call.output}) {
    if (span.bytes == 0) continue;
    allocation_of(span, communicator.device);
    if (span.address % element_bytes(call.dtype) != 0) refuse(Rule::kMemory, "a misaligned buffer");
  }
  if (call.input.overlaps(call.output) && !is_in_place(call, communicator.rank)) {
    refuse(Rule::kCollectives, "the buffers overlap, and not in the way defined as in place");
  }
}

}  // namespace funcol::simulator
