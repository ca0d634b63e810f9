#include "net/departure_log.h"

#include <iterator>
#include <utility>

namespace funcol::detail::net {

// The tree is binomial, so in a group of consecutive ranks it needs only links that exist.
void DepartureLog::add(uint64_t key, Departure departure, const std::vector<int>& members,
                       int rank) {
  if (!departures_.insert_or_assign(key, std::move(departure)).second) return;
  Node& node = nodes_[key];
  if (rank > 0) node.parent = members[rank & (rank - 1)];
  for (int step = 1; (rank & step) == 0 && rank + step < std::ssize(members); step *= 2) {
    node.children.push_back(members[rank + step]);
  }
  unreported_.push_back(key);
  if (unreported_.size() <= kUnreported) return;
  const uint64_t oldest = unreported_.front();
  unreported_.pop_front();
  nodes_[oldest].may_report = true;
  report_if_complete(oldest);
}

DepartureLog::Departure* DepartureLog::find(uint64_t key) {
  const auto found = departures_.find(key);
  return found == departures_.end() ? nullptr : &found->second;
}

void DepartureLog::on_message(Reader& reader) {
  const auto kind = reader.get<Kind>();
  const auto key = reader.get<uint64_t>();
  if (kind == Kind::kAllLeft) return forget(key);
  ++nodes_[key].children_left;
  report_if_complete(key);
}

void DepartureLog::report_if_complete(uint64_t key) {
  const Node& node = nodes_[key];
  if (!node.may_report || node.children_left != node.children.size()) return;
  if (node.parent < 0) return forget(key);
  outbox_.send(node.parent, Writer().put(Kind::kSubtreeLeft).put(key).bytes());
}

void DepartureLog::forget(uint64_t key) {
  for (const int child : nodes_[key].children) {
    outbox_.send(child, Writer().put(Kind::kAllLeft).put(key).bytes());
  }
  nodes_.erase(key);
  departures_.erase(key);
}

}  // namespace funcol::detail::net
