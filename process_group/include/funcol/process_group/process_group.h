#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "funcol/process_group/buffer.h"
#include "funcol/process_group/device.h"
#include "funcol/process_group/message.h"
#include "funcol/process_group/reduce_op.h"
#include "funcol/process_group/source_location.h"
#include "funcol/process_group/work.h"

namespace funcol {
namespace detail {
class GroupHandle;
struct GroupAccess;
}  // namespace detail

// The fields that every call's options share:
//   timeout       How long the call may wait for ranks with no progress; the group's if unset.
//   stream        On a GPU, inputs are read after the work already on this stream.
//   check_first   On a GPU, check that the ranks agree before launching. The host always does.
//   same_stream   On a GPU, launch on `stream` itself, for a result that it needs at once. That
//                 costs less, but the call overlaps none of that stream's work. Ranks may differ.
//   reproducible  Reduce in the order of the group's ranks. Shared memory always does.
//   native        On a GPU, reduce with NCCL's arithmetic, which may be faster but drops NaN in min
//                 and max, rounds 16-bit floats at each step, and wraps the sum in an integer avg.
//                 `reproducible` overrides it. Ranks must agree on both, also on the host.
//   premultiplier For a sum of floats or complex numbers: each rank's input is multiplied by its
//                 own factor. The factors may differ, but all ranks give one or none does.
//   owner         Held until the call has finished, so that the buffers outlive a dropped Work. It
//                 is let go on any thread, where it may neither call a collective nor wait.
struct BufferOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool same_stream = false;
  std::shared_ptr<const void> owner = {};
  // On the host, for a call that is posted long before it is needed: its timeout runs, and a peer's
  // going fails it, only while a thread waits for it. Destroying the group cancels such a receive.
  bool timeout_from_wait = false;
};

struct BufferReduceOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool reproducible = false;
  bool native = false;
  bool same_stream = false;
  std::optional<double> premultiplier = {};
  std::shared_ptr<const void> owner = {};
};

struct BufferAllToAllOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  // Elements for and from each rank. Give both on every rank, or neither for equal parts.
  std::vector<int64_t> input_counts = {};
  std::vector<int64_t> output_counts = {};
  bool same_stream = false;
  std::shared_ptr<const void> owner = {};
};

// One message, at either end. message.h says how messages match.
struct BufferSend {
  ConstBuffer input;
  int destination = 0;
  int tag = 0;
};

struct BufferRecv {
  Buffer output;
  // May be kAnyRank.
  int source = 0;
  int tag = 0;
  // On the host, also takes a message with fewer elements, and leaves the rest of `output` alone.
  bool may_be_shorter = false;
  // Filled in, unless it is null.
  std::shared_ptr<Envelope> envelope = {};
};

struct SubgroupOptions {
  // The parent's timeout if unset.
  std::optional<absl::Duration> timeout = {};
  // For error messages.
  std::string_view name = {};
};

struct ShrinkOptions {
  // How long to wait for ranks that are alive but have not called; the group's timeout if unset.
  std::optional<absl::Duration> timeout = {};
  // Ranks of the group to drop without waiting for them, such as one that is known to be stuck.
  std::vector<int> exclude = {};
};

// An ordered set of ranks, with collectives on the caller's own memory.
//
// Copies are handles to one group, and any thread may use them, but all ranks must make the same
// collective calls in the same order. Roots and peers are ranks of this group. Buffers must stay
// valid, and be left alone, until their Work has finished. A call's two buffers may overlap only in
// the way that it names. Destroying the last handle or Work finishes the queued calls within the
// timeout, and aborts the group if they do not.
class ProcessGroup {
 public:
  // There is no move, so that no handle is ever empty.
  ProcessGroup(const ProcessGroup&) = default;
  ProcessGroup& operator=(const ProcessGroup&) = default;
  ~ProcessGroup() = default;

  // This rank's index in the group, from 0, and the number of members.
  int rank() const;
  int size() const;
  // Each member's rank in the world, in group order. Error messages name ranks of the world.
  absl::Span<const int> world_ranks() const;
  // "world", a mesh's dims, or the name in SubgroupOptions. The name and `world_ranks` are good as
  // long as the group is.
  std::string_view name() const;
  // How this group moves host memory: "shm" on one host, "net" where each member is on a host of
  // its own, and otherwise "shm+net".
  std::string_view backend() const;
  // Each member's host, numbered from 0 in the group's order. A host's ranks share memory.
  std::vector<int> hosts() const;
  // This rank's GPU if `init` was given one or chose one, and otherwise the host.
  Device device() const;
  // The timeout of calls whose options give none.
  absl::Duration timeout() const;

  // OK, or the first cause of failure that this rank saw. A failed group stays failed.
  absl::Status status() const;
  // Fails the group's pending and later calls, on every rank, with kAborted.
  void abort(std::string_view reason = {}) const;
  // A working group of the survivors, in the same order, with this group's name and timeout. It
  // aborts this group if that has not failed, and blocks until each rank has called, gone or been
  // dropped. All get the same members; a rank that was dropped gets kFailedPrecondition. So does a
  // side of a network cut that has no majority of the ranks that are not known to have died, so at
  // most one side goes on. A group shrinks once: after another failure, shrink the result.
  absl::StatusOr<ProcessGroup> shrink(const ShrinkOptions& options = {},
                                      SourceLocation where = SourceLocation::current()) const;

