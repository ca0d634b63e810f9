// Comparing the traces of different ranks. A sequence is the calls that ranks must match in order:
// a group's collectives, or the group's messages with one tag from one rank to another.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/hash.h"
#include "base/status.h"
#include "funcol/collectives.h"
#include "funcol/trace.h"
#include "runtime/group_handle.h"
#include "runtime/observer.h"
#include "trace/trace_state.h"

namespace funcol {
namespace detail {
namespace {

// What another rank needs to know of one call.
struct CallDigest {
  bool matches(const CallDigest& other) const {
    return name == other.name &&
           (fingerprint == 0 || other.fingerprint == 0 || fingerprint == other.fingerprint);
  }

  // A key that all members of the sequence find alike.
  uint64_t sequence;
  uint64_t name;
  // 0 if only the name can be compared.
  uint64_t fingerprint;
  // For a message, a key of its group, receiver and tag; otherwise 0.
  uint64_t inbox = 0;
  // Whether it is a receive from any rank. As wide as the rest, so that no padding travels.
  uint64_t from_any_rank = 0;
};

bool is_message(const TraceStep& step) { return step.route.kind != Route::Kind::kCollective; }

std::vector<CallDigest> digest_of(const TraceState& trace) {
  std::vector<CallDigest> digest;
  for (size_t index = 0; index < trace.calls.size(); ++index) {
    const TraceStep& step = trace.steps[index];
    Hash key(communicator_of(step.group).key());
    const uint64_t fingerprint = step.fingerprint.value_or(0);
    if (!is_message(step)) {
      digest.push_back({key.value(), Hash().add_all(trace.calls[index].name).value(), fingerprint});
      continue;
    }
    const bool sends = step.route.kind == Route::Kind::kSend;
    const uint64_t inbox =
        key.add(sends ? step.route.peer : step.group.rank()).add(step.tag).value();
    digest.push_back({Hash(inbox).add(sends ? step.group.rank() : step.route.peer).value(), 0,
                      fingerprint, inbox, step.route.from_any_rank() ? 1U : 0U});
  }
  return digest;
}

// For each sequence, the indices of its calls.
std::map<uint64_t, std::vector<size_t>> sequences_of(const std::vector<CallDigest>& digest) {
  std::map<uint64_t, std::vector<size_t>> sequences;
  for (size_t index = 0; index < digest.size(); ++index) {
    sequences[digest[index].sequence].push_back(index);
  }
  return sequences;
}

bool involves(const TraceStep& step, int world_rank) {
  const absl::Span<const int> members = step.group.world_ranks();
  if (!is_message(step)) return std::ranges::find(members, world_rank) != members.end();
  return members[step.group.rank()] == world_rank || members[step.route.peer] == world_rank;
}

// The first place in one sequence at which a trace differs from another rank's.
struct Mismatch {
  static constexpr size_t kNoCall = SIZE_MAX;

