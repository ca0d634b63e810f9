#include "funcol/mesh/plan.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/checks.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/status.h"
#include "plan_state.h"

namespace funcol {
namespace detail {
namespace {

// Keeps the plans that were used since the older half was last dropped.
class PlanCache {
 public:
  std::shared_ptr<const PlanState> find(const PlanRequest& request) {
    constexpr size_t kHalf = 512;
    const std::lock_guard lock(mutex_);
    if (const auto found = newer_.find(request); found != newer_.end()) return found->second;
    const auto found = older_.find(request);
    auto plan = found != older_.end() ? found->second : std::make_shared<const PlanState>(request);
    if (newer_.size() == kHalf) older_ = std::exchange(newer_, {});
    newer_.emplace(request, plan);
    return plan;
  }

 private:
  struct RequestHash {
    size_t operator()(const PlanRequest& request) const { return request.hash(); }
  };
  using Plans = std::unordered_map<PlanRequest, std::shared_ptr<const PlanState>, RequestHash>;

  std::mutex mutex_;
  Plans newer_;
  Plans older_;
};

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

absl::StatusOr<RedistributePlan> PlanState::find(const PlanRequest& request) {
  const LayoutState& to = state_of(request.to);
  FUNCOL_RETURN_IF_ERROR(check_dtype(request.dtype));
  FUNCOL_RETURN_IF_ERROR(check_cast(request.dtype, request.transport));
  if (request.from) FUNCOL_RETURN_IF_ERROR(state_of(*request.from).check(request.dtype));
  FUNCOL_RETURN_IF_ERROR(to.check(request.transport));
  FUNCOL_RETURN_IF_ERROR(
      check_rank("source", request.source, to.geometry.ranks_along(to.geometry.real_dims())));
  return RedistributePlan(process_local<PlanCache>().find(request));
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

std::vector<Box> PlanState::boxes(const Leg& leg, const Cuts& cuts,
                                  absl::Span<const int> coordinate) const {
  std::vector<Box> boxes(geometry().ranks_along(leg.group));
  Coordinate member(coordinate.begin(), coordinate.end());
  for (int index = 0; index < std::ssize(boxes); ++index) {
    geometry().move_to(index, leg.group, member);
    boxes[index] = geometry().box_at(cuts, member);
  }
  return boxes;
}

BlockMove PlanState::make_move(size_t index, absl::Span<const int> coordinate) const {
  const Leg& leg = legs_[index];
  const Pattern pattern = leg.pattern();
  BlockMove move(pattern, boxes(leg, leg.from, coordinate), boxes(leg, leg.to, coordinate),
                 geometry().index_along(leg.group, coordinate),
                 has_root(pattern) ? request_.source : 0);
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
  const Box held = geometry().box_at(leg.from, coordinate);
  const Box wanted = geometry().box_at(leg.to, coordinate);
  const int64_t element_bytes = element_size(request_.transport);
  const int64_t result = volume(wanted) * element_bytes;
  const int64_t kept = volume(intersect(held, wanted)) * element_bytes;
  if (pattern == Pattern::kAllReduce) {
    const int64_t each_way = all_reduce_bytes(result, others + 1);
    return {each_way, each_way};
  }
  if (has_root(pattern) && self != request_.source) return {0, result};
  Traffic traffic{-kept, reduces(pattern) ? others * result : result - kept};
  for (const Box& box : boxes(leg, leg.to, coordinate)) {
    traffic.bytes_sent += volume(intersect(held, box)) * element_bytes;
  }
  return traffic;
}

}  // namespace detail

RedistributePlan::RedistributePlan(std::shared_ptr<const detail::PlanState> state)
    : state_(std::move(state)) {}

absl::StatusOr<RedistributePlan> RedistributePlan::create(const Layout& from, Placements to,
                                                          DType dtype,
                                                          std::optional<DType> transport) {
  FUNCOL_ASSIGN_OR_RETURN(const Layout target, from.with_placements(to));
  return detail::PlanState::find({from, 0, target, dtype, transport.value_or(dtype)});
}

absl::StatusOr<RedistributePlan> RedistributePlan::distribute(const Layout& to, DType dtype,
                                                              int source) {
  return detail::PlanState::find({std::nullopt, source, to, dtype, dtype});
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
