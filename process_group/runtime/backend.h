// The seam between the runtime and a transport. Nothing here blocks on another rank's progress.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/doorbell.h"
#include "funcol/process_group/source_location.h"
#include "runtime/rank_reports.h"
#include "runtime/transfer.h"

namespace funcol::detail {

enum class Step : uint8_t {
  kBlocked,    // Nothing to do until another rank acts, and then the doorbell rings.
  kAdvanced,   // Ask again.
  kFinished,   // No rank touches this rank's input or output any more.
  kDisagreed,  // The fingerprints differ. Every rank gets this, and may start another transfer.
  kFailed,     // See Channel::error.
};

// Carries transfers, one at a time, among a fixed list of ranks. One thread at a time calls it.
class Channel {
 public:
  virtual ~Channel() = default;

  // Runs on the caller's path, so it does only what is quick. `transfer` outlives the work.
  virtual void start(Transfer& transfer) = 0;
  // Does a bounded amount of work.
  virtual Step advance() = 0;
  virtual absl::Status error() const = 0;
  // The channel's ranks that the transfer is blocked on just now.
  virtual std::vector<int> missing() = 0;
  // Gives up the transfer in flight, and all later ones. Memory that other ranks could still touch
  // is kept from reuse.
  virtual void stop() = 0;
};

enum class Presence : uint32_t { kPresent = 0, kLeft = 1, kDied = 2 };

// Whether a member goes on when its group shrinks.
enum class Fate : uint32_t { kOpen = 0, kStays = 1, kDropped = 2 };

// A rank's membership of one group; destroying it, after its channels, leaves the group. Any thread
// may call it.
class Membership {
 public:
  virtual ~Membership() = default;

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

  // Gives a member's fate, which is the first other than kOpen that any member has proposed.
  virtual Fate settle(int rank, Fate proposal) = 0;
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

  virtual std::string_view name() const = 0;
  // The same on all ranks of a world, and unlike any other world's.
  virtual uint64_t world_id() const = 0;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual Doorbell& doorbell() = 0;
  // Whether ranks outnumber the cores that they may use.
  virtual bool crowded() const = 0;

  // Members find each other by `key`, whenever each of them joins. Any thread may call this.
  virtual absl::StatusOr<std::unique_ptr<Membership>> join(uint64_t key,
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
  virtual void post_plight(const PlightReport& report) = 0;
  virtual PlightReport plight_of(int world_rank) const = 0;
};

}  // namespace funcol::detail
