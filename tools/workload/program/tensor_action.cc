#include <algorithm>
#include <utility>

#include "base/status.h"
#include "workload/compare.h"
#include "workload/program/action.h"
#include "workload/program/arrivals.h"
#include "workload/program/staged_input.h"

namespace funcol::tools {
namespace {

using detail::text;
using detail::with_context;

Operand linked_operand(Link link, const Futures& earlier) {
  const Pending& pending = earlier.at(link.step);
  if (const auto* single = std::get_if<Future<Tensor>>(&pending)) return *single;
  return std::get<Future<Tensors>>(pending).then(
      [index = link.result](const Tensors& list) { return list.at(index); });
}

// Checks the envelopes, and puts each tensor where the plan has it, whichever receive got it.
Future<Tensors> in_planned_order(const Future<Tensors>& received, const RankCall& call) {
  return received.then([recvs = call.arguments.recvs, arrivals = call.role.arrivals](
                           const Tensors& got) -> absl::StatusOr<Tensors> {
    if (got.size() != recvs.size()) return got;
    Tensors planned(got.size());
    for (size_t index = 0; index < got.size(); ++index) {
      FUNCOL_ASSIGN_OR_RETURN(const size_t arrival, arrival_in(recvs, index, arrivals));
      planned[arrival] = got[index];
    }
    return planned;
  });
}

class TensorAction : public Action {
 public:
  TensorAction(RankCall call, const Plan& plan, int rank)
      : call_(std::move(call)), plan_(plan), rank_(rank), inputs_(call_.part.inputs.size()) {}

  absl::Status prepare() {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const Input& input = call_.part.inputs[index];
      if (input.link) continue;
      FUNCOL_ASSIGN_OR_RETURN(inputs_[index], StagedInput::make(input, call_.part.waits(),
                                                                call_.arguments.device_stream));
    }
    return absl::OkStatus();
  }

  std::optional<Pending> start(const ProcessGroup& group, const Futures& earlier,
                               SourceLocation where) override {
    call_.arguments.where = where;
    const Future<Tensors>* list = whole_list(earlier);
    Pending pending = list != nullptr
                          ? start_list_call(call_.collective, call_.arguments, *list, group)
                          : start_call(call_.collective, call_.arguments, operands(earlier), group,
                                       call_.part.waits() ? &messages_ : nullptr);
    early_shapes_ = check_early_shapes(pending);
    if (std::ranges::any_of(call_.arguments.recvs,
                            [](const Recv& one) { return one.envelope != nullptr; })) {
      pending = in_planned_order(std::get<Future<Tensors>>(pending), call_);
    }
    if (call_.part.waits()) pending_ = pending;
    return pending;
  }

  std::vector<absl::Status> wait() override {
    std::vector<absl::Status> statuses;
    statuses.reserve(messages_.sent.size() + messages_.received.size());
    for (const Future<void>& sent : messages_.sent) statuses.push_back(sent.wait());
    for (const Future<Tensor>& received : messages_.received) {
      statuses.push_back(received.wait().status());
    }
    if (statuses.empty()) statuses.push_back(wait_for_results(pending_).status());
    return statuses;
  }

  absl::Status check_arrivals() override {
    results_.resize(messages_.received.size());
    for (size_t index = 0; index < results_.size(); ++index) {
      const absl::StatusOr<Tensor> arrived = messages_.received[index].wait();
      if (!arrived.ok()) continue;
      FUNCOL_ASSIGN_OR_RETURN(const size_t arrival,
                              arrival_in(call_.arguments.recvs, index, call_.role.arrivals));
      results_[arrival] = *arrived;
      FUNCOL_RETURN_IF_ERROR(check_result(arrival));
    }
    return absl::OkStatus();
  }

  absl::Span<const std::byte> input_memory() override {
    return inputs_.empty() ? absl::Span<const std::byte>() : inputs_[0].memory();
  }

  absl::Status finish() override {
    const Waiting waiting = call_.part.waiting;
    if (waiting == Waiting::kNever) return early_shapes_;
    absl::Status found = wait_and_check(waiting, call_.result_stream);
    // A stream may get the results of a call that then fails, which only a wait shows.
    if (waiting == Waiting::kWaitOn) FUNCOL_RETURN_IF_ERROR(wait_for_results(pending_).status());
    return found;
  }

