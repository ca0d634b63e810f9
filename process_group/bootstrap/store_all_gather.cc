#include "bootstrap/store_all_gather.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/status.h"
#include "store/tcp_client.h"

namespace funcol::detail {
namespace {

// An error is stored as this word, its code and its message.
constexpr char kErrorMark[] = "failed";
// Comes before merged entries, whose bytes could otherwise begin as an error does.
constexpr char kEntriesMark = '+';
// How long a rank waits for another rank to find out who is missing.
constexpr absl::Duration kSearchLimit = absl::Seconds(5);
// The time between two questions to an Interruption doubles, since each costs the store requests.
constexpr absl::Duration kFirstInterruptionGap = absl::Milliseconds(50);
constexpr absl::Duration kLongestInterruptionGap = absl::Seconds(1);

std::string encode(const ValueOrError& value) {
  if (value.ok()) return *value;
  return text(kErrorMark, ' ', value.status().raw_code(), ' ', value.status().message());
}

// A rank heads a range of ranks, and its children head the two halves of the rest.
std::vector<int> children_of(int rank, int size) {
  int head = 0;
  int end = size;
  const auto middle = [&] { return head + 1 + (end - head) / 2; };
  while (head != rank) {
    if (rank < middle()) {
      end = middle();
      ++head;
    } else {
      head = middle();
    }
  }
  std::vector<int> children;
  if (head + 1 < end) children.push_back(head + 1);
  if (middle() < end) children.push_back(middle());
  return children;
}

}  // namespace

absl::Status write_key(Store& store, const std::string& key, const ValueOrError& value) {
  return store.set(key, encode(value));
}

ValueOrError read_key(Store& store, const std::string& key, absl::Duration timeout,
                      absl::FunctionRef<ValueOrError()> on_timeout,
                      const Interruption& interruption) {
  const Deadline deadline(timeout);
  absl::Duration gap = kFirstInterruptionGap;
  ValueOrError value = store.get(key, interruption ? std::min(gap, timeout) : timeout);
  while (interruption && absl::IsDeadlineExceeded(value.status()) && !deadline.passed()) {
    FUNCOL_RETURN_IF_ERROR(interruption());
    gap = std::min(2 * gap, kLongestInterruptionGap);
    value = store.get(key, std::min(gap, deadline.remaining()));
  }
  if (!value.ok()) return absl::IsDeadlineExceeded(value.status()) ? on_timeout() : value;
  const std::vector<std::string> parts = absl::StrSplit(*value, absl::MaxSplits(' ', 2));
  int code = 0;
  if (parts.size() == 3 && parts[0] == kErrorMark && absl::SimpleAtoi(parts[1], &code) &&
      code > 0) {
    return absl::Status(static_cast<absl::StatusCode>(code), parts[2]);
  }
  return value;
}

absl::StatusOr<std::vector<int>> ranks_behind(Store& store, const std::string& prefix, int own_rank,
                                              int size, int64_t round) {
  std::vector<int> behind;
  for (int rank = 0; rank < size; ++rank) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t reached, store.add(text(prefix, rank), 0));
    if (reached < round && rank != own_rank) behind.push_back(rank);
  }
  return behind;
}

ValueOrError StoreAllGather::all_gather(const ValueOrError& own) {
  const ValueOrError merged = merge(own);
  const absl::Status written = write_key(store_, entry_key(members_.rank), merged);
  if (!merged.ok()) {
    // The other ranks may be waiting for the root, and the root for a rank that never comes.
    if (members_.rank != 0) write_key(store_, entry_key(0), merged).IgnoreError();
    return merged;
  }
  FUNCOL_RETURN_IF_ERROR(blame_root(written));
  return members_.rank == 0 ? merged->substr(1) : read(0);
}

absl::Status StoreAllGather::finish(const absl::Status& own) {
  const ValueOrError merged = merge(own.ok() ? ValueOrError("") : own);
  // Once rank 0 has read this key it may leave or be paused, and its store would never acknowledge.
  store::set_without_waiting(store_, entry_key(members_.rank), encode(merged)).IgnoreError();
  return merged.status();
}

absl::Status StoreAllGather::publish(const std::string& name, const ValueOrError& value) {
  return blame_root(write_key(store_, key(name), value));
}

