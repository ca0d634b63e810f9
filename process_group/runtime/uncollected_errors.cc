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

// Copies of a Status share their message. Errors with no message are told apart only by their code.
using ErrorIdentity = std::pair<uintptr_t, absl::StatusCode>;

ErrorIdentity identity_of(const absl::Status& error) {
  return {reinterpret_cast<uintptr_t>(error.message().data()), error.code()};
}

// The process's errors. `mutex` guards all of it.
struct ErrorLedger {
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

  // Null if the error is unknown, as in a forked child, whose parent reports the error.
  Entry* find(const absl::Status& error) {
    const auto found = entries.find(identity_of(error));
    return found == entries.end() ? nullptr : &found->second;
  }

  Entry& find_or_add(const absl::Status& error) {
    if (Entry* known = find(error)) return *known;
    Entry added{error, std::make_shared<Cause>()};
    for (const auto& [world_rank, refusal] : latest_refusals) {
      if (identity_of(refusal) == identity_of(error)) added.refused_on = world_rank;
    }
    return entries.emplace(identity_of(error), std::move(added)).first->second;
  }

  void erase_if_unused(const Entry& entry) {
    if (entry.handles == 0 && entry.memories == 0) entries.erase(identity_of(entry.error));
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
        if (printed.size() == kMostLinesKept) printed.clear();
        if (!printed.insert(Hash().add(rank.value_or(-1)).add_all(line).value()).second) return;
      }
      log_always(rank, line);
    } catch (const std::bad_alloc&) {
      entry.cause->settled = false;
    }
  }

  std::mutex mutex;
  std::map<ErrorIdentity, Entry> entries;
  // By rank of the world, since ranks may be threads.
  std::map<int, absl::Status> latest_refusals;
  std::set<uint64_t> printed;
};

}  // namespace

void retain_error(const absl::Status& error) noexcept {
  try {
    auto& ledger = process_local<ErrorLedger>();
    const std::lock_guard lock(ledger.mutex);
    ErrorLedger::Entry& entry = ledger.find_or_add(error);
    ++entry.handles;
    ++entry.cause->handles;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the caller must still publish.
  }
}

void release_error(const absl::Status& error) noexcept {
  auto& ledger = process_local<ErrorLedger>();
  const std::lock_guard lock(ledger.mutex);
  ErrorLedger::Entry* entry = ledger.find(error);
  if (entry == nullptr || entry->handles == 0) return;
  --entry->handles;
  if (--entry->cause->handles == 0) ledger.report(*entry);
  ledger.erase_if_unused(*entry);
}

void collect_error(const absl::Status& error) {
  if (error.ok()) return;
  auto& ledger = process_local<ErrorLedger>();
  const std::lock_guard lock(ledger.mutex);
  if (const ErrorLedger::Entry* entry = ledger.find(error)) entry->cause->settled = true;
}

void note_refusal(const absl::Status& error, int world_rank) {
  auto& ledger = process_local<ErrorLedger>();
  const std::lock_guard lock(ledger.mutex);
  ledger.latest_refusals[world_rank] = error;
  if (ErrorLedger::Entry* entry = ledger.find(error)) entry->refused_on = world_rank;
}

void report_held_errors() {
  auto& ledger = process_local<ErrorLedger>();
  const std::lock_guard lock(ledger.mutex);
  for (const auto& [identity, entry] : ledger.entries) {
    if (entry.handles > 0) ledger.report(entry);
  }
}

RememberedError::RememberedError(absl::Status error, int world_rank,
                                 const RememberedError* same_cause)
    : error_(std::move(error)) {
  auto& ledger = process_local<ErrorLedger>();
  const std::lock_guard lock(ledger.mutex);
  ErrorLedger::Entry& entry = ledger.find_or_add(error_);
  if (entry.memories++ > 0) return;
  entry.cause->world_rank = world_rank;
  const ErrorLedger::Entry* earlier = same_cause ? ledger.find(same_cause->error_) : nullptr;
  if (earlier == nullptr || earlier->cause == entry.cause) return;
  entry.cause->handles -= entry.handles;
  earlier->cause->handles += entry.handles;
  earlier->cause->settled |= entry.cause->settled;
  entry.cause = earlier->cause;
}

RememberedError::~RememberedError() {
  auto& ledger = process_local<ErrorLedger>();
  const std::lock_guard lock(ledger.mutex);
  ErrorLedger::Entry* entry = ledger.find(error_);
  if (entry == nullptr || entry->memories == 0) return;
  --entry->memories;
  ledger.erase_if_unused(*entry);
}

}  // namespace funcol::detail
