#include "faults/calls.h"

#include <algorithm>
#include <cstring>

#include "base/lists.h"
#include "base/status.h"
#include "funcol/collectives.h"
#include "funcol/point_to_point.h"

namespace funcol::tools::faults {
namespace {

template <class Visit>
auto with_element_type(DType dtype, Visit visit) {
  if (dtype == DType::kInt32) return visit(int32_t{});
  if (dtype == DType::kInt64) return visit(int64_t{});
  return dtype == DType::kFloat32 ? visit(float{}) : visit(double{});
}

AllToAllSingleOptions splits_of(const Call& call, const ProcessGroup& group) {
  AllToAllSingleOptions options;
  for (int peer = 0; peer < group.size(); ++peer) {
    options.input_splits.push_back(rows_between(call, group.rank(), peer));
    options.output_splits.push_back(rows_between(call, peer, group.rank()));
  }
  return options;
}

std::vector<int> shifted_ranks(int size, int shift) {
  std::vector<int> ranks(size);
  for (int rank = 0; rank < size; ++rank) ranks[rank] = (rank + shift) % size;
  return ranks;
}

}  // namespace

PendingCall make_call(const Call& call, const Operand& input, const ProcessGroup& group,
                      SourceLocation where) {
  using enum Collective;
  const int next = (group.rank() + 1) % group.size();
  const int previous = (group.rank() + group.size() - 1) % group.size();
  const std::vector<int64_t> shape = {call.rows, call.columns};
  switch (call.collective) {
    case kAllReduce:
      return {all_reduce(input, call.op, group, {}, where)};
    case kAllGather:
      return {all_gather_tensor(input, 0, group, {}, where)};
    case kReduceScatter:
      return {reduce_scatter_tensor(input, call.op, 0, group, {}, where)};
    case kAllToAll:
      return {all_to_all_single(input, group, {}, where)};
    case kBroadcast:
      return {broadcast(input, call.root, group, {}, where)};
    case kScatter:
      return {scatter(input, 0, call.root, group, {}, where)};
    case kPermute:
      return {permute_tensor(input, shifted_ranks(group.size(), call.root), group, {}, where)};
    case kGather:
      return {gather(input, 0, call.root, group, {}, where)};
    case kReduce:
      return {reduce(input, call.op, call.root, group, {}, where)};
    case kUnevenAllToAll:
      return {all_to_all_single(input, group, splits_of(call, group), where)};
    case kExchange:
      return {.list = exchange({{input, next}}, {{shape, call.dtype, previous, group.device()}},
                               group, {}, where)};
    case kSendRecv: {
      // A GPU launches in call order, so not all may send first.
      const bool sends_first = group.rank() % 2 == 0;
      PendingCall pending;
      if (sends_first) pending.nothing = send(input, next, group, {}, where);
      pending.tensor = recv(shape, call.dtype, previous, group, {.device = group.device()}, where);
      if (!sends_first) pending.nothing = send(input, next, group, {}, where);
      return pending;
    }
    case kBarrier:
      break;
  }
  return {.nothing = barrier(group, {}, where)};
}

Bytes to_bytes(const Values& values, DType dtype) {
  return with_element_type(dtype, [&](auto element) {
    Bytes bytes(values.size() * sizeof(element));
    for (size_t at = 0; at < values.size(); ++at) {
      element = static_cast<decltype(element)>(values[at]);
      std::memcpy(&bytes[at * sizeof(element)], &element, sizeof(element));
    }
    return bytes;
  });
}

absl::StatusOr<std::string> find_wrong_value(const Tensor& result, const Call& call,
                                             const Values& expected) {
  using detail::text;
  if (expected.empty() != result.is_meta()) {
    return result.is_meta() ? "the result has no data" : "a rank that is not the root got data";
  }
  if (expected.empty()) return "";
  const std::vector<int64_t> shape = {std::ssize(expected) / call.columns, call.columns};
  if (result.dtype() != call.dtype || result.shape() != Dims(shape)) {
    return text("the result is ", result.dtype(), detail::bracketed(result.shape()), ", expected ",
                call.dtype, detail::bracketed(shape));
  }
  FUNCOL_ASSIGN_OR_RETURN(const Bytes actual, read_bytes(result));
  const Bytes right = to_bytes(expected, call.dtype);
  if (std::memcmp(actual.data(), right.data(), right.size()) == 0) return "";
  return with_element_type(call.dtype, [&](auto element) {
    const size_t at = (std::ranges::mismatch(actual, right).in1 - actual.begin()) / sizeof(element);
    std::memcpy(&element, &actual[at * sizeof(element)], sizeof(element));
    return text("element ", at, " of ", expected.size(), " is ", element, ", expected ",
                expected[at]);
  });
}

}  // namespace funcol::tools::faults
