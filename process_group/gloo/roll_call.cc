#include "gloo/roll_call.h"

#include <vector>

#include "base/lists.h"
#include "base/status.h"
#include "gloo/bytes.h"
#include "store/tcp_client.h"

namespace funcol::detail::net {
namespace {

// For another rank to find out who is missing.
constexpr absl::Duration kInquestLimit = absl::Seconds(5);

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

std::string encode_outcome(const absl::StatusOr<std::string>& outcome) {
  return Writer().put(outcome.status()).bytes() + outcome.value_or("");
}

absl::StatusOr<std::string> decode_outcome(const std::string& value) {
  Reader reader(value);
  FUNCOL_RETURN_IF_ERROR(reader.get_status());
  return std::string(reader.rest());
}

}  // namespace

absl::StatusOr<std::string> RollCall::share(const absl::StatusOr<std::string>& own) {
  absl::StatusOr<std::string> merged = merge(own);
  const absl::Status written = write(rank_, merged);
  if (!merged.ok()) {
    // The others may be waiting for the root, and the root for a rank that never comes.
    if (rank_ != 0) write(0, merged).IgnoreError();
    return merged;
  }
  FUNCOL_RETURN_IF_ERROR(written);
  return rank_ == 0 ? merged : read(0);
}

absl::Status RollCall::sign_off(const absl::Status& own) {
  const absl::StatusOr<std::string> merged =
      merge(own.ok() ? absl::StatusOr<std::string>("") : own);
  // Once rank 0 has read this it may leave or be paused, and its store would never acknowledge it.
  store::set_without_waiting(store_, key(rank_), encode_outcome(merged)).IgnoreError();
  return merged.status();
}

std::string RollCall::key(int rank) const { return text(prefix_, round_, '/', rank); }

absl::StatusOr<std::string> RollCall::merge(const absl::StatusOr<std::string>& own) {
  const absl::Status checked_in = check_in();
  FUNCOL_ASSIGN_OR_RETURN(std::string entries, own);
  FUNCOL_RETURN_IF_ERROR(checked_in);
  for (const int child : children_of(rank_, size_)) {
    FUNCOL_ASSIGN_OR_RETURN(const std::string more, read(child));
    entries += more;
  }
  return entries;
}

absl::Status RollCall::check_in() {
  ++round_;
  FUNCOL_ASSIGN_OR_RETURN(const int64_t rounds, store_.add(text(prefix_, "rounds/", rank_), 1));
  if (rounds == round_) return absl::OkStatus();
  return absl::FailedPreconditionError(text("two processes say they are rank ", rank_));
}

absl::StatusOr<std::string> RollCall::read(int rank) {
  const absl::StatusOr<std::string> value = store_.get(key(rank), deadline_.remaining());
  if (absl::IsDeadlineExceeded(value.status())) return find_absent();
  FUNCOL_RETURN_IF_ERROR(value.status());
  return decode_outcome(*value);
}

absl::Status RollCall::write(int rank, const absl::StatusOr<std::string>& outcome) {
  return store_.set(key(rank), encode_outcome(outcome));
}

// The first rank to run out of time asks after every rank, and answers for those that are absent.
absl::Status RollCall::find_absent() {
  absl::Status verdict = absl::DeadlineExceededError("the ranks did not all meet in time");
  const std::string verdict_key = text(prefix_, "verdict");
  FUNCOL_ASSIGN_OR_RETURN(const int64_t inquests, store_.add(text(prefix_, "inquests"), 1));
  if (inquests > 1) {
    const absl::StatusOr<std::string> found = store_.get(verdict_key, kInquestLimit);
    return found.ok() ? Reader(*found).get_status() : verdict;
  }
  std::vector<int> absent;
  for (int rank = 0; rank < size_; ++rank) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t rounds, store_.add(text(prefix_, "rounds/", rank), 0));
    if (rounds < round_) absent.push_back(rank);
  }
  const bool never_came = round_ == 1 && !absent.empty();
  // Otherwise one has stopped in this round: the last with no entry, as its children come after it.
  const auto has_written = [&](int rank) {
    return store_.get(key(rank), absl::ZeroDuration()).ok();
  };
  for (int rank = size_ - 1; rank >= 0 && absent.empty(); --rank) {
    if (!has_written(rank)) absent.push_back(rank);
  }
  if (!absent.empty()) {
    verdict = absl::DeadlineExceededError(text(
        name_ranks(absent), never_came ? " did not arrive in time" : " stopped during start-up"));
  }
  store_.set(verdict_key, Writer().put(verdict).bytes()).IgnoreError();
  write(0, verdict).IgnoreError();
  for (const int rank : absent) write(rank, verdict).IgnoreError();
  return verdict;
}

}  // namespace funcol::detail::net
