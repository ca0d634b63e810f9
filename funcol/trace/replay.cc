// Making a trace's calls again.
#include <utility>
#include <vector>

#include "base/status.h"
#include "funcol/trace.h"
#include "ops/tensor_op.h"
#include "trace/trace_state.h"

namespace funcol {
namespace detail {
namespace {

using Results = Future<std::vector<Tensor>>;

absl::Status check_replay(const TraceState& trace, absl::Span<const Tensor> inputs) {
  for (size_t index = 0; index < trace.calls.size(); ++index) {
    const TracedCall& call = trace.calls[index];
    const TraceStep& step = trace.steps[index];
    const auto refusal = [&](std::string_view why) {
      return invalid(call.name, " at ", call.where.file(), ":", call.where.line(), why,
                     ", and cannot be replayed");
    };
    if (step.notes == nullptr && !step.sets_up)
      return refusal(" works on the caller's own buffers");
    if (!step.fingerprint)
      return refusal(" was still waiting for an operand's shape when the trace was taken");
  }
  if (inputs.size() != trace.inputs.size()) {
    return invalid("the trace has ", trace.inputs.size(), " inputs, not ", inputs.size());
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    const TracedValue& traced = trace.inputs[index];
    const Tensor& given = inputs[index];
    if (given.dtype() == traced.dtype && given.shape() == Dims(*traced.shape)) continue;
    return invalid("input ", index, " is ", describe(given.dtype(), given.shape()),
                   ", but the trace has ", describe(traced.dtype, *traced.shape));
  }
  return absl::OkStatus();
}

Request request_again(const TraceState& trace, size_t index, absl::Span<const Tensor> inputs,
                      const std::vector<Results>& earlier, Stream stream) {
  const TraceStep& step = trace.steps[index];
  std::vector<Operand> operands;
  for (const TracedValue& value : trace.calls[index].operands) {
    operands.push_back(value.call ? Inputs::item_of(earlier[*value.call], value.index)
                                  : Operand(inputs[value.index]));
  }
  if (step.expected) operands.emplace_back(*step.expected);
  Inputs given{OperandList(std::move(operands))};
  return make_request<std::vector<Tensor>>(
      step.group, step.notes->prototype().with_inputs(std::move(given), stream), step.route);
}

}  // namespace
}  // namespace detail

absl::StatusOr<std::vector<Future<std::vector<Tensor>>>> Trace::replay(
    absl::Span<const Tensor> inputs, const ReplayOptions& options) const {
  using namespace detail;
  if (const absl::Status checked = check_replay(*state_, inputs); !checked.ok()) {
    return with_context(checked, "Trace::replay");
  }
  const std::vector<TraceStep>& steps = state_->steps;
  std::vector<Results> results;
  while (results.size() < steps.size()) {
    const size_t first = results.size();
    const TraceStep& step = steps[first];
    if (step.sets_up) {
      results.emplace_back(std::vector<Tensor>());
      continue;
    }
    std::vector<Request> batch;
    for (size_t index = first; index < steps.size() && steps[index].batch == first; ++index) {
      batch.push_back(request_again(*state_, index, inputs, results, options.stream));
    }
    for (Work& work : submit_each(step.group, std::move(batch))) {
      results.push_back(FutureAccess::make<std::vector<Tensor>>(std::move(work)));
    }
  }
  return results;
}

}  // namespace funcol
