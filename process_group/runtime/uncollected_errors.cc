#include "runtime/uncollected_errors.h"

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <set>
#include <string>

#include "base/fork.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/status.h"

namespace funcol::detail {
namespace {

class ErrorLedger {
 public:
  void retain(const absl::Status& error) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entry_for(error);
    ++entry.handles;
    ++entry.cause->handles;
  }

  void release(const absl::Status& error) {
    const std::lock_guard lock(mutex_);
    // The entry is missing in a forked child, whose parent reports the error.
    const auto found = entries_.find(identity(error));
    if (found == entries_.end() || found->second.handles == 0) return;
    Entry& entry = found->second;
    --entry.handles;
    if (--entry.cause->handles == 0) report(entry);
    erase_if_unused(found);
  }

  void collect(const absl::Status& error) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(identity(error));
    if (found != entries_.end()) found->second.cause->settled = true;
  }

  void note_refusal(const absl::Status& error, int world_rank) {
    const std::lock_guard lock(mutex_);
    latest_refusals_[world_rank] = error;
    const auto found = entries_.find(identity(error));
    if (found != entries_.end()) found->second.refused_on = world_rank;
  }

  void remember(const absl::Status& error, int world_rank, const absl::Status* same_cause) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entry_for(error);
    if (entry.memories++ > 0) return;
    entry.cause->world_rank = world_rank;
    const auto earlier = same_cause ? entries_.find(identity(*same_cause)) : entries_.end();
    if (earlier == entries_.end() || earlier->second.cause == entry.cause) return;
    Cause& shared = *earlier->second.cause;
    entry.cause->handles -= entry.handles;
    shared.handles += entry.handles;
    shared.settled |= entry.cause->settled;
    entry.cause = earlier->second.cause;
  }

  void forget(const absl::Status& error) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(identity(error));
    if (found == entries_.end() || found->second.memories == 0) return;
    --found->second.memories;
    erase_if_unused(found);
  }

  void report_held() {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, entry] : entries_) {
      if (entry.handles > 0) report(entry);
    }
  }

 private:
  struct Cause {
    int64_t handles = 0;
    // Collected or reported.
    bool settled = false;
    // Known only for a group's failure.
    std::optional<int> world_rank;
  };
  struct Entry {
    // Keeps the identity from being reused.
    absl::Status error;
    std::shared_ptr<Cause> cause;
    int64_t handles = 0;
    int64_t memories = 0;
    std::optional<int> refused_on = std::nullopt;
  };
  // Copies of a Status share their message. Errors with no message are told apart only by their
  // code.
  using Identity = std::pair<uintptr_t, absl::StatusCode>;
  using Entries = std::map<Identity, Entry>;

  static Identity identity(const absl::Status& error) {
    return {reinterpret_cast<uintptr_t>(error.message().data()), error.code()};
  }

  Entry& entry_for(const absl::Status& error) {
    const auto found = entries_.find(identity(error));
    if (found != entries_.end()) return found->second;
    Entry added{error, std::make_shared<Cause>()};
    for (const auto& [world_rank, refusal] : latest_refusals_) {
      if (identity(refusal) == identity(error)) added.refused_on = world_rank;
    }
    return entries_.emplace(identity(error), std::move(added)).first->second;
  }

  void erase_if_unused(Entries::iterator place) {
    if (place->second.handles == 0 && place->second.memories == 0) entries_.erase(place);
  }

  void report(const Entry& entry) noexcept {
    constexpr size_t kMostLinesKept = 1024;
    if (std::exchange(entry.cause->settled, true)) return;
    try {
      const std::string line = text("nobody collected this error: ", entry.error);
      const std::optional<int> rank =
          entry.cause->world_rank ? entry.cause->world_rank : entry.refused_on;
      // A loop that drops a refused call makes a new error each time, for the same cause.
      if (!entry.cause->world_rank) {
        if (printed_.size() == kMostLinesKept) printed_.clear();
        if (!printed_.insert(Hash().add(rank.value_or(-1)).add_all(line).value()).second) return;
      }
      log_always(rank, line);
    } catch (const std::bad_alloc&) {
      entry.cause->settled = false;
    }
  }

  std::mutex mutex_;
  Entries entries_;
  // By rank of the world, since ranks may be threads.
  std::map<int, absl::Status> latest_refusals_;
  std::set<uint64_t> printed_;
};

ErrorLedger& error_ledger() { return process_local<ErrorLedger>(); }

}  // namespace

void retain_error(const absl::Status& error) noexcept {
  try {
    error_ledger().retain(error);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the caller must still publish.
  }
}

void release_error(const absl::Status& error) noexcept { error_ledger().release(error); }

void collect_error(const absl::Status& error) {
  if (!error.ok()) error_ledger().collect(error);
}

void note_refusal(const absl::Status& error, int world_rank) {
  error_ledger().note_refusal(error, world_rank);
}

void report_held_errors() { error_ledger().report_held(); }

RememberedError::RememberedError(absl::Status error, int world_rank,
                                 const RememberedError* same_cause)
    : error_(std::move(error)) {
  error_ledger().remember(error_, world_rank, same_cause ? &same_cause->error_ : nullptr);
}

RememberedError::~RememberedError() { error_ledger().forget(error_); }

}  // namespace funcol::detail
