// Each library has a job of its own, since an MPI brings its own libfabric and hooks malloc. The
// jobs all run at once but take short turns, so that they meet the same state of the machine.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <memory>
#include <stdexcept>

#include "bench/interface_bytes.h"
#include "comparison.h"
#include "markdown.h"
#include "speed_bench.h"
#include "worker_job.h"

namespace funcol::tools::speed {
namespace {

// funcol's jobs, on its own tensors and on borrowed memory, come before the peers'.
constexpr size_t kFuncolJobs = 2;

struct Contender {
  // Null once the job has failed.
  std::unique_ptr<WorkerJob> job;
  LibraryTimes times;
};

// Returns the median microseconds of the turn's rounds.
absl::StatusOr<double> take_turn(WorkerJob& job, const Cell& cell, const JobShape& shape) {
  const int timed = std::max(std::min<int>((16 << 20) / cell.bytes, 80) / shape.ranks, 1);
  // These refill the caches after the other jobs' turns.
  const int discarded = 1 + timed / 4;
  const int rounds = discarded + timed;
  const int64_t before = shape.over_tcp ? interface_bytes("lo")[0] : 0;
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<double> times, job.time(cell, rounds));
  // An MPI that is told to use TCP may still take shared memory for some collectives.
  if (shape.over_tcp && interface_bytes("lo")[0] - before < rounds * (cell.bytes / shape.ranks)) {
    return absl::FailedPreconditionError("its data did not go through loopback");
  }
  return bench::median({times.begin() + discarded, times.end()});
}

void time_cell(std::vector<Contender>& contenders, const Cell& cell, const JobShape& shape) {
  for (Contender& contender : contenders) contender.times.turns.emplace_back();
  const size_t turns = cell.bytes * shape.ranks > 16 << 20 ? 5 : 15;
  for (size_t turn = 0; turn < turns; ++turn) {
    for (size_t place = 0; place < contenders.size(); ++place) {
      const size_t which = (turn + place) % contenders.size();
      auto& [job, times] = contenders[which];
      if (job == nullptr) continue;
      const absl::StatusOr<double> time = take_turn(*job, cell, shape);
      if (time.ok()) {
        times.turns.back().push_back(*time);
        continue;
      }
      const std::string failure =
          detail::text(times.name, " failed in ", traits_of(cell.collective).bench_name, " of ",
                       size_name(cell.bytes), ": ", time.status().message());
      if (which < kFuncolJobs) throw std::runtime_error(failure);
      std::cout << "\n**Left out:** " << failure << ".\n" << std::flush;
      job = nullptr;
    }
  }
}

}  // namespace

void compare(const JobShape& shape, absl::Span<const int64_t> sizes,
             absl::Span<const NamedCommand> commands, const std::string& times_file) {
  std::vector<Contender> contenders;
  for (const auto& [name, command] : commands) {
    contenders.push_back({std::make_unique<WorkerJob>(command, shape.ranks), {name}});
  }
  Comparison comparison;
  for (const TimedCollective& timed : kTimedCollectives) {
    for (const int64_t bytes : sizes) {
      comparison.cells.push_back({timed.collective, bytes});
      time_cell(contenders, comparison.cells.back(), shape);
    }
  }
  comparison.own = contenders[0].times;
  comparison.borrowed = contenders[1].times;
  for (const Contender& peer : absl::MakeSpan(contenders).subspan(kFuncolJobs)) {
    if (peer.job != nullptr) comparison.peers.push_back(peer.times);
  }
  if (comparison.peers.empty()) throw std::runtime_error("no peer is left to compare with");
  std::cout << comparison.tables();
  if (!(std::ofstream(times_file) << comparison.times() << std::flush)) {
    throw std::runtime_error("cannot write " + times_file);
  }
  if (comparison.peers.size() + kFuncolJobs < commands.size()) {
    throw std::runtime_error("a peer failed");
  }
}

}  // namespace funcol::tools::speed
