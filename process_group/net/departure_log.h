#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "net/bytes.h"
#include "net/outbox.h"

namespace funcol::detail::net {

// The groups that this rank has left, for the members that may still ask about them. A group is
// forgotten once all its members have left: word of that passes up a tree of the members, and down
// again. The latest departures stay out of this, so that a job with few groups sends nothing.
// It takes no lock.
class DepartureLog {
 public:
  static constexpr size_t kUnreported = 64;

  struct Departure {
    // How many collectives this rank began in the group.
    uint64_t started = 0;
    // Why the group failed, or OK.
    absl::Status cause;
  };

  explicit DepartureLog(Outbox& outbox) : outbox_(outbox) {}

  // `members` are the group's ranks in the world, of which this rank is the one at `rank`.
  void add(uint64_t key, Departure departure, const std::vector<int>& members, int rank);
  // Null unless this rank has left the group, and some member may not have.
  Departure* find(uint64_t key);
  const std::map<uint64_t, Departure>& departures() const { return departures_; }

  void on_message(Reader& reader);

 private:
  enum class Kind : uint8_t { kSubtreeLeft, kAllLeft };

  // This rank's place in a group's tree. A child may report before this rank has left.
  struct Node {
    // Negative at the root.
    int parent = -1;
    std::vector<int> children;
    size_t children_left = 0;
    bool may_report = false;
  };

  void report_if_complete(uint64_t key);
  void forget(uint64_t key);

  Outbox& outbox_;
  std::map<uint64_t, Departure> departures_;
  std::map<uint64_t, Node> nodes_;
  std::deque<uint64_t> unreported_;
};

}  // namespace funcol::detail::net
