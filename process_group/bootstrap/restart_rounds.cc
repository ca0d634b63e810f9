#include "bootstrap/restart_rounds.h"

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
template <class... Parts>
std::string round_key(const Settings& settings, const Parts&... parts) {
  return text(settings.key_prefix, "rounds/", settings.size, '/', parts...);
}

struct RoundKeys {
  RoundKeys(const Settings& settings, int64_t round)
      : opened(round_key(settings, round, "/opened")),
        count(round_key(settings, round, "/count")),
        bell(round_key(settings, round, "/bell")),
        answer(round_key(settings, round, "/answer")) {}

  std::string opened;
  // Counts signatures. The round is closed once the count reaches the number of other ranks.
  std::string count;
  // Wakes rank 0, when all ranks have signed or some rank can wait no longer.
  std::string bell;
  std::string answer;
};

// Gives kAborted if the round was closed already, or if a new rank 0 has replaced the round.
ValueOrError sign_round(Store& store, const Settings& settings, int64_t round,
                        const Deadline& deadline, absl::FunctionRef<ValueOrError()> on_timeout) {
  const RoundKeys keys(settings, round);
  const std::string last_signed = round_key(settings, "signed/", settings.rank);
  FUNCOL_ASSIGN_OR_RETURN(const int64_t last, store.add(last_signed, 0));
  FUNCOL_RETURN_IF_ERROR(store.add(last_signed, round - last).status());
  // A rank counts once, though it may be restarted during a round.
  const int added = last == round ? 0 : 1;
  FUNCOL_ASSIGN_OR_RETURN(const int64_t count, store.add(keys.count, added));
  if (count - added >= settings.size - 1) return absl::AbortedError("the round is closed");
  if (count == settings.size - 1) FUNCOL_RETURN_IF_ERROR(store.set(keys.bell, "1"));
  return read_key(store, keys.answer, deadline.remaining(), [&]() -> ValueOrError {
    FUNCOL_RETURN_IF_ERROR(store.set(keys.bell, "1"));
    return read_key(store, keys.answer, kAnswerLimit, on_timeout);
  });
}

}  // namespace

absl::StatusOr<std::string> open_restart_round(Store& store, const Settings& settings,
                                               const Deadline& deadline) {
  FUNCOL_ASSIGN_OR_RETURN(const int64_t round, store.add(round_key(settings, "latest"), 1));
  // Ranks that came before this rank 0 may have signed the previous rank 0's round.
  if (round > 1) {
    FUNCOL_RETURN_IF_ERROR(write_key(store, RoundKeys(settings, round - 1).answer,
                                     absl::AbortedError("the round is replaced")));
  }
  const RoundKeys keys(settings, round);
  FUNCOL_RETURN_IF_ERROR(store.set(keys.opened, "1"));
  if (round > kRoundsKept) {
    const RoundKeys old(settings, round - kRoundsKept);
    for (const std::string& key : {old.opened, old.count, old.bell, old.answer}) {
      FUNCOL_RETURN_IF_ERROR(store.erase(key).status());
    }
  }
  const absl::Status rung = store.get(keys.bell, deadline.remaining()).status();
  if (!absl::IsDeadlineExceeded(rung)) FUNCOL_RETURN_IF_ERROR(rung);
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
                                absl::FunctionRef<ValueOrError()> on_timeout) {
  while (true) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t round, store.add(round_key(settings, "latest"), 0));
    if (round > 0) {
      ValueOrError answer = sign_round(store, settings, round, deadline, on_timeout);
      if (answer.ok() && answer->starts_with(kRoundIdMark)) return answer->substr(1);
      if (!absl::IsAborted(answer.status())) return answer;
    }
    const std::string next = RoundKeys(settings, round + 1).opened;
    FUNCOL_RETURN_IF_ERROR(read_key(store, next, deadline.remaining(), on_timeout).status());
  }
}

}  // namespace funcol::detail
