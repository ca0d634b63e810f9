#include "bootstrap/restart_rounds.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail {
namespace {

// Older rounds are erased.
constexpr int64_t kRoundsKept = 64;
// How long a rank whose time is up waits for rank 0 to say who is missing.
constexpr absl::Duration kAnswerLimit = absl::Seconds(2);
// Precedes the id in an answer, in every release, so that ranks of two builds still meet.
constexpr char kRoundIdMark = '+';

// An elastic job changes its size, and each size has rounds of its own.
std::string rounds_prefix(const std::string& key_prefix, int size) {
  return text(key_prefix, "rounds/", size, '/');
}

template <class... Parts>
std::string round_key(const Settings& settings, const Parts&... parts) {
  return text(rounds_prefix(settings.key_prefix, settings.size), parts...);
}

// Holds the last round that this rank has opened or signed.
std::string last_round_key(const Settings& settings) {
  return settings.rank == 0 ? round_key(settings, "latest")
                            : round_key(settings, "signed/", settings.rank);
}

struct RoundKeys {
  RoundKeys(const Settings& settings, int64_t round)
      : opened(round_key(settings, round, "/opened")),
        count(round_key(settings, round, "/count")),
        bell(round_key(settings, round, "/bell")),
        answer(round_key(settings, round, "/answer")),
        failure(round_key(settings, round, "/failure")) {}

  std::string opened;
  // Counts signatures. The round is closed once the count reaches the number of other ranks.
  std::string count;
  // Wakes rank 0, when all ranks have signed or some rank can wait no longer.
  std::string bell;
  std::string answer;
  // Why the round, or the start-up that follows it, cannot succeed.
  std::string failure;
};

absl::Status erase_round(Store& store, const Settings& settings, int64_t round) {
  const RoundKeys keys(settings, round);
  for (const std::string& key : {keys.opened, keys.count, keys.bell, keys.answer, keys.failure}) {
    FUNCOL_RETURN_IF_ERROR(store.erase(key).status());
  }
  return absl::OkStatus();
}

// OK if the key is missing, or holds a value.
absl::Status error_in_key(Store& store, const std::string& key) {
  return read_key(store, key, absl::ZeroDuration(), [] { return ""; }).status();
}

// Returns the round's first failure, as far as this rank can tell.
absl::Status fail_round(Store& store, const RoundKeys& keys, const absl::Status& cause) {
  const absl::Status earlier = error_in_key(store, keys.failure);
  if (earlier.ok()) write_key(store, keys.failure, cause).IgnoreError();
  // A store that rank 0 serves also goes away after a start-up has failed for another reason.
  const bool has_store = store.set(keys.bell, "1").ok();
  return has_store && !earlier.ok() ? earlier : cause;
}

// Sends the ranks that have signed the latest round, or that wait for it to open, on to a new
// round. The count goes up last, so that the next rank 0 can finish the work of one that dies here.
absl::StatusOr<int64_t> replace_round(Store& store, const Settings& settings) {
  FUNCOL_ASSIGN_OR_RETURN(const int64_t latest, store.add(round_key(settings, "latest"), 0));
  const RoundKeys keys(settings, latest);
  // A rank may have yet to read an error.
  if (latest > 0 && error_in_key(store, keys.answer).ok()) {
    FUNCOL_RETURN_IF_ERROR(store.set(keys.opened, "1"));
    FUNCOL_RETURN_IF_ERROR(
        write_key(store, keys.answer, absl::AbortedError("the round is replaced")));
  }
  return store.add(round_key(settings, "latest"), 1);
}

// Returns the round's number once its bell has rung, or time is up.
absl::StatusOr<int64_t> await_signatures(Store& store, const Settings& settings,
                                         const Deadline& deadline,
                                         const Interruption& interruption) {
  while (true) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t round, replace_round(store, settings));
    const RoundKeys keys(settings, round);
    FUNCOL_RETURN_IF_ERROR(store.set(keys.opened, "1"));
    if (round > kRoundsKept)
      FUNCOL_RETURN_IF_ERROR(erase_round(store, settings, round - kRoundsKept));
    const auto on_timeout = [] { return ""; };
    FUNCOL_RETURN_IF_ERROR(
        read_key(store, keys.bell, deadline.remaining(), on_timeout, interruption).status());
    if (error_in_key(store, keys.failure).ok()) return round;
  }
}

// Gives kAborted if the round was closed already, or if a new rank 0 has replaced the round.
ValueOrError sign_round(Store& store, const Settings& settings, int64_t round,
                        const Deadline& deadline, absl::FunctionRef<ValueOrError()> on_timeout,
                        const Interruption& interruption) {
  const RoundKeys keys(settings, round);
  const std::string last_signed = last_round_key(settings);
  FUNCOL_ASSIGN_OR_RETURN(const int64_t last, store.add(last_signed, 0));
  FUNCOL_RETURN_IF_ERROR(store.add(last_signed, round - last).status());
  // A rank counts once, though it may be restarted during a round.
  const int added = last == round ? 0 : 1;
  FUNCOL_ASSIGN_OR_RETURN(const int64_t count, store.add(keys.count, added));
  if (count - added >= settings.size - 1) return absl::AbortedError("the round is closed");
  if (count == settings.size - 1) FUNCOL_RETURN_IF_ERROR(store.set(keys.bell, "1"));
  const auto ring_and_wait = [&]() -> ValueOrError {
    FUNCOL_RETURN_IF_ERROR(store.set(keys.bell, "1"));
    return read_key(store, keys.answer, kAnswerLimit, on_timeout);
  };
  return read_key(store, keys.answer, deadline.remaining(), ring_and_wait, interruption);
}

}  // namespace

