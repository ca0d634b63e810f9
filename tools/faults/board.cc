#include "faults/board.h"

#include <sys/mman.h>

#include <cerrno>
#include <new>

#include "base/status.h"

namespace funcol::tools::faults {

void RankRecord::add_error(const RankError& error) {
  Error& entry = errors.at(error_count);
  entry.code = error.status.code();
  entry.step = error.step;
  entry.at = error.at;
  entry.message.write(std::string(error.status.message()));
  ++error_count;
}

void Board::Unmap::operator()(Board* board) const { munmap(board, sizeof(Board)); }

absl::StatusOr<Board::Pointer> Board::make() {
  void* const memory =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return detail::system_error("cannot map memory for a trial", errno);
  return Pointer(new (memory) Board);
}

bool Board::survivors_have(std::atomic<bool> RankRecord::* flag, const Trial& trial) const {
  for (int rank = 0; rank < trial.ranks(); ++rank) {
    if (rank != trial.fault.victim && !(ranks[rank].*flag).load()) return false;
  }
  return true;
}

void Board::read_into(Observation& seen, int rank_count) const {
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
}

}  // namespace funcol::tools::faults
