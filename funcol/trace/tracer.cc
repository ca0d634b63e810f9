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

struct NotedOperand {
  NotedTensor tensor;
  // The call that makes the operand, if that call has yet to learn its results' shapes.
  std::optional<size_t> call;
  size_t index = 0;
};

namespace {

TracedValue traced(const NotedTensor& tensor, std::optional<size_t> call, size_t index) {
  TracedValue value{call, index, DType::kFloat32, std::nullopt};
  if (tensor.like) {
    value.dtype = tensor.like->dtype();
    value.shape.emplace(tensor.like->shape().begin(), tensor.like->shape().end());
  }
  return value;
}

void add_dry_run(TracedCall& call, TraceStep& step, Operation& operation) {
  const DryRunResult result = operation.dry_run(communicator_of(step.group));
  const bool to_itself =
      step.route.kind == Route::Kind::kSend && step.route.peer == step.group.rank();
  call.arguments = operation.brief_arguments();
  call.bytes_sent = to_itself ? 0 : result.bytes_sent;
  step.fingerprint = result.fingerprint;
}

// Links each call's operands to earlier results. Linking waits until the trace is taken, by when
// more calls know their results' shapes.
class Linker {
 public:
  explicit Linker(TraceState& trace) : trace_(trace) {}

  void link(size_t index, std::vector<NotedOperand> operands) {
    TracedCall& call = trace_.calls[index];
    TraceStep& step = trace_.steps[index];
    if (step.notes == nullptr) return;
    const auto [likes, results] = step.notes->tensors();
    if (likes) {
      add_dry_run(call, step, *step.notes->prototype().with_inputs(Inputs(OperandList(*likes))));
    }
    if (step.takes_list) {
      const size_t known = step.list_from ? trace_.calls[*step.list_from].results.size() : 0;
      for (size_t item = 0; item < (likes ? likes->size() : known); ++item) {
        operands.push_back({{new_trace_mark(), std::nullopt}, step.list_from, item});
      }
    }
    for (size_t item = 0; item < operands.size(); ++item) {
      if (likes) operands[item].tensor.like = (*likes)[item];
      call.operands.push_back(value_of(operands[item]));
    }
    for (const NotedTensor& result : results) {
      call.results.push_back(traced(result, index, call.results.size()));
      known_[result.mark] = call.results.back();
    }
  }

 private:
  TracedValue value_of(const NotedOperand& operand) {
    if (operand.call) return traced(operand.tensor, operand.call, operand.index);
    const auto [entry, is_new] = known_.try_emplace(operand.tensor.mark);
    if (is_new) {
      entry->second = traced(operand.tensor, std::nullopt, trace_.inputs.size());
      trace_.inputs.push_back(entry->second);
    }
    return entry->second;
  }

  TraceState& trace_;
  std::unordered_map<uint64_t, TracedValue> known_;
};

}  // namespace

class Tracer final : public Observer {
 public:
  Trace trace() const {
    auto state = std::make_shared<TraceState>(captured_);
    Linker linker(*state);
    for (size_t index = 0; index < operands_.size(); ++index) linker.link(index, operands_[index]);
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
    TraceStep& step = captured_.steps.emplace_back(TraceStep{group, request.route, batch});
    step.sets_up = operation.role() == Operation::Role::kSetUp;
    std::vector<NotedOperand>& operands = operands_.emplace_back();
    const auto* on_tensors = dynamic_cast<const TensorOp*>(&operation);
    if (on_tensors == nullptr) return add_dry_run(call, step, operation);
    call.arguments = "a pending operand";
    step.notes = on_tensors->notes();
    on_tensors->inputs().for_each_source([&](const Inputs::Source& source) {
      const auto made = calls_of_.find(source.future != nullptr ? source.future->trace_mark() : 0);
      const auto maker = made != calls_of_.end() ? std::optional(made->second.first) : std::nullopt;
      if (request.route.kind == Route::Kind::kRecv) {
        step.expected = NotedTensor::of(*source.tensor).like;
      } else if (source.tensor != nullptr) {
        operands.push_back({NotedTensor::of(*source.tensor), std::nullopt, 0});
        // The caller may have put other values in its own memory.
        if (source.borrowed) operands.back().tensor.mark = new_trace_mark();
      } else if (source.index) {
        operands.push_back({{new_trace_mark(), std::nullopt}, maker, *source.index});
      } else {
        step.takes_list = true;
        step.list_from = maker;
      }
    });
  }

  // Without operands and results.
  TraceState captured_;
  std::vector<std::vector<NotedOperand>> operands_;
  // By a future's mark, the range of calls that the future stands for.
  std::unordered_map<uint64_t, std::pair<size_t, size_t>> calls_of_;
};

const TraceState& TraceState::of(const Trace& trace) { return Tracer::state(trace); }

}  // namespace detail

TraceScope::TraceScope() : tracer_(std::make_unique<detail::Tracer>()) {}
TraceScope::~TraceScope() = default;
Trace TraceScope::trace() const { return tracer_->trace(); }

}  // namespace funcol
