#include <utility>

#include "base/status.h"
#include "workload/compare.h"
#include "workload/program/action.h"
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

class TensorAction : public Action {
 public:
  TensorAction(const Plan& plan, int step, int rank, CallStreams streams)
      : plan_(plan),
        rank_(rank),
        streams_(streams),
        call_(plan.program().steps[step].call),
        part_(plan.program().steps[step].parts[rank]),
        recipes_(plan.role(step, rank).results),
        arguments_(plan.arguments(step, rank, streams.call)) {}

  absl::Status prepare(Reference& reference, int step) {
    inputs_.resize(part_.inputs.size());
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (part_.inputs[index].link) continue;
      FUNCOL_ASSIGN_OR_RETURN(inputs_[index],
                              StagedInput::make(part_.inputs[index], waits(), streams_.call));
    }
    for (int index = 0; waits() && index < std::ssize(recipes_); ++index) {
      expected_.push_back(recipes_[index].type.meta ? nullptr
                                                    : &reference.result(step, rank_, index));
    }
    return absl::OkStatus();
  }

  std::optional<Pending> start(const ProcessGroup& group, const Futures& earlier,
                               SourceLocation where) override {
    arguments_.where = where;
    const Future<Tensors>* list = whole_list(earlier);
    Pending pending = list != nullptr ? start_list_call(call_, arguments_, *list, group)
                                      : start_call(call_, arguments_, operands(earlier), group);
    early_shapes_ = check_early_shapes(pending);
    if (waits()) pending_ = pending;
    return pending;
  }

  std::vector<absl::Status> wait() override { return {wait_for_results(pending_).status()}; }

  absl::Span<const std::byte> input_memory() override {
    return inputs_.empty() ? absl::Span<const std::byte>() : inputs_[0].memory();
  }

  absl::Status finish() override {
    if (!waits()) return early_shapes_;
    absl::Status found = wait_and_check();
    // A stream may get the results of a call that then fails, which only a wait shows.
    if (part_.waiting == Waiting::kWaitOn)
      FUNCOL_RETURN_IF_ERROR(wait_for_results(pending_).status());
    return found;
  }

  absl::Status check_again() override {
    pending_ = {};
    for (size_t index = 0; index < results_.size(); ++index) {
      FUNCOL_RETURN_IF_ERROR(check_result(index));
      if (results_[index].is_meta()) continue;
      // Results may share storage, across ranks too, but writing one result must not change
      // another.
      FUNCOL_RETURN_IF_ERROR(scribble(results_[index], streams_.result.stream));
    }
    return absl::OkStatus();
  }

 private:
  bool waits() const { return part_.waiting != Waiting::kNever; }

  absl::Status wait_and_check() {
    const Stream stream = streams_.result.stream;
    const auto await = [&](auto& future) {
      return as_list(wait_as(future, part_.waiting, stream));
    };
    FUNCOL_ASSIGN_OR_RETURN(results_, std::visit(await, pending_));
    if (results_.size() != recipes_.size()) {
      return wrong_result("got ", results_.size(), " tensors, expected ", recipes_.size());
    }
    for (size_t index = 0; index < results_.size(); ++index) {
      FUNCOL_RETURN_IF_ERROR(check_result(index));
    }
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (const absl::Status status = inputs_[index].check_and_overwrite(stream); !status.ok()) {
        return with_context(status, text("the memory of input ", index, " was changed"));
      }
    }
    return early_shapes_;
  }

  // The future of an earlier list, if that is exactly what this call takes.
  const Future<Tensors>* whole_list(const Futures& earlier) const {
    const Arity arity = traits_of(call_).arity;
    if (arity != Arity::kOneForEachMember && arity != Arity::kSeveral) return nullptr;
    const int step = part_.inputs[0].link.value_or(Link{}).step;
    for (int index = 0; index < std::ssize(part_.inputs); ++index) {
      if (part_.inputs[index].link != Link{step, index}) return nullptr;
    }
    if (plan_.role(step, rank_).results.size() != part_.inputs.size()) return nullptr;
    return std::get_if<Future<Tensors>>(&earlier.at(step));
  }

  std::vector<Operand> operands(const Futures& earlier) {
    std::vector<Operand> all;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const std::optional<Link>& link = part_.inputs[index].link;
      all.push_back(link ? linked_operand(*link, earlier) : Operand(inputs_[index].take()));
    }
    return all;
  }

  // A future need not know its result's shape at once, but what it does say must be true.
  absl::Status check_early_shapes(const Pending& pending) const {
    const auto* single = std::get_if<Future<Tensor>>(&pending);
    for (size_t index = 0; index < recipes_.size(); ++index) {
      const std::optional<Dims> shape =
          single != nullptr ? single->shape() : std::get<Future<Tensors>>(pending).shape(index);
      if (shape && *shape != Dims(recipes_[index].type.shape)) {
        return wrong_result("the future gave result ", index, " the shape ", shape_text(*shape),
                            ", expected ", shape_text(recipes_[index].type.shape));
      }
    }
    return absl::OkStatus();
  }

  absl::Status check_result(size_t index) const {
    const Tensor& got = results_[index];
    const TensorType& type = recipes_[index].type;
    absl::Status status = type.meta ? compare_type(got, type.dtype, type.shape)
                                    : compare(got, *expected_[index], recipes_[index].leniency());
    if (type.meta && !got.is_meta()) status.Update(wrong_result("expected a meta tensor"));
    if (!type.meta) status.Update(compare_device(got, streams_.call.device));
    if (got.is_borrowed()) status.Update(wrong_result("got a view of borrowed memory"));
    if (status.ok() || results_.size() == 1) return status;
    return with_context(status, text("result ", index));
  }

  const Plan& plan_;
  int rank_;
  CallStreams streams_;
  Collective call_;
  const Part& part_;
  const std::vector<Recipe>& recipes_;
  CallArguments arguments_;
  std::vector<StagedInput> inputs_;
  // Null for a meta result.
  std::vector<const Array*> expected_;
  Pending pending_;
  absl::Status early_shapes_;
  Tensors results_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Action>> make_tensor_action(const Plan& plan, Reference& reference,
                                                           int step, int rank,
                                                           CallStreams streams) {
  auto action = std::make_unique<TensorAction>(plan, step, rank, streams);
  FUNCOL_RETURN_IF_ERROR(action->prepare(reference, step));
  return action;
}

}  // namespace funcol::tools
