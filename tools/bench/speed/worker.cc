#include "worker.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <stdexcept>
#include <string>
#include <system_error>

namespace funcol::tools::speed {
namespace {

Mailbox& map_mailbox(const char* path) {
  const int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) throw std::system_error(errno, std::generic_category(), path);
  void* memory = mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), path);
  close(file);
  return *static_cast<Mailbox*>(memory);
}

int64_t clock_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class Worker {
 public:
  Worker(Library& library, int rank, Mailbox& mailbox)
      : library_(library), rank_(rank), mailbox_(mailbox) {}

  // Returns false if the request was to end.
  bool serve_request() {
    while (sem_wait(&mailbox_.start[rank_]) != 0) {
    }
    const int rounds = mailbox_.rounds;
    if (rounds == 0) return false;
    if (mailbox_.cell != cell_) set_up(mailbox_.cell);
    if (!oversubscribed_) leave_shared_core();
    for (int round = 0; round < rounds; ++round) {
      mailbox_.times[rank_][round] = run_round(/*checked=*/round == rounds - 1);
    }
    sem_post(&mailbox_.finished);
    return true;
  }

 private:
  void set_up(const Cell& cell) {
    cell_ = cell;
    part_ = std::max<int64_t>(cell.bytes / 4 / ranks_, 1);
    const bool splits = has(cell.collective, CollectiveTraits::kSplitsInput);
    const bool joins = has(cell.collective, CollectiveTraits::kJoinsOutput);
    outputs_ = splits && !joins ? part_ : part_ * ranks_;
    library_.set_up(cell.collective, joins && !splits ? part_ : part_ * ranks_, outputs_);
  }

  // The kernel may wake two ranks on one core, and takes longer than a turn to part them.
  void leave_shared_core() {
    mailbox_.cores[rank_] = sched_getcpu();
    barrier();
    const std::span<const int> cores(mailbox_.cores, ranks_);
    cpu_set_t allowed;
    if (std::ranges::find(cores, cores[rank_]) == cores.begin() + rank_ ||
        sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
      return;
    }
    cpu_set_t unused = allowed;
    for (const int core : cores) CPU_CLR(core, &unused);
    sched_setaffinity(0, sizeof(unused), &unused);
    sched_setaffinity(0, sizeof(allowed), &allowed);
  }

  Mailbox::Interval run_round(bool checked) {
    ++round_;
    library_.write_input([&](std::span<float> input) {
      for (size_t at = 0; at < input.size(); ++at) input[at] = input_at(rank_, at);
    });
    barrier();
    const int64_t start = clock_ns();
    const std::span<const float> result = library_.call();
    consume(result.data(), result.size_bytes());
    const int64_t end = clock_ns();
    // So that no rank's next work takes a core or a cache line from a rank that is still timed.
    barrier();
    if (checked) check(result);
    library_.free_result();
    barrier();
    return {start, end};
  }

  // Neither library's own barrier will do, since it would warm that library's caches.
  void barrier() {
    awaited_ += ranks_;
    mailbox_.arrivals.fetch_add(1, std::memory_order_release);
    for (int64_t polls = 0; mailbox_.arrivals.load(std::memory_order_acquire) < awaited_; ++polls) {
      // After this long, the awaited rank may be waiting for this very core.
      if (oversubscribed_ || polls > 100'000) sched_yield();
    }
  }

  // Small whole numbers, so that a sum is exact in any order.
  float input_at(int rank, uint32_t at) const {
    return static_cast<float>(static_cast<int>((at + 7 * rank + round_) % 1021));
  }

  void check(std::span<const float> result) const {
    const bool reduces = has(cell_.collective, CollectiveTraits::kReduces);
    const bool joins = has(cell_.collective, CollectiveTraits::kJoinsOutput);
    const int64_t first = has(cell_.collective, CollectiveTraits::kSplitsInput) ? rank_ * part_ : 0;
    // The result is one run of elements, or one from each rank if it is joined.
    const int64_t length = joins ? part_ : outputs_;
    bool right = std::ssize(result) == outputs_;
    for (int run = 0; right && run < outputs_ / length; ++run) {
      for (int64_t at = 0; at < length; ++at) {
        float wanted = input_at(run, first + at);
        for (int rank = 1; reduces && rank < ranks_; ++rank) wanted += input_at(rank, first + at);
        right &= result[run * length + at] == wanted;
      }
    }
    if (right) return;
    throw std::runtime_error("rank " + std::to_string(rank_) + " has a wrong result of " +
                             std::string(traits_of(cell_.collective).bench_name));
  }

  Library& library_;
  const int rank_;
  Mailbox& mailbox_;
  const int ranks_ = mailbox_.ranks;
  const bool oversubscribed_ = mailbox_.oversubscribed;
  int64_t awaited_ = 0;
  uint32_t round_ = 0;
  Cell cell_;
  // In elements: a rank's part of the cell's size, and its result.
  int64_t part_ = 0;
  int64_t outputs_ = 0;
};

}  // namespace

void serve(Library& library, int rank, int ranks, const char* path) {
  Mailbox& mailbox = map_mailbox(path);
  if (ranks != mailbox.ranks) {
    throw std::runtime_error("the job's size is " + std::to_string(ranks) + ", and should be " +
                             std::to_string(mailbox.ranks));
  }
  Worker worker(library, rank, mailbox);
  while (worker.serve_request()) {
  }
}

}  // namespace funcol::tools::speed
