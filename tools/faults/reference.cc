#include "faults/reference.h"

#include <algorithm>

#include "workload/program/fill.h"

namespace funcol::tools::faults {
namespace {

// Two sums in a row over the most ranks stay below 2^24.
constexpr int kValueBits = 12;

int64_t rows_before(const Call& call, int from, int to) {
  int64_t rows = 0;
  for (int peer = 0; peer < to; ++peer) rows += rows_between(call, from, peer);
  return rows;
}

Values drawn_values(const Call& call, int rank, int64_t first, int64_t count) {
  const uint64_t seed = split_mix(call.salt, rank);
  Values values(count);
  for (int64_t at = 0; at < count; ++at) {
    values[at] = static_cast<int32_t>(split_mix(seed, first + at) >> (64 - kValueBits));
  }
  return values;
}

void fold_into(Values& total, const Values& term, ReduceOp op) {
  for (size_t at = 0; at < total.size(); ++at) {
    total[at] = op == ReduceOp::kSum   ? total[at] + term[at]
                : op == ReduceOp::kMin ? std::min(total[at], term[at])
                                       : std::max(total[at], term[at]);
  }
}

}  // namespace

int64_t rows_between(const Call& call, int from, int to) {
  return call.rows * (1 + (from + 2 * to + call.root) % 3);
}

Values input_of(const Trial& trial, const Call& call, int rank) {
  const std::vector<int> members = trial.members(call.dim, rank);
  const int64_t rows =
      call.collective == Collective::kUnevenAllToAll
          ? rows_before(call, index_of(members, rank), static_cast<int>(members.size()))
          : call.rows;
  return drawn_values(call, rank, 0, rows * call.columns);
}

Values result_of(const Trial& trial, const Step& step, int index, int rank) {
  using enum Collective;
  const Call& call = step[index];
  const std::vector<int> members = trial.members(call.dim, rank);
  const int size = static_cast<int>(members.size());
  const int self = index_of(members, rank);
  const int64_t whole = call.rows * call.columns;
  const int64_t part = whole / size;

  const auto input = [&](int member, int64_t first, int64_t count) {
    if (!call.chained) return drawn_values(call, members[member], first, count);
    const Values earlier = result_of(trial, step, index - 1, members[member]);
    return Values(earlier.begin() + first, earlier.begin() + first + count);
  };
  const auto folded = [&](int64_t first, int64_t count) {
    Values total = input(0, first, count);
    for (int member = 1; member < size; ++member) {
      fold_into(total, input(member, first, count), call.op);
    }
    return total;
  };
  const auto joined = [&](const auto& piece_of) {
    Values all;
    for (int member = 0; member < size; ++member) {
      const Values piece = piece_of(member);
      all.insert(all.end(), piece.begin(), piece.end());
    }
    return all;
  };

  if ((call.collective == kGather || call.collective == kReduce) && self != call.root) return {};
  switch (call.collective) {
    case kAllReduce:
    case kReduce:
      return folded(0, whole);
    case kReduceScatter:
      return folded(self * part, part);
    case kAllGather:
    case kGather:
      return joined([&](int member) { return input(member, 0, whole); });
    case kAllToAll:
      return joined([&](int member) { return input(member, self * part, part); });
    case kUnevenAllToAll:
      return joined([&](int member) {
        return input(member, rows_before(call, member, self) * call.columns,
                     rows_between(call, member, self) * call.columns);
      });
    case kBroadcast:
      return input(call.root, 0, whole);
    case kScatter:
      return input(call.root, self * part, part);
    case kPermute:
      return input((self + size - call.root) % size, 0, whole);
    case kExchange:
    case kSendRecv:
      return input((self + size - 1) % size, 0, whole);
    case kBarrier:
      break;
  }
  return {};
}

}  // namespace funcol::tools::faults
