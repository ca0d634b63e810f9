#include "workload/program/arrivals.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/status.h"

namespace funcol::tools {
namespace {

bool interchangeable(const Arrival& one, const Arrival& other) {
  return one.type.dtype == other.type.dtype && one.delivery.room == other.delivery.room &&
         (one.delivery.room || one.type.shape == other.type.shape);
}

}  // namespace

std::vector<Arrival> arrivals_at(const Step& step, const std::vector<Role>& roles, int rank) {
  std::vector<Arrival> arrivals;
  const Role& own = roles[rank];
  for (int member = 0; member < std::ssize(own.members); ++member) {
    const Part& part = step.parts[own.members[member]];
    for (int input = 0; input < std::ssize(part.peers); ++input) {
      if (part.peers[input] != own.place) continue;
      arrivals.push_back({member, input, roles[own.members[member]].inputs[input],
                          part.deliveries.empty() ? Delivery() : part.deliveries[input]});
    }
  }
  std::ranges::sort(arrivals, {}, [](const Arrival& one) {
    return std::tuple(one.delivery.turn, one.sender, one.input);
  });
  return arrivals;
}

absl::Status check_receives(const Step& step, const Part& part, const Role& role) {
  using detail::invalid;
  // By sender and tag, and by tag.
  std::map<std::pair<int, int>, int> last_inputs;
  std::map<int, const Arrival*> from_any_rank;
  for (const Arrival& arrival : role.arrivals) {
    const auto& [tag, turn, any_rank, room] = arrival.delivery;
    if (std::exchange(last_inputs[{arrival.sender, tag}], arrival.input) > arrival.input) {
      return invalid("the turns reorder a sender's messages with tag ", tag);
    }
    if (room && (!step.buffers || *room < product(arrival.type.shape))) {
      return invalid("room is for a buffer, and must hold the message");
    }
    // A receive that outlived its program could take a message of the next program.
    if (any_rank && !part.waits()) return invalid("a receive from any rank must be waited for");
    if (any_rank) from_any_rank.emplace(tag, &arrival);
    const auto first = from_any_rank.find(tag);
    if (first != from_any_rank.end() && !(any_rank && interchangeable(arrival, *first->second))) {
      return invalid("a receive from any rank with tag ", tag, " has an unlike receive after it");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> arrival_in(const std::vector<Recv>& recvs, size_t index,
                                  const std::vector<Arrival>& arrivals) {
  if (recvs[index].envelope == nullptr) return index;
  const auto [source, count] = *recvs[index].envelope;
  size_t found = index;
  if (recvs[index].source == kAnyRank) {
    const auto alike = [&](size_t other) {
      return recvs[other].source == kAnyRank && recvs[other].tag == recvs[index].tag;
    };
    // One sender's messages come in order.
    int earlier = 0;
    for (size_t other = 0; other < index; ++other) {
      if (alike(other) && recvs[other].envelope->source == source) ++earlier;
    }
    for (found = 0; found < arrivals.size(); ++found) {
      if (alike(found) && arrivals[found].sender == source && earlier-- == 0) break;
    }
  }
  if (found < arrivals.size() && arrivals[found].sender == source &&
      product(arrivals[found].type.shape) == count) {
    return found;
  }
  return wrong_result("the envelope of receive ", index, " has source ", source, " and count ",
                      count, ", which fit no message");
}

}  // namespace funcol::tools
