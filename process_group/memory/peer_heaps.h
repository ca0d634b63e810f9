#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/fork.h"
#include "memory/file_lock.h"
#include "memory/heap_file.h"

namespace funcol::detail {

// The heaps of other processes that this process has mapped. When a peer exits, its holds are
// dropped on its behalf, which frees every block that no survivor holds. Thread-safe.
class PeerHeaps {
 public:
  static PeerHeaps& instance() { return process_local<PeerHeaps>(); }

  // The heap behind `descriptor`, which may be open already, or be this process's own.
  absl::StatusOr<std::shared_ptr<HeapFile>> open(FileDescriptor descriptor);
  // Checks every peer now, and closes the heaps that are no longer needed.
  void check_all();
  bool empty();

 private:
  struct Peer {
    std::shared_ptr<HeapFile> file;
    // Keeps all processes from dropping the peer's holds while a transfer here may rely on them.
    std::optional<FileLock> reader_lock;
    bool holds_dropped = false;
  };

  // The Sweeper's task.
  bool check_some();

  // The functions below need the mutex. `check` returns whether the peer's heap can be closed.
  bool check(Peer& peer);
  bool drop_holds(HeapFile& dead);
  bool holds_own_blocks(HeapFile& peer) const;

  std::mutex mutex_;
  std::shared_ptr<HeapFile> own_;
  // By HeapFile::id.
  std::map<uint64_t, Peer> peers_;
  bool has_task_ = false;
  uint64_t last_checked_ = 0;
  absl::Duration next_check_;
};

}  // namespace funcol::detail