  // Every rank of this group calls, and blocks until all have. The result has `ranks` in the order
  // given, or is empty on a rank that is not among them. Ranks may give different lists, to make
  // several groups at once, as long as all the ranks in a list give that list. It fails as a
  // collective does.
  absl::StatusOr<std::optional<ProcessGroup>> subgroup(
      absl::Span<const int> ranks, const SubgroupOptions& options = {},
      SourceLocation where = SourceLocation::current()) const;
  // As `subgroup`, but only `ranks` call, and none blocks. They find each other by `name` and their
  // list, at any time and in any order with their other calls; if both are used again, the second
  // uses match. A member that never calls is late for the new group's first call. This group may
  // have failed. `name` is also the group's name, unless the options give one.
  absl::StatusOr<ProcessGroup> named_subgroup(std::string_view name, absl::Span<const int> ranks,
                                              const SubgroupOptions& options = {}) const;

  // The calls below return once they are queued. Their errors come through the Work:
  // kInvalidArgument if refused, and otherwise the cause for which the group has failed.

  // `output` may be `input`.
  Work all_reduce(ConstBuffer input, Buffer output, ReduceOp op,
                  const BufferReduceOptions& options = {},
                  SourceLocation where = SourceLocation::current()) const;
  // `output` may be `input`, and is ignored off the root.
  Work reduce(ConstBuffer input, Buffer output, ReduceOp op, int root,
              const BufferReduceOptions& options = {},
              SourceLocation where = SourceLocation::current()) const;
  // `input` is size() times as long as `output`, which may be this rank's part of it.
  Work reduce_scatter(ConstBuffer input, Buffer output, ReduceOp op,
                      const BufferReduceOptions& options = {},
                      SourceLocation where = SourceLocation::current()) const;
  // `output` is size() times as long as `input`, which may be this rank's part of it.
  Work all_gather(ConstBuffer input, Buffer output, const BufferOptions& options = {},
                  SourceLocation where = SourceLocation::current()) const;
  // As all_gather, but `output` is ignored off the root.
  Work gather(ConstBuffer input, Buffer output, int root, const BufferOptions& options = {},
              SourceLocation where = SourceLocation::current()) const;
  // The reverse of gather; `input` is ignored off the root.
  Work scatter(ConstBuffer input, Buffer output, int root, const BufferOptions& options = {},
               SourceLocation where = SourceLocation::current()) const;
  // `output` may be `input`, which is ignored off the root.
  Work broadcast(ConstBuffer input, Buffer output, int root, const BufferOptions& options = {},
                 SourceLocation where = SourceLocation::current()) const;
  // Part j of `input` goes to rank j, and part i of `output` comes from rank i.
  Work all_to_all(ConstBuffer input, Buffer output, const BufferAllToAllOptions& options = {},
                  SourceLocation where = SourceLocation::current()) const;
  // Finishes once every rank has called.
  Work barrier(const BufferOptions& options = {},
               SourceLocation where = SourceLocation::current()) const;

  // The list forms have a buffer for each rank, at any address and of any length; `split_buffer`
  // makes such a list of one buffer. A list that the call ignores may be an empty vector. This
  // rank's own piece may be in place, except in all_to_all. A list form matches only a list form,
  // or an all_to_all with counts.
  Work reduce_scatter(ConstBufferList inputs, Buffer output, ReduceOp op,
                      const BufferReduceOptions& options = {},
                      SourceLocation where = SourceLocation::current()) const;
  Work all_gather(ConstBuffer input, BufferList outputs, const BufferOptions& options = {},
                  SourceLocation where = SourceLocation::current()) const;
  Work gather(ConstBuffer input, BufferList outputs, int root, const BufferOptions& options = {},
              SourceLocation where = SourceLocation::current()) const;
  Work scatter(ConstBufferList inputs, Buffer output, int root, const BufferOptions& options = {},
               SourceLocation where = SourceLocation::current()) const;
  Work all_to_all(ConstBufferList inputs, BufferList outputs, const BufferOptions& options = {},
                  SourceLocation where = SourceLocation::current()) const;

  // Messages involve only their two ranks. A send finishes only once its recv has been called. The
  // first two calls have the tag 0.
  Work send(ConstBuffer input, int destination, const BufferOptions& options = {},
            SourceLocation where = SourceLocation::current()) const;
  Work recv(Buffer output, int source, const BufferOptions& options = {},
            SourceLocation where = SourceLocation::current()) const;
  Work send(const BufferSend& message, const BufferOptions& options = {},
            SourceLocation where = SourceLocation::current()) const;
  Work recv(const BufferRecv& message, const BufferOptions& options = {},
            SourceLocation where = SourceLocation::current()) const;
  // Messages that proceed together, so that their order cannot deadlock.
  Work exchange(absl::Span<const BufferSend> sends, absl::Span<const BufferRecv> recvs,
                const BufferOptions& options = {},
                SourceLocation where = SourceLocation::current()) const;

  // Whether the two are handles to one group.
  friend bool operator==(const ProcessGroup&, const ProcessGroup&) = default;

 private:
  friend struct detail::GroupAccess;
  explicit ProcessGroup(std::shared_ptr<const detail::GroupHandle> handle);

  std::shared_ptr<const detail::GroupHandle> handle_;
};

}  // namespace funcol