ValueOrError StoreAllGather::receive(const std::string& name, int root) {
  const auto on_timeout = [&] {
    return absl::DeadlineExceededError(text("rank ", root, " stopped during start-up"));
  };
  const ValueOrError value =
      read_key(store_, key(name), deadline_.remaining(), on_timeout, members_.interruption);
  return value.ok() ? value : blame_root(value.status());
}

absl::Status StoreAllGather::erase_keys(int calls, std::vector<std::string> names) {
  names.push_back(text("rounds/", members_.rank));
  for (int round = 1; round <= calls; ++round) names.push_back(text(round, '/', members_.rank));
  if (members_.rank == 0) names.insert(names.end(), {"absent", "searches"});
  for (const std::string& name : names) FUNCOL_RETURN_IF_ERROR(store_.erase(key(name)).status());
  return absl::OkStatus();
}

std::string StoreAllGather::entry_key(int rank) const { return key(text(round_, '/', rank)); }

// Begins the next round, and returns the entries of this rank and of the ranks below it in the
// tree.
ValueOrError StoreAllGather::merge(const ValueOrError& own) {
  ++round_;
  const absl::StatusOr<int64_t> rounds = store_.add(text(key("rounds/"), members_.rank), 1);
  FUNCOL_RETURN_IF_ERROR(own.status());
  FUNCOL_RETURN_IF_ERROR(blame_root(rounds.status()));
  if (*rounds != round_) {
    return absl::FailedPreconditionError(text("two processes say they are rank ", members_.rank));
  }
  std::string entries = kEntriesMark + *own;
  for (const int child : children_of(members_.rank, members_.size)) {
    FUNCOL_ASSIGN_OR_RETURN(const std::string more, read(child));
    entries += more;
  }
  return entries;
}

ValueOrError StoreAllGather::read(int rank) {
  ValueOrError entries = read_key(
      store_, entry_key(rank), deadline_.remaining(), [&] { return find_absent(); },
      members_.interruption);
  if (!entries.ok()) return blame_root(entries.status());
  return entries->erase(0, 1);
}

// The first rank to run out of time looks up every rank, and writes the error for the absent ranks.
absl::Status StoreAllGather::find_absent() {
  absl::Status error = absl::DeadlineExceededError("the ranks did not all meet in time");
  const std::string error_key = key("absent");
  FUNCOL_ASSIGN_OR_RETURN(const int64_t searches, store_.add(key("searches"), 1));
  if (searches > 1) {
    const ValueOrError found = read_key(store_, error_key, kSearchLimit, [&] { return error; });
    return absl::IsDeadlineExceeded(found.status()) ? found.status() : error;
  }
  FUNCOL_ASSIGN_OR_RETURN(
      std::vector<int> absent,
      ranks_behind(store_, key("rounds/"), members_.rank, members_.size, round_));
  const bool never_came = round_ == 1 && !absent.empty();
  // If all ranks began this round, the last rank with no entry has stopped: children follow
  // parents.
  for (int rank = members_.size - 1; rank >= 0 && absent.empty(); --rank) {
    if (!store_.get(entry_key(rank), absl::ZeroDuration()).ok()) absent.push_back(rank);
  }
  if (!absent.empty()) {
    error = absl::DeadlineExceededError(
        text(members_.name(absent), never_came ? " did not arrive in time" + members_.advice
                                               : " stopped during start-up"));
  }
  write_key(store_, error_key, error).IgnoreError();
  write_key(store_, entry_key(0), error).IgnoreError();
  for (const int rank : absent) write_key(store_, entry_key(rank), error).IgnoreError();
  return error;
}

// Losing rank 0's store means losing rank 0. `status` must come straight from a call to the store,
// since the store also goes away after a start-up has failed for another reason.
absl::Status StoreAllGather::blame_root(const absl::Status& status) const {
  const absl::Status loss = store::why_lost(&store_);
  if (!absl::IsUnavailable(status) || loss.ok() || members_.rank == 0 ||
      !members_.root_serves_store) {
    return status;
  }
  if (!absl::IsDeadlineExceeded(loss)) {
    return with_context(status, "rank 0 died or left during start-up");
  }
  return absl::DeadlineExceededError(text("rank 0 stopped during start-up: ", status.message()));
}

}  // namespace funcol::detail
