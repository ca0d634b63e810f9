// The seam between the runtime and a backend, which moves bytes (Channel) and spreads small facts
// (control_plane.h). Nothing here blocks on another rank's progress.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/doorbell.h"
#include "transport/control_plane.h"
#include "transport/transfer.h"

namespace funcol::detail {

enum class TransferState : uint8_t {
  kBlocked,    // Nothing to do until another rank acts, and then the doorbell rings.
  kAdvanced,   // Ask again.
  kFinished,   // No rank touches this rank's input or output any more.
  kDisagreed,  // The fingerprints differ. Every rank gets this, and may start another transfer.
  kFailed,     // See Channel::error.
};

// The ranks that a transfer is blocked on.
struct MissingRanks {
  std::vector<int> ranks;
  // The ranks may all have arrived, with only their messages still on the way.
  bool in_transit = false;
  // The latest time at which the ranks were all known not to have arrived; infinite means "still".
  // kLongAgo if they are in transit, or if a rank is only silent.
  absl::Duration confirmed = absl::InfiniteDuration();
};

// What an InlineCall may ask of a channel.
struct InlineLimits {
  // For a transfer whose pattern and piece_bytes are set. The same on all ranks.
  bool may_be_flat(const Transfer& transfer) const {
    return transfer.piece_bytes > 0 &&
           transfer.piece_bytes <= flat_piece_bytes[static_cast<size_t>(transfer.pattern)];
  }

  // How many blocked calls of `advance` take a few microseconds. 0 rules inline calls out.
  int looks = 0;
  // By Pattern, the longest piece that Channel::start_flat takes.
  std::array<int64_t, kPatterns> flat_piece_bytes{};
};

// Carries transfers, one at a time, among a fixed list of ranks. One thread at a time calls it.
class Channel {
 public:
  explicit Channel(InlineLimits limits = {}) : inline_limits_(limits) {}
  virtual ~Channel() = default;

  // Runs on the caller's path, so it does only what is quick. `transfer` outlives the work.
  virtual void start(Transfer& transfer) = 0;
  const InlineLimits& inline_limits() const { return inline_limits_; }
  // As `start`, for a flat transfer that fits the limits. `advance` must follow at once.
  virtual void start_flat(Transfer& /*transfer*/) {}
  // Does a bounded amount of work.
  virtual TransferState advance() = 0;
  const absl::Status& error() const { return error_; }
  // For a pair's channel, between transfers: whether the other end has begun the next one. If it
  // has not, the doorbell rings when it does.
  virtual bool peer_has_started() { return false; }
  // As ranks of the channel.
  virtual MissingRanks missing() = 0;
  // Whether the transfer cannot finish now that this rank of the channel has gone.
  virtual bool needs(int /*rank*/, Presence /*how*/) { return !missing().ranks.empty(); }
  // For a blocked transfer whose group has failed: whether all that it needs may be on its way.
  virtual bool may_yet_finish() { return false; }
  // Gives up the transfer in flight, and all later transfers. Memory that other ranks could still
  // touch is kept from reuse.
  virtual void stop() = 0;

 protected:
  absl::Status error_;

 private:
  InlineLimits inline_limits_;
};

// A rank's membership of one group; destroying it, after its channels, leaves the group. Any thread
// may call it.
class Membership : public GroupControl {
 public:
  // `route` is a literal. `hosts` has each member's host, or is empty if all share one host.
  explicit Membership(std::string_view route, std::vector<int> hosts = {})
      : route_(route), hosts_(std::move(hosts)) {}

  // As ProcessGroup's `backend` and `hosts`.
  std::string_view route() const { return route_; }
  int host_of(int rank) const { return hosts_.empty() ? 0 : hosts_[rank]; }

  // Opens, once, the channel of all the group's ranks.
  virtual absl::StatusOr<std::unique_ptr<Channel>> open_collectives() = 0;
  // Opens, once, a channel with `sender` as rank 0 and `receiver` as rank 1. They may be equal.
  virtual absl::StatusOr<std::unique_ptr<Channel>> open_pair(int sender, int receiver,
                                                             bool sending) = 0;

 private:
  std::string_view route_;
  std::vector<int> hosts_;
};

// One rank's end of a backend.
class Backend {
 public:
  Backend(uint64_t world_id, int rank, int size, bool oversubscribed, Doorbell& doorbell)
      : world_id_(world_id),
        rank_(rank),
        size_(size),
        oversubscribed_(oversubscribed),
        doorbell_(doorbell) {}
  virtual ~Backend() = default;

  // The same on all ranks of a world, and unlike any other world's.
  uint64_t world_id() const { return world_id_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  // Whether ranks outnumber the cores that they may use.
  bool oversubscribed() const { return oversubscribed_; }
  Doorbell& doorbell() const { return doorbell_; }

  virtual ControlPlane& control() = 0;
  // For a thread that has spun in vain, and is about to yield. The backend may move it to another
  // core.
  virtual void note_spin() {}
  // For the thread that drives the engine, once all transfers are blocked and it has armed the
  // doorbell. Returns false if a transfer may have become able to advance.
  virtual bool prepare_to_sleep() { return true; }
  // What carries data between hosts, in words. Empty on one host.
  virtual std::string describe_network() const { return ""; }
  // Members find each other by `key`, whenever each of them joins. `parent` is the key of a
  // membership that each has as it joins, or else `key`. Any thread may call this.
  virtual absl::StatusOr<std::unique_ptr<Membership>> join(uint64_t key, uint64_t parent,
                                                           absl::Span<const int> world_ranks,
                                                           int rank) = 0;

 private:
  uint64_t world_id_;
  int rank_;
  int size_;
  bool oversubscribed_;
  Doorbell& doorbell_;
};

}  // namespace funcol::detail