  // The index in the trace of the sequence's first call, and the place, counted from that call.
  size_t first_call;
  size_t position;
  // The index of the call at that place in each of the two traces, or kNoCall.
  size_t own_call;
  size_t their_call;
};

// The earliest mismatch among the trace's sequences that involve the rank `other`, if it is given.
std::optional<Mismatch> find_mismatch(const TraceState& trace, const std::vector<CallDigest>& own,
                                      const std::vector<CallDigest>& theirs,
                                      std::optional<int> other) {
  const auto match = [&](size_t left, size_t right) { return own[left].matches(theirs[right]); };
  auto their_sequences = sequences_of(theirs);
  // No trace shows which send a receive from any rank takes.
  std::set<uint64_t> unordered;
  for (const std::vector<CallDigest>* digest : {&own, &theirs}) {
    for (const CallDigest& call : *digest) {
      if (call.from_any_rank != 0) unordered.insert(call.inbox);
    }
  }
  std::optional<Mismatch> earliest;
  for (const auto& [key, own_calls] : sequences_of(own)) {
    if (unordered.contains(own[own_calls[0]].inbox)) continue;
    if (other && !involves(trace.steps[own_calls[0]], *other)) continue;
    const std::vector<size_t>& their_calls = their_sequences[key];
    const auto [left, right] = std::ranges::mismatch(own_calls, their_calls, match);
    if (left == own_calls.end() && right == their_calls.end()) continue;
    const Mismatch found{own_calls[0], static_cast<size_t>(left - own_calls.begin()),
                         left != own_calls.end() ? *left : Mismatch::kNoCall,
                         right != their_calls.end() ? *right : Mismatch::kNoCall};
    if (!earliest || found.own_call < earliest->own_call) earliest = found;
  }
  return earliest;
}

std::string describe_place(const TraceState& trace, const Mismatch& found) {
  return text("the traces differ at ",
              is_message(trace.steps[found.first_call]) ? "message " : "call ", found.position + 1,
              " of group \"", trace.calls[found.first_call].group, "\": ");
}

std::string describe_call(std::optional<int> rank, const TraceState& trace, size_t index) {
  const std::string who = rank ? text("rank ", *rank) : "the empty trace";
  if (index == Mismatch::kNoCall) return text(who, " made no such call");
  const TracedCall& call = trace.calls[index];
  return text(who, " called ", call.name, "(", call.arguments, ") at ", call.where.file(), ":",
              call.where.line());
}

// Empty for a trace with no calls.
std::optional<int> rank_of(const TraceState& trace) {
  if (trace.steps.empty()) return std::nullopt;
  return communicator_of(trace.steps.front().group).world_rank();
}

// Gives each rank's `own`, which is a string or a vector of plain structs.
template <class List>
absl::StatusOr<std::vector<List>> share_lists(const List& own, const ProcessGroup& group,
                                              SourceLocation where) {
  constexpr size_t kItemBytes = sizeof(own[0]);
  const absl::Span<const uint8_t> bytes(reinterpret_cast<const uint8_t*>(own.data()),
                                        own.size() * kItemBytes);
  FUNCOL_ASSIGN_OR_RETURN(const Tensor mine, Tensor::from_values(bytes, {std::ssize(bytes)}));
  FUNCOL_ASSIGN_OR_RETURN(
      const std::vector<Tensor> all,
      all_to_all(std::vector<Tensor>(group.size(), mine), group, {}, where).wait());
  std::vector<List> lists;
  for (const Tensor& tensor : all) {
    FUNCOL_ASSIGN_OR_RETURN(const absl::Span<const std::byte> received, tensor.bytes());
    List& list = lists.emplace_back();
    list.resize(received.size() / kItemBytes);
    std::ranges::copy(received, reinterpret_cast<std::byte*>(list.data()));
  }
  return lists;
}

}  // namespace
}  // namespace detail

std::optional<std::string> first_difference(const Trace& left, const Trace& right) {
  using namespace detail;
  const TraceState& a = TraceState::of(left);
  const TraceState& b = TraceState::of(right);
  const auto describe_calls = [&](size_t in_a, size_t in_b) {
    return text(describe_call(rank_of(a), a, in_a), "; ", describe_call(rank_of(b), b, in_b));
  };
  if (const auto found = find_mismatch(a, digest_of(a), digest_of(b), rank_of(b))) {
    return describe_place(a, *found) + describe_calls(found->own_call, found->their_call);
  }
  if (const auto found = find_mismatch(b, digest_of(b), digest_of(a), rank_of(a))) {
    return describe_place(b, *found) + describe_calls(found->their_call, found->own_call);
  }
  return std::nullopt;
}

absl::Status compare_traces(const Trace& trace, const ProcessGroup& group, SourceLocation where) {
  using namespace detail;
  const Observer::Pause unobserved;
  const TraceState& state = TraceState::of(trace);
  const std::vector<CallDigest> own = digest_of(state);
  FUNCOL_ASSIGN_OR_RETURN(const auto digests, share_lists(own, group, where));

  // Only a sequence's members know who they are, so each rank looks at its own sequences.
  struct Finding {
    int64_t peer;
    Mismatch mismatch;
  };
  std::vector<Finding> earliest;
  for (int peer = 0; peer < group.size(); ++peer) {
    const auto found = find_mismatch(state, own, digests[peer], group.world_ranks()[peer]);
    if (found && (earliest.empty() || found->own_call < earliest[0].mismatch.own_call)) {
      earliest = {{peer, *found}};
    }
  }
  FUNCOL_ASSIGN_OR_RETURN(const auto findings, share_lists(earliest, group, where));
  const auto first = std::ranges::find_if(findings, [](const auto& list) { return !list.empty(); });
  if (first == findings.end()) return absl::OkStatus();

  // The lowest rank that found a mismatch, and its peer, each put their own call into words.
  const auto finder = first - findings.begin();
  const auto [peer, found] = first->front();
  const int world_rank = group.world_ranks()[group.rank()];
  std::string said;
  if (group.rank() == finder) {
    said = describe_place(state, found) + describe_call(world_rank, state, found.own_call);
  } else if (group.rank() == peer) {
    said = describe_call(world_rank, state, found.their_call);
  }
  FUNCOL_ASSIGN_OR_RETURN(const auto words, share_lists(said, group, where));
  return absl::FailedPreconditionError(text(words[finder], "; ", words[peer]));
}

}  // namespace funcol
