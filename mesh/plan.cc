#include "funcol/mesh/plan.h"

#include <algorithm>
#include <utility>

#include "base/checks.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/status.h"
#include "plan_cache.h"
#include "plan_state.h"

namespace funcol {
namespace detail {
namespace {

// Whether `given`, whose dims may count from the end, are the layout's placements.
bool has_placements(const Layout& layout, Placements given) {
  const auto ndim = static_cast<int>(layout.shape().size());
  return std::ranges::equal(
      layout.placements(), given, [&](const Placement& own, const Placement& other) {
        return other.dim() < 0 ? own == other.with_dim(other.dim() + ndim) : own == other;
      });
}

int64_t shared_volume(const Region& left, const Region& right) {
  int64_t elements = 0;
  for (const Overlap& overlap : overlaps(left, right)) elements += volume(overlap.in_left);
  return elements;
}

// Whether copies of a value reduce to that value.
bool copies_will_do(ReduceOp op, DType dtype) {
  if (op == ReduceOp::kSum) return dtype == DType::kBool;
  return op != ReduceOp::kProduct && op != ReduceOp::kBitXor;
}

}  // namespace

uint64_t PlanRequest::hash() const {
  return Hash(from ? state_of(*from).hash : 0)
      .add(source)
      .add(state_of(to).hash)
      .add(dtype)
      .add(transport)
      .value();
}

absl::Status PlanRequest::check() const {
  const LayoutState& target = state_of(to);
  FUNCOL_RETURN_IF_ERROR(check_dtype(dtype));
  FUNCOL_RETURN_IF_ERROR(check_cast(dtype, transport));
  if (from) FUNCOL_RETURN_IF_ERROR(state_of(*from).check(dtype));
  FUNCOL_RETURN_IF_ERROR(target.check(transport));
  return check_rank("source", source, target.geometry.ranks_along(target.geometry.real_dims()));
}

template <class Matches, class MakeRequest>
absl::StatusOr<RedistributePlan> PlanState::find(uint64_t key, Matches matches,
                                                 MakeRequest request) {
  const auto make = [&]() -> absl::StatusOr<std::shared_ptr<const PlanState>> {
    FUNCOL_ASSIGN_OR_RETURN(const PlanRequest made, request());
    FUNCOL_RETURN_IF_ERROR(made.check());
    return std::make_shared<const PlanState>(made);
  };
  FUNCOL_ASSIGN_OR_RETURN(
      auto plan, process_local<PlanCache<PlanState>>().find(
                     key, [&](const PlanState& known) { return matches(known.request()); }, make));
  return RedistributePlan(std::move(plan));
}

PlanState::PlanState(const PlanRequest& request) : request_(request) {
  const LayoutState* from = request.from ? &state_of(*request.from) : nullptr;
  const LayoutState& to = state_of(request.to);
  const int64_t element_bytes = element_size(request.transport);
  legs_ = from != nullptr ? plan_between(*from, to, element_bytes)
                          : plan_from_one_rank(to, element_bytes);
  if (to.op && !copies_will_do(*to.op, request.transport)) divided_ = partial_only_in(to, from);

  const Cuts reached = !legs_.empty() ? legs_.back().to : from != nullptr ? from->cuts : to.cuts;
  const bool has_local_work = reached != to.cuts || !divided_.empty() ||
                              (legs_.empty() && request.dtype != request.transport);
  const bool in_place = legs_.empty() && !has_local_work;
  if (has_local_work || in_place) legs_.push_back({PlanStep::Kind::kLocal, {}, reached, to.cuts});
  if (in_place) return;
  for (const Leg& leg : legs_) steps_.push_back({leg.kind, {leg.group.begin(), leg.group.end()}});
}

const std::vector<std::shared_ptr<const BlockMove>>& PlanState::moves(
    absl::Span<const int> coordinate) const {
  const std::lock_guard lock(mutex_);
  auto& moves = moves_[geometry().place_of(coordinate)];
  while (moves.size() < legs_.size()) {
    moves.push_back(std::make_shared<BlockMove>(make_move(moves.size(), coordinate)));
  }
  return moves;
}

std::vector<Region> PlanState::regions(const Leg& leg, const Cuts& cuts,
                                       absl::Span<const int> coordinate) const {
  std::vector<Region> regions(geometry().ranks_along(leg.group));
  Coordinate member(coordinate.begin(), coordinate.end());
  for (int index = 0; index < std::ssize(regions); ++index) {
    geometry().move_to(index, leg.group, member);
    regions[index] = geometry().region_at(cuts, member);
  }
  return regions;
}

BlockMove PlanState::make_move(size_t index, absl::Span<const int> coordinate) const {
  const Leg& leg = legs_[index];
  const Pattern pattern = leg.pattern();
  BlockMove move(pattern, regions(leg, leg.from, coordinate), regions(leg, leg.to, coordinate),
                 geometry().index_along(leg.group, coordinate),
                 has_root(pattern) ? request_.source : 0);
  move.large = is_large_move(request_.to, request_.transport,
                             geometry().ranks_along(geometry().real_dims()));
  if (reduces(pattern)) move.op = *state_of(*request_.from).op;
  move.conversion = {index == 0 ? request_.dtype : request_.transport, request_.transport};
  if (leg.kind == PlanStep::Kind::kLocal && !divided_.empty()) {
    move.conversion.share = share_at(coordinate);
    move.conversion.divisor = geometry().ranks_along(divided_);
  }
  move.signature = Hash(request_.hash()).add(index).value();
  move.purpose = text("to bring ", request_.describe());
  return move;
}

Conversion::Share PlanState::share_at(absl::Span<const int> coordinate) const {
  using Share = Conversion::Share;
  const bool first = geometry().index_along(divided_, coordinate) == 0;
  const ReduceOp op = *state_of(request_.to).op;
  if (op == ReduceOp::kSum) return first ? Share::kQuotientAndRemainder : Share::kQuotient;
  if (first) return Share::kWhole;
  return op == ReduceOp::kProduct ? Share::kOne : Share::kZero;
}

Traffic PlanState::traffic(const Leg& leg, absl::Span<const int> coordinate) const {
  const Pattern pattern = leg.pattern();
  const int64_t others = geometry().ranks_along(leg.group) - 1;
  const int self = geometry().index_along(leg.group, coordinate);
  const Region held = geometry().region_at(leg.from, coordinate);
  const Region wanted = geometry().region_at(leg.to, coordinate);
  const int64_t element_bytes = element_size(request_.transport);
  const int64_t result = shared_volume(wanted, wanted) * element_bytes;
  const int64_t kept = shared_volume(held, wanted) * element_bytes;
  if (pattern == Pattern::kAllReduce) {
    const int64_t each_way = all_reduce_bytes(result, others + 1);
    return {each_way, each_way};
  }
  if (has_root(pattern) && self != request_.source) return {0, result};
  Traffic traffic{-kept, reduces(pattern) ? others * result : result - kept};
  for (const Region& region : regions(leg, leg.to, coordinate)) {
    traffic.bytes_sent += shared_volume(held, region) * element_bytes;
  }
  return traffic;
}

}  // namespace detail

RedistributePlan::RedistributePlan(std::shared_ptr<const detail::PlanState> state)
    : state_(std::move(state)) {}

absl::StatusOr<RedistributePlan> RedistributePlan::create(const Layout& from, Placements to,
                                                          DType dtype,
                                                          std::optional<DType> transport) {
  using detail::PlanRequest;
  const DType sent = transport.value_or(dtype);
  // The target's Layout is made only for a new plan, since that costs more than all the rest.
  const uint64_t placed = detail::hash_of(to, static_cast<int>(from.shape().size()));
  return detail::PlanState::find(
      detail::Hash(detail::state_of(from).key).add(placed).add(dtype).add(sent).value(),
      [&](const PlanRequest& known) {
        return known.from == from && known.dtype == dtype && known.transport == sent &&
               detail::has_placements(known.to, to);
      },
      [&]() -> absl::StatusOr<PlanRequest> {
        FUNCOL_ASSIGN_OR_RETURN(const Layout target, from.with_placements(to));
        return PlanRequest{from, 0, target, dtype, sent};
      });
}

absl::StatusOr<RedistributePlan> RedistributePlan::distribute(const Layout& to, DType dtype,
                                                              int source) {
  const detail::PlanRequest request{std::nullopt, source, to, dtype, dtype};
  return detail::PlanState::find(
      detail::Hash(detail::state_of(to).key).add(request.hash()).value(),
      [&](const detail::PlanRequest& known) { return known == request; },
      [&] { return absl::StatusOr<detail::PlanRequest>(request); });
}

absl::Span<const PlanStep> RedistributePlan::steps() const { return state_->steps(); }

int RedistributePlan::collectives() const {
  return static_cast<int>(std::ranges::count_if(
      steps(), [](const PlanStep& step) { return step.kind != PlanStep::Kind::kLocal; }));
}

absl::StatusOr<Traffic> RedistributePlan::traffic(absl::Span<const int> coordinate) const {
  FUNCOL_RETURN_IF_ERROR(state_->geometry().check(coordinate));
  Traffic total;
  for (const detail::Leg& leg : state_->legs()) {
    const Traffic part = state_->traffic(leg, coordinate);
    total.bytes_sent += part.bytes_sent;
    total.bytes_received += part.bytes_received;
  }
  return total;
}

bool operator==(const RedistributePlan& left, const RedistributePlan& right) {
  return left.state_->request() == right.state_->request();
}

}  // namespace funcol
