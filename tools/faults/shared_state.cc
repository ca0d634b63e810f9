#include "faults/shared_state.h"

#include <sys/mman.h>

#include <cerrno>
#include <new>

#include "base/status.h"

namespace funcol::tools::faults {

void RankRecord::add_error(const CallError& error) {
  if (error_count == std::ssize(errors)) return;
  Error& entry = errors[error_count];
  entry.code = error.status.code();
  entry.step = error.step;
  entry.at = error.at;
  entry.message.write(std::string(error.status.message()));
  ++error_count;
}

void SharedState::Unmap::operator()(SharedState* shared) const {
  munmap(shared, sizeof(SharedState));
}

absl::StatusOr<SharedState::Pointer> SharedState::make() {
  void* const memory =
      mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return detail::system_error("cannot map memory for a trial", errno);
  return Pointer(new (memory) SharedState);
}

bool SharedState::survivors_have(std::atomic<bool> RankRecord::* flag, const Trial& trial) const {
  for (int rank = 0; rank < trial.ranks(); ++rank) {
    if (rank != trial.fault.victim && !(ranks[rank].*flag).load()) return false;
  }
  return true;
}

Observation SharedState::observation(int rank_count) const {
  Observation seen = {.hung = hung,
                      .crashes = crashes.lines(),
                      .leftovers = leftovers.lines(),
                      .longest_gap = longest_gap};
  if (injected.load()) seen.injection = {moment, injected_at, place.read()};
  if (!backend.empty()) seen.platform = {backend.read(), device.read()};
  for (int rank = 0; rank < rank_count; ++rank) {
    const RankRecord& record = ranks[rank];
    RankOutcome& outcome = seen.ranks.emplace_back(RankOutcome{
        .reported = record.reported.load(),
        .ended = record.ended.load(),
        .wrong_value = record.wrong_value.read(),
        .runnable = record.runnable,
    });
    for (int index = 0; index < record.error_count; ++index) {
      const RankRecord::Error& error = record.errors[index];
      outcome.errors.push_back({{error.code, error.message.read()}, error.step, error.at});
    }
    if (!record.leftover.empty()) seen.leftovers.push_back(record.leftover.read());
  }
  return seen;
}

}  // namespace funcol::tools::faults
