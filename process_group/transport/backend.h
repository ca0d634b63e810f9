// The seam between the runtime and a transport. Nothing here blocks on another rank's progress.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/deadline.h"
#include "base/doorbell.h"
#include "funcol/process_group/source_location.h"
#include "transport/rank_reports.h"
#include "transport/transfer.h"

namespace funcol::detail {

enum class TransferState : uint8_t {
  kBlocked,    // Nothing to do until another rank acts, and then the doorbell rings.
  kAdvanced,   // Ask again.
  kFinished,   // No rank touches this rank's input or output any more.
  kDisagreed,  // The fingerprints differ. Every rank gets this, and may start another transfer.
  kFailed,     // See Channel::error.
};

enum class Presence : uint32_t { kPresent = 0, kLeft = 1, kDied = 2, kCutOff = 3 };

constexpr bool is_lost(Presence presence) {
  return presence == Presence::kDied || presence == Presence::kCutOff;
}

// Carries transfers, one at a time, among a fixed list of ranks. One thread at a time calls it.
class Channel {
 public:
  virtual ~Channel() = default;

  // Runs on the caller's path, so it does only what is quick. `transfer` outlives the work.
  virtual void start(Transfer& transfer) = 0;
  // Not 0 where `advance` does all the work on its caller's thread, so that a InlineCall pays.
  virtual int64_t flat_bytes() const { return 0; }
  // As `start`, for a flat transfer that fits `flat_bytes`. `advance` must follow at once.
  virtual void start_flat(Transfer& /*transfer*/) {}
  // Does a bounded amount of work.
  virtual TransferState advance() = 0;
  virtual absl::Status error() const = 0;
  // The channel's ranks that the transfer is blocked on just now.
  virtual std::vector<int> missing() = 0;
  // Whether those, as last given, may have all come, with only their messages still to arrive.
  virtual bool in_transit() const { return false; }
  // The latest time at which those were all known not to have come, which may be any time from now
  // on. kLongAgo if they are in transit, or if one is only silent.
  virtual absl::Duration confirmed() const { return absl::InfiniteDuration(); }
  // Whether the transfer cannot finish now that this rank of the channel has gone.
  virtual bool needs(int /*rank*/, Presence /*how*/) { return !missing().empty(); }
  // For a blocked transfer whose group has failed: whether all that it needs may be on its way.
  virtual bool may_yet_finish() { return false; }
  // Gives up the transfer in flight, and all later ones. Memory that other ranks could still touch
  // is kept from reuse.
  virtual void stop() = 0;
};

// A rank's membership of one group; destroying it, after its channels, leaves the group. Any thread
// may call it.
class Membership {
 public:
  virtual ~Membership() = default;

  // As ProcessGroup's `backend` and `hosts`.
  virtual std::string_view route() const = 0;
  virtual int host_of(int /*rank*/) const { return 0; }

  // Each channel is opened once. This one has all of the group's ranks.
  virtual absl::StatusOr<std::unique_ptr<Channel>> open_collectives() = 0;
  // This one has `sender` as its rank 0 and `receiver` as its rank 1; they may be the same rank.
  virtual absl::StatusOr<std::unique_ptr<Channel>> open_pair(int sender, int receiver,
                                                             bool sending) = 0;

  // What a rank did before it went is visible once this reports it gone.
  virtual Presence presence(int rank) = 0;

  // Tells all members why the group failed, unless one has already done so.
  virtual void announce_failure(const absl::Status& cause) = 0;
  // Cheap enough for every call.
  virtual bool failure_announced() const = 0;
  virtual absl::Status announced_failure() const = 0;

  // For shrinking, by one thread. The first leaves a member out without waiting for it. The second
  // is called until it gives the survivors, which are the same for all of them, or else a list
  // without this rank. A member that has not called by `deadline` is left out.
  virtual void exclude(int rank) = 0;
  virtual std::optional<std::vector<int>> survivors(const Deadline& deadline) = 0;
};

// A call, as other ranks are told of it when they time out on this one.
struct CallNote {
  const char* name;
  uint64_t group_key;
  std::string_view group_name;
  SourceLocation where;
};

// One rank's end of a transport.
class Backend {
 public:
  virtual ~Backend() = default;

  // The same on all ranks of a world, and unlike any other world's.
  virtual uint64_t world_id() const = 0;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual Doorbell& doorbell() = 0;
  // Whether ranks outnumber the cores that they may use.
  virtual bool oversubscribed() const = 0;

  // Members find each other by `key`, whenever each of them joins. `parent` is the key of a
  // membership that each has as it joins, or else `key`. Any thread may call this.
  virtual absl::StatusOr<std::unique_ptr<Membership>> join(uint64_t key, uint64_t parent,
                                                           absl::Span<const int> world_ranks,
                                                           int rank) = 0;

  // One thread at a time.
  virtual void note_call(const CallNote& note) = 0;
  // In words; empty if the rank has made none.
  virtual std::string last_call(int world_rank) const = 0;

  // How many failures have been announced in all of the world's groups. Cheap.
  virtual uint64_t failures() const = 0;
  // One thread at a time posts each kind. A rank's last report can be read after it has stopped.
  virtual void post_waits(const WaitReport& report) = 0;
  virtual WaitReport waits_of(int world_rank) const = 0;
  virtual void post_plight(const ErrorReport& report) = 0;
  virtual ErrorReport plight_of(int world_rank) const = 0;
  // Reports cross hosts only on request. This makes one, unless one is open or there has been one
  // `since`. One thread at a time.
  virtual ProbeState ask_after(int /*world_rank*/, absl::Duration /*since*/) { return {}; }
};

}  // namespace funcol::detail
