#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "net/control_plane.h"
#include "net/crew.h"
#include "net/wire.h"
#include "transport/backend.h"

namespace funcol::detail::net {

// Contiguous bytes.
struct Stretch {
  // As much of that range as there is.
  Stretch slice(int64_t from, int64_t length) const {
    from = std::min(from, bytes);
    return {data + from, std::min(length, bytes - from), memory};
  }
  View view() const {
    View view = View::contiguous(data, bytes);
    view.memory = memory;
    return view;
  }

  std::byte* data = nullptr;
  int64_t bytes = 0;
  Memory* memory = nullptr;
};

// The steps that a transfer between hosts is made of. They block, and one thread at a time takes
// them. Any error ends the transfer.
class Courier {
 public:
  enum class Stage : uint8_t { kMeetingNeighbours, kMeetingHosts, kAgreed };

  // What it is waiting for.
  struct Holdup {
    std::vector<int> ranks;
    // The wait is for a wire to those ranks, which is not yet there or has broken.
    bool unwired = false;
    // They are on this host, and the courier is asleep, so its channel may be asked.
    bool local = false;
    Stage stage = Stage::kMeetingNeighbours;
  };

  // `key` names the channel. `local` has this host's ranks, and is null if there is only one.
  Courier(NetControlPlane& control, NetControlPlane::GroupState& group, uint64_t key, Crew crew,
          std::unique_ptr<Channel> local, Backend& host);
  ~Courier() { close(); }

  uint64_t key() const { return key_; }
  const Crew& crew() const { return crew_; }

  void begin(uint64_t fingerprint);
  // Compares all ranks' fingerprints, once in a transfer. The other steps call it as they need.
  absl::Status agree();
  bool disagreed() const { return disagreed_; }

  // Messages between two ranks match in order. Both leave out empty ones.
  void send(int peer, Stretch bytes);
  void recv(int peer, Stretch bytes);
  // Starts the messages so far, and for `deliver` waits for them.
  absl::Status dispatch();
  absl::Status deliver();

  // A transfer among this host's ranks, to be described and then run.
  Transfer& draft(Pattern pattern);
  absl::Status run_draft();

  absl::Status copy(const Piece& source, const Piece& target);
  absl::Status copy(Stretch source, Stretch target);
  // It lasts until the transfer has ended.
  absl::StatusOr<Stretch> scratch(int64_t bytes);
  // Ends a transfer that has succeeded, or on which the ranks disagreed.
  void end(Transfer& transfer);
  // After this no memory is touched, and no step may be taken.
  void close();

  // Any thread may call these.
  // Ends the step that is being taken, and all later ones.
  void interrupt();
  Holdup holdup();
  // Changes as the transfer moves. Relaxed: it only resets timeouts.
  uint64_t progress() const { return progress_.load(std::memory_order_relaxed); }

 private:
  struct Order {
    int peer;
    bool outgoing;
    Stretch bytes;
  };
  struct Posted {
    int peer;
    std::shared_ptr<Wire> wire;
    Parcel parcel;
  };
  static constexpr int kBranches = 8;

  // What an agreement passes between hosts.
  struct Verdict {
    uint64_t fingerprint;
    uint64_t agreed;
  };

  absl::Status compare_between_hosts();
  absl::Status connect(int peer);
  absl::Status post(uint64_t tag, const Order& order, std::vector<Posted>& list);
  absl::Status wait_for(std::vector<Posted>& list);
  absl::StatusOr<bool> run_locally(Transfer& transfer);
  absl::Status hold(std::vector<int> ranks, std::shared_ptr<Wire> wire, bool unwired, bool local);
  absl::Status lose_wire(int peer, const absl::Status& error);
  void note_progress();
  void reach(Stage stage);
  // Needs the mutex.
  void look_at_neighbours();

  NetControlPlane& control_;
  NetControlPlane::GroupState& group_;
  uint64_t key_;
  Crew crew_;
  Backend& host_;

  uint64_t fingerprint_ = 0;
  bool disagreed_ = false;
  Verdict own_verdict_{};
  std::array<Verdict, kBranches> their_verdicts_{};
  // Memory comes first, so that it outlives what uses it.
  std::vector<Ref<Memory>> scratch_;
  std::vector<Ref<Memory>> stranded_memory_;
  Transfer draft_;
  Transfer check_;
  std::unique_ptr<Channel> local_;
  std::map<int, std::shared_ptr<Wire>> wires_;
  std::vector<Order> orders_;
  std::vector<Posted> posted_;
  std::vector<Posted> verdicts_;
  // Messages of a transfer that was disagreed on. Destroying one would block its wire.
  std::vector<Posted> stranded_;

  std::mutex mutex_;
  Holdup holdup_;
  std::shared_ptr<Wire> awaited_wire_;
  // seq_cst, since it is tested before sleeping on the doorbell.
  std::atomic<bool> interrupted_{false};
  std::atomic<uint64_t> progress_{0};
};

}  // namespace funcol::detail::net
