#include "faults/rank.h"

#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <optional>
#include <thread>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "common/lent_memory.h"
#include "faults/calls.h"
#include "faults/injector.h"
#include "faults/workspace.h"
#include "funcol/process_group/init.h"

namespace funcol::tools::faults {
namespace {

constexpr absl::Duration kStragglerDelay = absl::Milliseconds(16);

// 0 if the kernel does not say.
absl::Duration longest_runnable_time() {
  absl::Duration longest;
  std::error_code error;
  for (std::filesystem::directory_iterator task("/proc/self/task", error), end; task != end;
       task.increment(error)) {
    int64_t running = 0;
    int64_t queued = 0;
    std::ifstream(task->path() / "schedstat") >> running >> queued;
    longest = std::max(longest, absl::Nanoseconds(running + queued));
  }
  return longest;
}

class TrialRank {
 public:
  TrialRank(const Trial& trial, int rank, Board& board)
      : trial_(trial),
        rank_(rank),
        board_(board),
        record_(board.ranks[rank]),
        injector_(trial, rank, board) {}

  // False if the rank was on a GPU, or may have been when its init failed.
  bool play(InitOptions options) {
    options.rank = rank_;
    options.size = trial_.ranks();
    options.timeout = trial_.timeout;
    if (start(options)) {
      for (step_ = 0; step_ < std::ssize(trial_.steps) && run_step();) ++step_;
    }
    if (!injector_.abandons()) {
      record_.runnable = longest_runnable_time();
      record_.reported = true;
      while (trial_.ranks_linger && !board_.dismissed &&
             !board_.survivors_have(&RankRecord::reported, trial_)) {
        absl::SleepFor(absl::Milliseconds(1));
      }
    }
    const bool on_host = world_ ? world_->device().is_cpu() : !trial_.on_gpus;
    mesh_.reset();
    world_.reset();
    return on_host;
  }

 private:
  // Whether it is OK.
  bool note(const absl::Status& status) {
    if (!status.ok()) record_.add_error({status, step_, detail::monotonic_now()});
    return status.ok();
  }

  // False if the rank is to go no further.
  bool enter(Moment moment) {
    if (rank_ == trial_.straggler && moment == trial_.fault.moment) {
      absl::SleepFor(kStragglerDelay);
    }
    injector_.enter(moment, step_);
    return !injector_.abandons();
  }

  bool start(const InitOptions& options) {
    step_ = kInitStep;
    if (!enter(Moment::kInit)) return false;
    const absl::StatusOr<ProcessGroup> world = init(options);
    if (!note(world.status())) return false;
    world_ = *world;
    if (rank_ == 0) {
      const absl::StatusOr<Platform> platform = platform_of(*world);
      if (!note(platform.status())) return false;
      board_.device.write(platform->device);
      board_.backend.write(platform->backend);
    }

    step_ = kMeshStep;
    if (!enter(Moment::kMeshCreation)) return false;
    const absl::StatusOr<DeviceMesh> mesh = create_mesh(*world, trial_.mesh);
    if (mesh.ok()) mesh_ = *mesh;
    return note(mesh.status());
  }

  ProcessGroup group_of(const Call& call) const {
    return call.dim == kWorld ? *world_ : mesh_->group(call.dim).value();
  }

  absl::StatusOr<Tensor> make_input(const Call& call) {
    if (call.chained || call.collective == Collective::kBarrier) return Tensor();
    Values values = input_of(trial_, call, rank_);
    if (trial_.corrupt && step_ == 0 && rank_ == 0) values.back() ^= 1;
    const std::vector<int64_t> shape = {std::ssize(values) / call.columns, call.columns};
    Bytes bytes = to_bytes(values, call.dtype);
    const Site site = {world_->device()};
    if ((call.borrowers >> rank_ & 1) == 0) return make_tensor(bytes, shape, call.dtype, site);
    FUNCOL_ASSIGN_OR_RETURN(LentMemory memory, LentMemory::make(std::move(bytes), site));
    return Tensor::from_blob(lent_.emplace_back(std::move(memory)).data(), shape, call.dtype,
                             {.device = site.device});
  }

