#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "memory/file_lock.h"
#include "memory/shared_block.h"

namespace funcol::detail {

// Gives a forked child a snapshot of every shared block without copying. The child maps the heaps
// copy-on-write. While the child runs, the parent neither frees nor writes in place any block that
// it held at the fork. A block to which the parent already has a writable pointer becomes
// copy-on-write in the parent too. Thread-safe.
class ForkSnapshots {
 public:
  static ForkSnapshots& instance() { return process_local<ForkSnapshots>(); }
  ForkSnapshots();

  // The value for a new hold's HoldRecord::forks_before.
  static int64_t forks_so_far() { return forks_finished_.load(std::memory_order_relaxed); }
  static bool child_may_read(const Hold& hold) {
    return hold.record->forks_before.load(std::memory_order_relaxed) !=
               forks_begun_.load(std::memory_order_relaxed) &&
           instance().has_child_since(*hold.record);
  }
  void release_after_children(Hold hold);

  void add_heap(HeapFile* file);
  void remove_heap(HeapFile* file);
  void add_writable(SharedBlock* block);
  void remove_writable(SharedBlock* block);
  // Ends SharedBlock::begin_writing, atomically with respect to fork.
  void end_writing(SharedBlock* block);

 private:
  // The forks whose children can read a block: the first fork, and a count (0 for no end).
  using Forks = std::pair<int64_t, int64_t>;
  using Place = std::pair<const HeapFile*, uint64_t>;

  bool has_child(Forks forks) const;
  bool has_child_since(HoldRecord& record) const;
  bool release_unread();

  // The pthread_atfork handlers. before_fork locks the mutex, and after_fork_in_parent unlocks it.
  void before_fork();
  void after_fork_in_parent();
  void after_fork_in_child();
  bool make_private(SharedBlock& block);
  bool make_zone_private(HeapFile& file, int zone) const;

  // Relaxed: fork is a system call, and a block that another thread allocates or frees meanwhile is
  // covered by one count or the other. The counts differ only during a fork.
  static inline std::atomic<int64_t> forks_begun_{0};
  static inline std::atomic<int64_t> forks_finished_{0};

  std::mutex mutex_;
  std::set<HeapFile*> heaps_;
  // Set before any block exists, and never replaced.
  const HeapFile* own_heap_ = nullptr;
  std::map<Place, SharedBlock*> writable_;
  int private_blocks_ = 0;
  std::map<Forks, std::vector<Hold>> awaiting_children_;

  // Used only during a fork. `copies_` saves the writable blocks that could not be remapped.
  std::optional<FileLock> child_lock_;
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> copies_;
};

}  // namespace funcol::detail
