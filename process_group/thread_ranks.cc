#include "funcol/process_group/thread_ranks.h"

#include <exception>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "base/status.h"
#include "funcol/process_group/init.h"

namespace funcol {

absl::Status run_ranks_as_threads(int size,
                                  absl::FunctionRef<absl::Status(ProcessGroup world)> body,
                                  const ThreadRanksOptions& options) {
  if (size < 1) return detail::invalid("cannot run ", size, " ranks");
  const std::shared_ptr<Store> store = make_memory_store();
  // The mutex guards the first error and the first exception.
  std::mutex mutex;
  absl::Status first_error;
  std::exception_ptr first_exception;
  const auto note = [&](int rank, const absl::Status& status) {
    const std::lock_guard lock(mutex);
    if (!status.ok()) first_error.Update(detail::with_context(status, detail::text("rank ", rank)));
  };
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
      note(rank, world.ok() ? body(*world) : world.status());
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!first_exception) first_exception = std::current_exception();
    }
  };
  std::vector<std::thread> threads;
  for (int rank = 0; rank < size; ++rank) {
    try {
      threads.emplace_back(run_rank, rank);
    } catch (const std::exception& error) {
      note(rank,
           absl::ResourceExhaustedError(detail::text("cannot start its thread: ", error.what())));
      break;
    }
  }
  all_made.set_value(std::ssize(threads) == size);
  for (std::thread& thread : threads) thread.join();
  if (first_exception) std::rethrow_exception(first_exception);
  return first_error;
}

}  // namespace funcol
