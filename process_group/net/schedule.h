#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <variant>
#include <vector>

#include "funcol/process_group/detail/unique_function.h"
#include "net/topology.h"
#include "transport/transfer.h"

namespace funcol::detail::net {

// Contiguous bytes.
struct Chunk {
  // As much of that range as there is.
  Chunk slice(int64_t from, int64_t length) const {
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

// The steps that one rank takes in a transfer between hosts. An algorithm lists them all first, and
// an Executor then takes them without blocking. Ranks are ranks of the channel.
class Schedule {
 public:
  // Begins a message, and goes on.
  struct Message {
    int peer;
    bool outgoing;
    Chunk bytes;
  };
  // Waits for all messages so far.
  struct Wait {};
  struct Copy {
    Piece source;
    Piece target;
  };
  // Quick work, such as folding one slab.
  using Compute = UniqueFunction<void()>;
  // A transfer among this host's ranks.
  struct Local {
    Transfer* transfer;
  };
  using Step = std::variant<Message, Wait, Copy, Compute, Local>;

  explicit Schedule(const Topology& topology) : topology_(topology) {}

  const Topology& topology() const { return topology_; }
  std::vector<Step>& steps() { return steps_; }
  // Not OK if scratch memory was lacking. The steps must then not be taken.
  const absl::Status& status() const { return status_; }

  // Messages between two ranks match in order. Both functions leave out empty ones.
  void send(int peer, Chunk bytes) { add_message(peer, true, bytes); }
  void receive(int peer, Chunk bytes) { add_message(peer, false, bytes); }
  void wait() { steps_.emplace_back(Wait{}); }
  // The pieces' views must last as long as the schedule.
  void copy(const Piece& source, const Piece& target);
  void copy(Chunk source, Chunk target) { copy(keep(source), keep(target)); }
  void compute(Compute work) { steps_.emplace_back(std::move(work)); }
  // The caller goes on to describe the transfer.
  Transfer& add_local(Pattern pattern);

  // The results of these two last until `clear`.
  Chunk scratch(int64_t bytes);
  Piece keep(Chunk chunk) { return Piece::of(views_.emplace_back(chunk.view())); }

  void clear();

 private:
  void add_message(int peer, bool outgoing, Chunk bytes);

  const Topology& topology_;
  std::vector<Step> steps_;
  std::deque<View> views_;
  // The first few are kept for the next schedule, so that a small call allocates nothing.
  std::deque<Transfer> transfers_;
  size_t transfers_used_ = 0;
  std::vector<Ref<Memory>> scratch_;
  absl::Status status_;
};

}  // namespace funcol::detail::net
