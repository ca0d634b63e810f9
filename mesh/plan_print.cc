#include <algorithm>
#include <ostream>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/status.h"
#include "plan_state.h"

namespace funcol {
namespace detail {
namespace {

// A line for each set of ranks that move the same bytes.
std::string describe_traffic(const PlanState& plan, const Leg& leg) {
  const Geometry& geometry = plan.geometry();
  std::vector<std::pair<Traffic, std::vector<int>>> alike;
  for (int place = 0; place < geometry.ranks_along(geometry.real_dims()); ++place) {
    const Traffic traffic = plan.traffic(leg, geometry.coordinate_of(place));
    auto set = std::ranges::find(alike, traffic, [](const auto& known) { return known.first; });
    if (set == alike.end()) set = alike.insert(set, {traffic, {}});
    set->second.push_back(place);
  }
  std::string lines;
  for (const auto& [traffic, places] : alike) {
    lines += text("\n     ", name_ranks(places), ": ", traffic.bytes_sent, " bytes sent, ",
                  traffic.bytes_received, " received");
  }
  return lines;
}

}  // namespace

std::string PlanRequest::describe() const {
  return text(detail::describe(dtype, to.shape()), " from ",
              from ? state_of(*from).describe_placements() : text("rank ", source), " to ",
              state_of(to).describe_placements(),
              dtype == transport ? "" : text(" as ", transport));
}

}  // namespace detail

std::string to_string(const RedistributePlan& plan) {
  const detail::PlanState& state = detail::PlanState::of(plan);
  std::string lines = state.request().describe();
  if (plan.steps().empty()) lines += "\n  nothing to do";
  for (size_t index = 0; index < plan.steps().size(); ++index) {
    const detail::Leg& leg = state.legs()[index];
    lines += detail::text("\n  ", index + 1, ". ", leg.name());
    const char* joint = " on ";
    for (const int dim : leg.group) {
      lines += detail::text(std::exchange(joint, "+"), state.request().to.mesh_dims()[dim].name);
    }
    if (!leg.group.empty()) lines += detail::describe_traffic(state, leg);
  }
  return lines;
}

std::ostream& operator<<(std::ostream& out, const RedistributePlan& plan) {
  return out << to_string(plan);
}

}  // namespace funcol
