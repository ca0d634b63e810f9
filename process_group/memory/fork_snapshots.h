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

// Gives a forked child every shared block as it was at the fork, without copying them. The child
// maps the heaps copy-on-write. The parent, for as long as the child runs, neither frees a block
// that it held at the fork nor writes one in place. A block that the parent can already write
// through a pointer becomes copy-on-write in the parent too. Any thread may call it.
class ForkSnapshots {
 public:
  static ForkSnapshots& instance() { return process_local<ForkSnapshots>(); }
  ForkSnapshots();

  // For a new hold's record.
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
  // Ends SharedBlock::begin_writing, wholly before or after any fork.
  void end_writing(SharedBlock* block);

 private:
  // The first fork whose child can read a block, and how many such forks there are.
  using Forks = std::pair<int64_t, int64_t>;
  using Place = std::pair<const HeapFile*, uint64_t>;

  bool has_child(Forks forks) const;
  bool has_child_since(HoldRecord& record) const;
  bool release_unread();

  // The handlers of pthread_atfork. The first takes the mutex, and the parent's gives it up.
  void before_fork();
  void after_fork_in_parent();
  void after_fork_in_child();
  bool make_private(SharedBlock& block);
  bool make_zone_private(HeapFile& file, int zone) const;

  // Relaxed: fork is a system call, and a block that another thread makes or frees at the same time
  // is covered by one count or the other. They differ only during a fork.
  static inline std::atomic<int64_t> forks_begun_{0};
  static inline std::atomic<int64_t> forks_finished_{0};

  std::mutex mutex_;
  std::set<HeapFile*> heaps_;
  // This process's own. It is set before there is any block, and stays for good.
  const HeapFile* own_heap_ = nullptr;
  std::map<Place, SharedBlock*> writable_;
  int private_blocks_ = 0;
  std::map<Forks, std::vector<Hold>> awaiting_children_;

  // Only during a fork.
  std::optional<FileLock> child_lock_;
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> copies_;
};

}  // namespace funcol::detail