absl::StatusOr<std::string> open_restart_round(Store& store, const Settings& settings,
                                               const Deadline& deadline,
                                               const Interruption& interruption) {
  FUNCOL_ASSIGN_OR_RETURN(const int64_t round,
                          await_signatures(store, settings, deadline, interruption));
  const RoundKeys keys(settings, round);
  // Adding closes the round, so that no later attempt reads a failure either.
  const int others = settings.size - 1;
  FUNCOL_ASSIGN_OR_RETURN(const int64_t count, store.add(keys.count, others));
  if (count - others >= others) return keys.answer;

  FUNCOL_ASSIGN_OR_RETURN(
      const std::vector<int> absent,
      ranks_behind(store, round_key(settings, "signed/"), 0, settings.size, round));
  // The missing rank may have signed since the round was closed.
  const absl::Status error = absl::DeadlineExceededError(
      text(absent.empty() ? "a rank" : name_ranks(absent), " did not arrive in time"));
  write_key(store, keys.answer, error).IgnoreError();
  return error;
}

absl::Status answer_restart_round(Store& store, const std::string& key, const ValueOrError& id) {
  return write_key(store, key, id.ok() ? kRoundIdMark + *id : id);
}

ValueOrError join_restart_round(Store& store, const Settings& settings, const Deadline& deadline,
                                absl::FunctionRef<ValueOrError()> on_timeout,
                                const Interruption& interruption) {
  while (true) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t round, store.add(round_key(settings, "latest"), 0));
    if (round > 0) {
      ValueOrError answer = sign_round(store, settings, round, deadline, on_timeout, interruption);
      if (answer.ok() && answer->starts_with(kRoundIdMark)) return answer->substr(1);
      if (!absl::IsAborted(answer.status())) return answer;
    }
    const std::string next = RoundKeys(settings, round + 1).opened;
    FUNCOL_RETURN_IF_ERROR(
        read_key(store, next, deadline.remaining(), on_timeout, interruption).status());
  }
}

absl::StatusOr<RoundProgress> RoundProgress::begin(Store& store, const Settings& settings) {
  FUNCOL_ASSIGN_OR_RETURN(const int64_t finished,
                          store.add(round_key(settings, "finished/", settings.rank), 0));
  FUNCOL_ASSIGN_OR_RETURN(const int64_t last, store.add(last_round_key(settings), 0));
  FUNCOL_ASSIGN_OR_RETURN(const int64_t latest, store.add(round_key(settings, "latest"), 0));
  // Rank 0 leaves a round only once the round has failed, or all ranks have done their part.
  if (last == latest && last > finished) {
    const absl::Status cause =
        absl::UnavailableError(text("rank ", settings.rank, " died or left during start-up"));
    fail_round(store, RoundKeys(settings, last), cause).IgnoreError();
  }
  return RoundProgress(settings, finished);
}

absl::Status RoundProgress::enter_start_up(Store& store) {
  FUNCOL_ASSIGN_OR_RETURN(round_, store.add(last_round_key(settings_), 0));
  if (settings_.rank != 0) return absl::OkStatus();
  for (int64_t old = std::max(finished_, round_ - kRoundsKept); old < round_; ++old) {
    FUNCOL_RETURN_IF_ERROR(erase_round(store, settings_, old));
  }
  return absl::OkStatus();
}

absl::Status RoundProgress::check(Store& store) const {
  if (round_ > 0) FUNCOL_RETURN_IF_ERROR(error_in_key(store, RoundKeys(settings_, round_).failure));
  const absl::StatusOr<int> gone = announced_exit(store, settings_.key_prefix, settings_.size);
  if (!gone.ok()) return absl::IsNotFound(gone.status()) ? absl::OkStatus() : gone.status();
  FUNCOL_ASSIGN_OR_RETURN(const int64_t its_last,
                          store.add(round_key(settings_, "finished/", *gone), 0));
  // A quick rank may finish this start-up, and its whole program, before this rank does.
  if (round_ > 0 && its_last >= round_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      text("rank ", *gone, " has exited, and will not be restarted"));
}

absl::Status RoundProgress::end(Store& store, const absl::Status& outcome) const {
  if (round_ == 0) return outcome;
  if (!outcome.ok()) return fail_round(store, RoundKeys(settings_, round_), outcome);
  // A rank 0 that serves the store may have finished and gone.
  store.add(round_key(settings_, "finished/", settings_.rank), round_ - finished_).IgnoreError();
  return outcome;
}

std::string RoundProgress::prefix() const { return round_key(settings_, round_, "/start-up/"); }

std::vector<std::string> RoundProgress::earlier_prefixes() const {
  std::vector<std::string> prefixes;
  for (int64_t old = std::max<int64_t>(finished_, 1); old < round_; ++old) {
    prefixes.push_back(round_key(settings_, old, "/start-up/"));
  }
  return prefixes;
}

absl::Status announce_exit(Store& store, const std::string& key_prefix, int size, int rank) {
  return store.set(rounds_prefix(key_prefix, size) + "exited", text(rank));
}

absl::StatusOr<int> announced_exit(Store& store, const std::string& key_prefix, int size) {
  FUNCOL_ASSIGN_OR_RETURN(const std::string words,
                          read_key(store, rounds_prefix(key_prefix, size) + "exited",
                                   absl::ZeroDuration(), [] { return ""; }));
  if (int rank = 0; absl::SimpleAtoi(words, &rank)) return rank;
  return absl::NotFoundError("no rank has exited");
}

}  // namespace funcol::detail
