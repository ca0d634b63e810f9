// Capturing a thread's calls.
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "funcol/trace.h"
#include "ops/tensor_op.h"
#include "runtime/observer.h"
#include "trace/trace_state.h"

namespace funcol {
namespace detail {
namespace {

// An operand of unknown shape: result `index` of `call`, or an input if `call` is empty.
NotedTensor pending_operand(std::optional<size_t> call, size_t index) {
  return {new_trace_mark(), {call, index, DType::kFloat32, std::nullopt}};
}

void add_dry_run(TracedCall& call, TraceStep& step, Operation& operation) {
  const DryRunResult result = operation.dry_run(communicator_of(step.group));
  const bool to_itself =
      step.route.kind == Route::Kind::kSend && step.route.peer == step.group.rank();
  call.arguments = operation.brief_arguments();
  call.bytes_sent = to_itself ? 0 : result.bytes_sent;
  step.fingerprint = result.fingerprint;
}

// Links a call's operands to earlier results and inputs, which `known` has by their marks. Linking
// waits until the trace is taken, by when more calls know their results' shapes.
void link_call(TraceState& trace, size_t index, std::vector<NotedTensor> operands,
               std::unordered_map<uint64_t, TracedValue>& known) {
  TracedCall& call = trace.calls[index];
  TraceStep& step = trace.steps[index];
  if (step.notes == nullptr) return;
  auto [likes, results] = step.notes->tensors();
  if (likes) {
    add_dry_run(call, step, *step.notes->prototype().with_inputs(Inputs(OperandList(*likes))));
  }
  if (step.takes_list) {
    for (size_t maker = step.list_from.first; maker < step.list_from.second; ++maker) {
      for (size_t item = 0; item < trace.calls[maker].results.size(); ++item) {
        operands.push_back(pending_operand(maker, item));
      }
    }
    // The list's maker was not traced, or has added results since it was linked.
    if (likes && likes->size() != operands.size()) {
      const auto [first, end] = step.list_from;
      operands.clear();
      for (size_t item = 0; item < likes->size(); ++item) {
        operands.push_back(
            pending_operand(end == first + 1 ? std::optional(first) : std::nullopt, item));
      }
    }
  }
  for (size_t item = 0; item < operands.size(); ++item) {
    auto& [mark, value] = operands[item];
    if (likes) {
      const Tensor& like = (*likes)[item];
      value.dtype = like.dtype();
      value.shape.emplace(like.shape().begin(), like.shape().end());
    }
    if (!value.call && !known.contains(mark)) {
      value.index = trace.inputs.size();
      known[mark] = trace.inputs.emplace_back(value);
    }
    call.operands.push_back(value.call ? value : known[mark]);
  }
  for (auto& [mark, value] : results) {
    value.call = index;
    value.index = call.results.size();
    known[mark] = call.results.emplace_back(value);
  }
}

}  // namespace

class Tracer final : public Observer {
 public:
  Trace trace() const {
    auto state = std::make_shared<TraceState>(captured_);
    std::unordered_map<uint64_t, TracedValue> known;
    for (size_t index = 0; index < operands_.size(); ++index) {
      link_call(*state, index, operands_[index], known);
    }
    return Trace(std::move(state));
  }
  static const TraceState& state(const Trace& trace) { return *trace.state_; }

 private:
  void on_calls(const ProcessGroup& group, absl::Span<Request> requests,
                Completion* joined) override {
    const size_t first = captured_.calls.size();
    for (Request& request : requests) {
      add_call(group, request, first);
      stand_for(*request.result, captured_.calls.size() - 1);
    }
    if (joined != nullptr) stand_for(*joined, first);
  }

  void on_use(const Completion& work, absl::Duration blocked) override {
    captured_.blocked += blocked;
    const auto found = calls_of_.find(work.trace_mark());
    if (found == calls_of_.end()) return;
    const auto [first, end] = found->second;
    captured_.calls[first].blocked += blocked;
    for (size_t index = first; index < end; ++index) {
      std::optional<size_t>& waited_after = captured_.calls[index].waited_after;
      if (!waited_after) waited_after = captured_.calls.size();
    }
  }

  // `work` finishes with the calls from `first` on.
  void stand_for(Completion& work, size_t first) {
    if (work.trace_mark() == 0) work.set_trace_mark(new_trace_mark());
    calls_of_[work.trace_mark()] = {first, captured_.calls.size()};
  }

  void add_call(const ProcessGroup& group, const Request& request, size_t batch) {
    Operation& operation = *request.operation;
    const std::shared_ptr<const GroupSpec>& spec = communicator_of(group).spec();
    TracedCall& call = captured_.calls.emplace_back();
    call.name = operation.call().name.text;
    call.where = operation.call().where;
    call.group = spec->name;
    call.ranks = {spec, &spec->world_ranks};
    call.collective = request.route.kind == Route::Kind::kCollective && group.size() > 1;
    TraceStep& step =
        captured_.steps.emplace_back(TraceStep{group, request.route, batch, operation.call().tag});
    step.sets_up = operation.role() == Operation::Role::kSetUp;
    std::vector<NotedTensor>& operands = operands_.emplace_back();
    const auto* on_tensors = dynamic_cast<const TensorOp*>(&operation);
    if (on_tensors == nullptr) return add_dry_run(call, step, operation);
    call.arguments = "a pending operand";
    step.notes = on_tensors->notes();
    on_tensors->inputs().for_each_source([&](const Inputs::Source& source) {
      const auto made = calls_of_.find(source.future != nullptr ? source.future->trace_mark() : 0);
      const auto maker = made != calls_of_.end() ? std::optional(made->second.first) : std::nullopt;
      if (request.route.kind == Route::Kind::kRecv) {
        step.expected = meta_like(*source.tensor);
      } else if (source.tensor != nullptr) {
        operands.push_back(NotedTensor::of(*source.tensor));
        // The caller may have put other values in its own memory.
        if (source.borrowed) operands.back().mark = new_trace_mark();
      } else if (source.index) {
        operands.push_back(pending_operand(maker, *source.index));
      } else {
        step.takes_list = true;
        if (maker) step.list_from = made->second;
      }
    });
  }

  // Without operands and results.
  TraceState captured_;
  std::vector<std::vector<NotedTensor>> operands_;
  // By a future's mark, the range of calls that the future stands for.
  std::unordered_map<uint64_t, std::pair<size_t, size_t>> calls_of_;
};

const TraceState& TraceState::of(const Trace& trace) { return Tracer::state(trace); }

}  // namespace detail

TraceScope::TraceScope() : tracer_(std::make_unique<detail::Tracer>()) {}
TraceScope::~TraceScope() = default;
Trace TraceScope::trace() const { return tracer_->trace(); }

}  // namespace funcol