  bool run_step() {
    const Fault& fault = trial_.fault;
    const bool odd =
        fault.kind == FaultKind::kMismatch && rank_ == fault.victim && step_ == fault.step;
    const Step step = odd ? Step{fault.odd_call} : trial_.steps[step_];
    SourceLocation where = SourceLocation::current();
    if (odd && fault.from_another_line) where = SourceLocation::current();

    std::vector<Tensor> inputs;
    injector_.leave_call();
    for (const Call& call : step) {
      absl::StatusOr<Tensor> input = make_input(call);
      if (!note(input.status())) return false;
      inputs.push_back(*std::move(input));
    }
    if (!enter(Moment::kBetweenCalls)) return false;
    injector_.set_tripwire(
        step_,
        {static_cast<const std::byte*>(inputs[0].data()), static_cast<size_t>(inputs[0].nbytes())},
        group_of(step[0]).size());
    if (odd) injector_.note_mismatch(where);

    enter(Moment::kInCall);
    std::vector<PendingCall> pending;
    pending.reserve(step.size());
    for (const Call& call : step) {
      const Operand input =
          call.chained ? Operand(*pending.back().tensor) : Operand(inputs[pending.size()]);
      pending.push_back(make_call(call, input, group_of(call), where));
    }
    injector_.calls_made(step_);
    if (injector_.abandons()) return false;

    // All the waits come first, so that checking delays no error.
    std::vector<std::optional<Tensor>> results;
    results.reserve(pending.size());
    for (const PendingCall& call : pending) results.push_back(await(call));
    injector_.leave_call();
    for (int index = 0; index < std::ssize(step); ++index) {
      if (results[index]) check(step, index, *results[index]);
    }
    return record_.error_count == 0;
  }

  std::optional<Tensor> await(const PendingCall& call) {
    std::optional<Tensor> result;
    if (call.tensor) {
      const absl::StatusOr<Tensor> tensor = call.tensor->wait();
      if (note(tensor.status())) result = *tensor;
    }
    if (call.list) {
      const absl::StatusOr<std::vector<Tensor>> list = call.list->wait();
      if (note(list.status())) result = list->at(0);
    }
    if (call.nothing) note(call.nothing->wait());
    return result;
  }

  void check(const Step& step, int index, const Tensor& result) {
    const absl::StatusOr<std::string> found =
        find_wrong_value(result, step[index], result_of(trial_, step, index, rank_));
    const std::string wrong =
        found.ok() ? *found : detail::text("it cannot be read: ", found.status().message());
    if (wrong.empty() || !record_.wrong_value.empty()) return;
    record_.wrong_value.write(
        detail::text("step ", step_, " (", describe(trial_, step[index]), "): ", wrong));
  }

  const Trial& trial_;
  const int rank_;
  Board& board_;
  RankRecord& record_;
  Injector injector_;
  int step_ = kInitStep;
  // It outlives the groups, and so any call that was not waited for.
  std::deque<LentMemory> lent_;
  std::optional<ProcessGroup> world_;
  std::optional<DeviceMesh> mesh_;
};

}  // namespace

void play_process(const Trial& trial, int process, std::string_view backend, Board& board) {
  if (trial.threads) {
    const InitOptions options = {.store = make_memory_store(), .backend = backend};
    std::vector<std::jthread> threads;
    threads.reserve(trial.ranks());
    for (int rank = 0; rank < trial.ranks(); ++rank) {
      threads.emplace_back([&, rank] {
        TrialRank(trial, rank, board).play(options);
        board.ranks[rank].ended = true;
      });
    }
    return;
  }
  // Ranks that share a GPU must each pose as a host, and no launcher is here to name them.
  if (const char* host = std::getenv("NCCL_HOSTID")) {
    setenv("NCCL_HOSTID", absl::StrReplaceAll(host, {{"%r", detail::text(process)}}).c_str(), 1);
  }
  RankRecord& record = board.ranks[process];
  const int inherited = count_listening_sockets();
  // NCCL keeps a listener of its own until the process ends.
  const bool on_host = TrialRank(trial, process, board).play({.backend = backend});
  if (on_host && count_listening_sockets() > inherited) {
    record.leftover.write(
        detail::text("rank ", process, " has a listening socket after destroying its groups"));
  }
  record.ended = true;
}

}  // namespace funcol::tools::faults