  absl::Status check_again() override {
    pending_ = {};
    messages_ = {};
    for (size_t index = 0; index < results_.size(); ++index) {
      FUNCOL_RETURN_IF_ERROR(check_result(index));
      if (results_[index].is_meta()) continue;
      // Results may share storage, across ranks too, but writing one result must not change
      // another.
      FUNCOL_RETURN_IF_ERROR(scribble(results_[index], call_.result_stream));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status wait_and_check(Waiting waiting, Stream stream) {
    const auto await = [&](auto& future) { return as_list(wait_as(future, waiting, stream)); };
    FUNCOL_ASSIGN_OR_RETURN(results_, std::visit(await, pending_));
    if (results_.size() != call_.role.results.size()) {
      return wrong_result("got ", results_.size(), " tensors, expected ",
                          call_.role.results.size());
    }
    for (size_t index = 0; index < results_.size(); ++index) {
      FUNCOL_RETURN_IF_ERROR(check_result(index));
    }
    for (size_t index = 0; index < inputs_.size(); ++index) {
      FUNCOL_RETURN_IF_ERROR(with_context(inputs_[index].check_and_overwrite(stream),
                                          text("the memory of input ", index, " was changed")));
    }
    return early_shapes_;
  }

  // The future of an earlier list, if that is exactly what this call takes.
  const Future<Tensors>* whole_list(const Futures& earlier) const {
    const Arity arity = traits_of(call_.collective).arity;
    if (arity != Arity::kOneForEachMember && arity != Arity::kSeveral) return nullptr;
    const std::vector<Input>& inputs = call_.part.inputs;
    const int step = inputs[0].link.value_or(Link{}).step;
    for (int index = 0; index < std::ssize(inputs); ++index) {
      if (inputs[index].link != Link{step, index}) return nullptr;
    }
    if (plan_.role(step, rank_).results.size() != inputs.size()) return nullptr;
    return std::get_if<Future<Tensors>>(&earlier.at(step));
  }

  std::vector<Operand> operands(const Futures& earlier) {
    std::vector<Operand> all;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const std::optional<Link>& link = call_.part.inputs[index].link;
      all.push_back(link ? linked_operand(*link, earlier) : Operand(inputs_[index].take()));
    }
    return all;
  }

  // A future need not know its result's shape at once, but what it does say must be true.
  absl::Status check_early_shapes(const Pending& pending) const {
    const auto* single = std::get_if<Future<Tensor>>(&pending);
    for (size_t index = 0; index < call_.role.results.size(); ++index) {
      const Shape& want = call_.role.results[index].type.shape;
      const std::optional<Dims> shape =
          single != nullptr ? single->shape() : std::get<Future<Tensors>>(pending).shape(index);
      if (shape && *shape != Dims(want)) {
        return wrong_result("the future gave result ", index, " the shape ", bracketed(*shape),
                            ", expected ", bracketed(want));
      }
    }
    return absl::OkStatus();
  }

  absl::Status check_result(size_t index) const {
    const Tensor& got = results_[index];
    const Recipe& recipe = call_.role.results[index];
    const Device device = call_.arguments.device_stream.device;
    absl::Status status = recipe.type.meta
                              ? compare_type(got, recipe.type.dtype, recipe.type.shape)
                              : compare(got, *call_.expected[index], device, recipe.leniency());
    if (recipe.type.meta && !got.is_meta()) status.Update(wrong_result("expected a meta tensor"));
    return results_.size() == 1 ? status : with_context(status, text("result ", index));
  }

  RankCall call_;
  const Plan& plan_;
  int rank_;
  std::vector<StagedInput> inputs_;
  Pending pending_;
  MessageFutures messages_;
  absl::Status early_shapes_;
  Tensors results_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Action>> make_tensor_action(RankCall call, const Plan& plan,
                                                           int rank) {
  auto action = std::make_unique<TensorAction>(std::move(call), plan, rank);
  FUNCOL_RETURN_IF_ERROR(action->prepare());
  return action;
}

}  // namespace funcol::tools
