#include "funcol/process_group/thread_ranks.h"

#include <exception>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/status.h"
#include "funcol/process_group/init.h"

namespace funcol {
namespace {

class FirstFailure {
 public:
  void note(int rank, const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    if (!status.ok()) status_.Update(detail::with_context(status, detail::text("rank ", rank)));
  }
  void note_exception() {
    const std::lock_guard lock(mutex_);
    if (!exception_) exception_ = std::current_exception();
  }
  // To be called once all ranks have ended.
  absl::Status report() const {
    if (exception_) std::rethrow_exception(exception_);
    return status_;
  }

 private:
  std::mutex mutex_;
  absl::Status status_;
  std::exception_ptr exception_;
};

}  // namespace

absl::Status run_ranks_as_threads(int size,
                                  absl::FunctionRef<absl::Status(ProcessGroup world)> body,
                                  const ThreadRanksOptions& options) {
  if (size < 1) return detail::invalid("cannot run ", size, " ranks");
  const std::shared_ptr<Store> store = make_memory_store();
  FirstFailure failure;
  // No rank starts until all ranks have a thread, or it could wait for a rank that never comes.
  std::promise<bool> all_made;
  const auto run_rank = [&, go = all_made.get_future().share()](int rank) {
    if (!go.get()) return;
    // The world outlives the note, so the cause is noted before any peer sees this rank leave.
    absl::StatusOr<ProcessGroup> world;
    try {
      world = init({.rank = rank,
                    .size = size,
                    .store = store,
                    .timeout = options.timeout,
                    .allocator = options.allocator,
                    .backend = options.backend});
      failure.note(rank, world.ok() ? body(*world) : world.status());
    } catch (...) {
      failure.note_exception();
    }
  };
  std::vector<std::thread> threads;
  for (int rank = 0; rank < size; ++rank) {
    try {
      threads.emplace_back(run_rank, rank);
    } catch (const std::exception& error) {
      failure.note(rank, absl::ResourceExhaustedError(
                             detail::text("cannot start its thread: ", error.what())));
      break;
    }
  }
  all_made.set_value(std::ssize(threads) == size);
  for (std::thread& thread : threads) thread.join();
  return failure.report();
}

}  // namespace funcol
