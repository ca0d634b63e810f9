// Relocation copies a private input to shared memory, where one copy serves any number of
// receivers. The receivers of a large input would only wait meanwhile, so the sender offers them
// the work, and they read chunks from its memory with process_vm_readv. That call is several times
// slower than a copy on some machines, and forbidden on others. So ranks claim chunks one by one,
// and the sender copies whatever nobody else claims.
#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/stream.h"
#include "shm/rounds.h"
#include "transport/transfer.h"

namespace funcol::detail::shm {

struct RelocatedPiece;

// The sender's side. The work is listed in the body of the sender's next message, which is the
// offer if it is posted.
class Relocation {
 public:
  explicit Relocation(Rounds& rounds);

  // Replaces the transfer's input, which has `outgoing_bytes` for other ranks. A scatter's root
  // leaves its own piece where it is, so as not to keep the receivers waiting.
  absl::Status start(Transfer& transfer, int64_t outgoing_bytes, Stores stores);
  bool active() const { return static_cast<bool>(block_); }
  bool worth_offering() const { return worth_offering_; }
  // Copies one slice, and returns true if no chunk is left to claim.
  bool advance();
  // Lists all of the work anew. For when a receiver could not copy a chunk that it had claimed.
  void list_work();
  void release() { block_ = {}; }

 private:
  Rounds& rounds_;
  const pid_t process_;
  // Tells a receiver that it is reading this process, and no other that has the same number in
  // another namespace.
  const uint64_t cookie_;
  const Transfer* transfer_ = nullptr;
  Stores stores_ = Stores::kCached;
  Ref<Memory> block_;
  Side original_;
  RelocatedPiece* pieces_ = nullptr;
  int part_ = 0;
  bool worth_offering_ = false;
};

// A receiver's side. What it reads counts only once the sender has posted again afterwards: until
// then, the sender may have given up the call and freed its input.
class RelocationHelper {
 public:
  explicit RelocationHelper(Rounds& rounds) : rounds_(rounds), access_(rounds.size()) {}

  // Takes up the offer in the current message of `sender`, for that part of its input.
  absl::Status start(int sender, int part);
  // Copies one chunk, and returns true if this rank is to claim no more.
  bool advance();
  // Whether a chunk that was claimed since the last call is missing.
  bool take_failure() { return std::exchange(failed_, false); }
  void release() { block_ = {}; }

 private:
  enum class Access : uint8_t { kUnknown, kAllowed, kDenied };

  Rounds& rounds_;
  // By rank.
  std::vector<Access> access_;
  int sender_ = 0;
  pid_t process_ = 0;
  RelocatedPiece* piece_ = nullptr;
  // The kernel goes on writing for a moment after this rank is killed, when it already counts as
  // dead. Its holds last until its process has ended.
  Ref<Memory> block_;
  bool failed_ = false;
};

}  // namespace funcol::detail::shm
