#include "bootstrap/fresh_invitation.h"

#include <optional>
#include <vector>

#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail::store {
namespace {

// The first character of a round's answer.
constexpr char kInvitedMark = '+';
constexpr char kTimedOutMark = '-';
constexpr char kSupersededMark = '>';
// Older ones are erased.
constexpr int64_t kRoundsKept = 64;
// How long a guest whose time is up waits for rank 0 to say who is missing.
constexpr absl::Duration kVerdictLimit = absl::Seconds(2);

// An elastic job changes its size, and each size has rounds of its own.
class RoundKeys {
 public:
  explicit RoundKeys(const Settings& settings)
      : prefix_(text(settings.key_prefix, "rounds/", settings.size, '/')) {}

  std::string latest() const { return prefix_ + "latest"; }
  // The last round that the rank signed.
  std::string signature(int rank) const { return text(prefix_, "signed/", rank); }

  std::string opened(int64_t round) const { return text(prefix_, round, "/opened"); }
  // Counts the guests. The round is closed once that reaches their number.
  std::string count(int64_t round) const { return text(prefix_, round, "/count"); }
  // Wakes rank 0: all have signed, or one can wait no longer.
  std::string bell(int64_t round) const { return text(prefix_, round, "/bell"); }
  std::string answer(int64_t round) const { return text(prefix_, round, "/answer"); }

 private:
  std::string prefix_;
};

absl::StatusOr<int64_t> open_round(Store& store, const RoundKeys& keys) {
  FUNCOL_ASSIGN_OR_RETURN(const int64_t round, store.add(keys.latest(), 1));
  // Guests that came before this rank 0 may have signed the last one's round.
  if (round > 1) FUNCOL_RETURN_IF_ERROR(store.set(keys.answer(round - 1), text(kSupersededMark)));
  FUNCOL_RETURN_IF_ERROR(store.set(keys.opened(round), "1"));
  if (const int64_t old = round - kRoundsKept; old > 0) {
    for (const auto& key : {keys.opened(old), keys.count(old), keys.bell(old), keys.answer(old)}) {
      FUNCOL_RETURN_IF_ERROR(store.erase(key).status());
    }
  }
  return round;
}

absl::StatusOr<std::string> name_unsigned(Store& store, const RoundKeys& keys, int64_t round,
                                          int size) {
  std::vector<int> absent;
  for (int rank = 1; rank < size; ++rank) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t last, store.add(keys.signature(rank), 0));
    if (last != round) absent.push_back(rank);
  }
  // One may have come since the round was closed.
  return absent.empty() ? std::string("a rank") : name_ranks(absent);
}

// Returns whether the round was still open, so that it has had no answer yet.
absl::StatusOr<bool> sign_round(Store& store, const RoundKeys& keys, int64_t round,
                                const Settings& settings) {
  FUNCOL_ASSIGN_OR_RETURN(const int64_t last, store.add(keys.signature(settings.rank), 0));
  FUNCOL_RETURN_IF_ERROR(store.add(keys.signature(settings.rank), round - last).status());
  // A rank counts once, though it may be restarted during a round.
  const int added = last == round ? 0 : 1;
  FUNCOL_ASSIGN_OR_RETURN(const int64_t count, store.add(keys.count(round), added));
  const int guests = settings.size - 1;
  if (count - added >= guests) return false;
  if (count == guests) FUNCOL_RETURN_IF_ERROR(store.set(keys.bell(round), "1"));
  return true;
}

absl::StatusOr<std::string> await_answer(Store& store, const RoundKeys& keys, int64_t round,
                                         const Deadline& deadline) {
  absl::StatusOr<std::string> answer = store.get(keys.answer(round), deadline.remaining());
  if (!absl::IsDeadlineExceeded(answer.status())) return answer;
  FUNCOL_RETURN_IF_ERROR(store.set(keys.bell(round), "1"));
  return store.get(keys.answer(round), kVerdictLimit);
}

// The answer of the first round that takes this rank in and is not superseded.
absl::StatusOr<std::string> attend_rounds(Store& store, const Settings& settings,
                                          const Deadline& deadline) {
  const RoundKeys keys(settings);
  while (true) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t round, store.add(keys.latest(), 0));
    bool open = false;
    if (round > 0) {
      FUNCOL_ASSIGN_OR_RETURN(open, sign_round(store, keys, round, settings));
    }
    if (open) {
      FUNCOL_ASSIGN_OR_RETURN(std::string answer, await_answer(store, keys, round, deadline));
      if (!answer.starts_with(kSupersededMark)) return answer;
    }
    FUNCOL_RETURN_IF_ERROR(store.get(keys.opened(round + 1), deadline.remaining()).status());
  }
}

}  // namespace

absl::StatusOr<int64_t> give_fresh_invitation(Store& store, const Settings& settings,
                                              const std::string& invitation,
                                              const Deadline& deadline) {
  const RoundKeys keys(settings);
  FUNCOL_ASSIGN_OR_RETURN(const int64_t round, open_round(store, keys));
  const absl::Status rung = store.get(keys.bell(round), deadline.remaining()).status();
  if (!absl::IsDeadlineExceeded(rung)) FUNCOL_RETURN_IF_ERROR(rung);
  // This closes the round, so that no later attempt reads a failure either.
  const int guests = settings.size - 1;
  FUNCOL_ASSIGN_OR_RETURN(const int64_t count, store.add(keys.count(round), guests));
  if (count - guests >= guests) {
    FUNCOL_RETURN_IF_ERROR(replace_fresh_invitation(store, settings, round, invitation));
    return round;
  }
  FUNCOL_ASSIGN_OR_RETURN(const std::string absent,
                          name_unsigned(store, keys, round, settings.size));
  const std::string message = text(absent, " did not arrive in time");
  store.set(keys.answer(round), text(kTimedOutMark, message)).IgnoreError();
  return absl::DeadlineExceededError(message);
}

absl::Status replace_fresh_invitation(Store& store, const Settings& settings, int64_t round,
                                      const std::string& invitation) {
  return store.set(RoundKeys(settings).answer(round), text(kInvitedMark, invitation));
}

absl::StatusOr<std::string> take_fresh_invitation(Store& store, const Settings& settings,
                                                  const Deadline& deadline) {
  const absl::StatusOr<std::string> answer = attend_rounds(store, settings, deadline);
  if (absl::IsDeadlineExceeded(answer.status())) {
    return absl::DeadlineExceededError(text("rank 0 did not arrive within ", settings.timeout));
  }
  FUNCOL_RETURN_IF_ERROR(answer.status());
  if (answer->starts_with(kInvitedMark)) return answer->substr(1);
  if (answer->starts_with(kTimedOutMark)) return absl::DeadlineExceededError(answer->substr(1));
  return absl::FailedPreconditionError(
      "the store holds no invitation that this version of funcol can read");
}

}  // namespace funcol::detail::store
