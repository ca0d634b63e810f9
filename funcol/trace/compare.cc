// Comparing the traces of different ranks.
#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/status.h"
#include "funcol/collectives.h"
#include "funcol/trace.h"
#include "runtime/observer.h"
#include "runtime/submit.h"
#include "trace/trace_state.h"

namespace funcol {
namespace detail {
namespace {

// One rank's calls that other ranks must match in order: a group's collectives, or its messages
// from one rank to another.
struct CallSequence {
  struct Entry {
    // Empty if only the name can be compared.
    std::optional<uint64_t> fingerprint;
    uint64_t name_hash;
    std::string words;
    // The call's index in the trace.
    size_t index;
  };

  // Such as `call 3 of group "tp"`.
  std::string place(size_t entry) const {
    return text(messages ? "message " : "call ", entry + 1, " of group \"", group, "\"");
  }

  std::string group;
  bool messages = false;
  // Ranks of the world.
  std::vector<int> members;
  std::vector<Entry> entries;
};

// By a key that all members find alike.
using CallSequences = std::map<uint64_t, CallSequence>;

CallSequences sequences_of(const TraceState& trace) {
  CallSequences sequences;
  for (size_t index = 0; index < trace.calls.size(); ++index) {
    const TracedCall& call = trace.calls[index];
    const TraceStep& step = trace.steps[index];
    const bool message = step.route.kind != Route::Kind::kCollective;
    std::vector<int> ends{step.group.rank(), step.route.peer};
    if (step.route.kind == Route::Kind::kRecv) std::swap(ends[0], ends[1]);
    Hash key(communicator_of(step.group).key());
    if (message) key.add_all(ends);
    CallSequence& sequence = sequences[key.value()];
    if (sequence.entries.empty()) {
      sequence.group = call.group;
      sequence.messages = message;
      sequence.members =
          message ? std::vector{(*call.ranks)[ends[0]], (*call.ranks)[ends[1]]} : *call.ranks;
    }
    sequence.entries.push_back(
        {step.fingerprint, message ? 0 : Hash().add_all(call.name).value(),
         text(call.name, "(", call.arguments, ") at ", call.where.file(), ":", call.where.line()),
         index});
  }
  return sequences;
}

// Two numbers for each entry: its name's hash, and its fingerprint or 0.
std::vector<int64_t> digest_of(const CallSequence& sequence) {
  std::vector<int64_t> digest;
  for (const CallSequence::Entry& entry : sequence.entries) {
    digest.push_back(static_cast<int64_t>(entry.name_hash));
    digest.push_back(static_cast<int64_t>(entry.fingerprint.value_or(0)));
  }
  return digest;
}

std::optional<size_t> first_mismatch(absl::Span<const int64_t> left,
                                     absl::Span<const int64_t> right) {
  const size_t common = std::min(left.size(), right.size());
  for (size_t at = 0; at < common; at += 2) {
    const bool comparable = left[at + 1] != 0 && right[at + 1] != 0;
    if (left[at] != right[at] || (comparable && left[at + 1] != right[at + 1])) return at / 2;
  }
  return left.size() == right.size() ? std::nullopt : std::optional(common / 2);
}

// What `who` did as entry `entry` of a sequence, which is null if it made no such calls.
std::string describe_entry(std::string_view who, const CallSequence* sequence, size_t entry) {
  if (sequence == nullptr || entry >= sequence->entries.size())
    return text(who, " made no such call");
  return text(who, " called ", sequence->entries[entry].words);
}

const CallSequence* find_sequence(const CallSequences& sequences, uint64_t key) {
  const auto found = sequences.find(key);
  return found != sequences.end() ? &found->second : nullptr;
}

// Empty for a trace with no calls.
std::optional<int> rank_of(const TraceState& trace) {
  if (trace.steps.empty()) return std::nullopt;
  return communicator_of(trace.steps.front().group).world_rank();
}

struct Mismatch {
  uint64_t key;
  size_t entry;
  // The call's index in the trace of the rank that found the mismatch.
  size_t index;
};

// The earliest among `own` sequences that include `other`, whose digest of a sequence `theirs`
// gives.
template <class Digests>
std::optional<Mismatch> find_mismatch(const CallSequences& own, std::optional<int> other,
                                      Digests theirs) {
  std::optional<Mismatch> earliest;
  for (const auto& [key, sequence] : own) {
    if (other && std::ranges::find(sequence.members, *other) == sequence.members.end()) continue;
    const std::optional<size_t> entry = first_mismatch(digest_of(sequence), theirs(key));
    if (!entry) continue;
    const size_t index =
        *entry < sequence.entries.size() ? sequence.entries[*entry].index : SIZE_MAX;
    if (!earliest || index < earliest->index) earliest = {key, *entry, index};
  }
  return earliest;
}

// Each rank's list.
template <class T>
absl::StatusOr<std::vector<std::vector<T>>> share_lists(const std::vector<T>& own,
                                                        const ProcessGroup& group,
                                                        SourceLocation where) {
  FUNCOL_ASSIGN_OR_RETURN(const Tensor mine, Tensor::from_values<T>(own, {std::ssize(own)}));
  FUNCOL_ASSIGN_OR_RETURN(
      const std::vector<Tensor> all,
      all_to_all(std::vector<Tensor>(group.size(), mine), group, {}, where).wait());
  std::vector<std::vector<T>> lists;
  for (const Tensor& list : all) {
    FUNCOL_ASSIGN_OR_RETURN(lists.emplace_back(), list.to_vector<T>());
  }
  return lists;
}

// Each sequence as its key, the length of its digest, and that digest.
std::vector<int64_t> pack_digests(const CallSequences& sequences) {
  std::vector<int64_t> packed;
  for (const auto& [key, sequence] : sequences) {
    const std::vector<int64_t> digest = digest_of(sequence);
    packed.insert(packed.end(), {static_cast<int64_t>(key), std::ssize(digest)});
    packed.insert(packed.end(), digest.begin(), digest.end());
  }
  return packed;
}

absl::Span<const int64_t> unpack_digest(absl::Span<const int64_t> packed, uint64_t key) {
  for (; !packed.empty(); packed.remove_prefix(2 + packed[1])) {
    if (static_cast<uint64_t>(packed[0]) == key) return packed.subspan(2, packed[1]);
  }
  return {};
}

}  // namespace
}  // namespace detail

std::optional<std::string> first_difference(const Trace& left, const Trace& right) {
  using namespace detail;
  const std::optional<int> ranks[] = {rank_of(TraceState::of(left)),
                                      rank_of(TraceState::of(right))};
  const CallSequences sequences[] = {sequences_of(TraceState::of(left)),
                                     sequences_of(TraceState::of(right))};
  for (const int side : {0, 1}) {
    const std::optional<Mismatch> found =
        find_mismatch(sequences[side], ranks[1 - side], [&](uint64_t key) {
          const CallSequence* theirs = find_sequence(sequences[1 - side], key);
          return theirs != nullptr ? digest_of(*theirs) : std::vector<int64_t>();
        });
    if (!found) continue;
    const auto describe_side = [&](int index) {
      return describe_entry(ranks[index] ? text("rank ", *ranks[index]) : "the empty trace",
                            find_sequence(sequences[index], found->key), found->entry);
    };
    return text("the traces differ at ", sequences[side].at(found->key).place(found->entry), ": ",
                describe_side(0), "; ", describe_side(1));
  }
  return std::nullopt;
}

absl::Status compare_traces(const Trace& trace, const ProcessGroup& group, SourceLocation where) {
  using namespace detail;
  const Observer::Pause unobserved;
  const CallSequences sequences = sequences_of(TraceState::of(trace));
  FUNCOL_ASSIGN_OR_RETURN(const auto digests, share_lists(pack_digests(sequences), group, where));

  // Only a sequence's members know who they are, so each rank looks at its own: peer, key and
  // entry.
  std::vector<int64_t> finding;
  size_t earliest = SIZE_MAX;
  for (int peer = 0; peer < group.size(); ++peer) {
    const std::optional<Mismatch> found =
        find_mismatch(sequences, group.world_ranks()[peer],
                      [&](uint64_t key) { return unpack_digest(digests[peer], key); });
    if (!found || (!finding.empty() && found->index >= earliest)) continue;
    earliest = found->index;
    finding = {peer, static_cast<int64_t>(found->key), static_cast<int64_t>(found->entry)};
  }
  FUNCOL_ASSIGN_OR_RETURN(const auto findings, share_lists(finding, group, where));
  const auto first = std::ranges::find_if(findings, [](const auto& one) { return !one.empty(); });
  if (first == findings.end()) return absl::OkStatus();

  const auto finder = first - findings.begin();
  const int64_t peer = (*first)[0];
  const CallSequence* sequence = find_sequence(sequences, (*first)[1]);
  const auto entry = static_cast<size_t>((*first)[2]);
  std::string said;
  if (group.rank() == finder) said = text("the traces differ at ", sequence->place(entry), ": ");
  if (group.rank() == finder || group.rank() == peer) {
    said += describe_entry(text("rank ", group.world_ranks()[group.rank()]), sequence, entry);
  }
  FUNCOL_ASSIGN_OR_RETURN(
      const auto words, share_lists(std::vector<uint8_t>(said.begin(), said.end()), group, where));
  return absl::FailedPreconditionError(text(std::string(words[finder].begin(), words[finder].end()),
                                            "; ",
                                            std::string(words[peer].begin(), words[peer].end())));
}

}  // namespace funcol
