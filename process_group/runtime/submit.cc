#include "runtime/submit.h"

#include <utility>

#include "base/checks.h"
#include "base/status.h"
#include "runtime/callback_scope.h"
#include "runtime/observer.h"
#include "runtime/uncollected_errors.h"

namespace funcol::detail {
namespace {

// Finds the request's queue, or returns why the request takes no place in any order.
absl::Status admit(Communicator& group, Request& request) {
  if (group.engine().inherited()) return inherited_through_fork();
  const auto refused = [&](const absl::Status& reason) {
    absl::Status error = refuse(request.operation->call(), reason);
    note_refusal(error, group.world_rank());
    return error;
  };
  if (CallbackScope::active()) {
    return refused(
        invalid("a collective inside a continuation would take a different place in the "
                "order on each rank; pass the future as an operand instead"));
  }
  if (group.health().failed()) return group.engine().tell(group.health().status());
  if (absl::Status routed = request.route.check(group.size()); !routed.ok()) return refused(routed);
  if (request.route.kind == Route::Kind::kCollective) group.note_collective();
  const absl::StatusOr<OpQueue*> queue = group.queue_for(request.route);
  request.queue = queue.value_or(nullptr);
  if (queue.ok()) return absl::OkStatus();
  const std::string call = request.operation->describe();
  group.health().fail(
      with_context(queue.status(), text("rank ", group.world_rank(), " could not begin ", call)));
  return group.engine().tell(group.health().status());
}

// Holds back a caller that lets go of calls faster than they finish, so that memory stays bounded.
// The other ranks may be waiting for this caller elsewhere, so the bound rises if nothing moves.
void apply_backpressure(Engine& engine, OpQueue& queue, const Completion* latest) {
  constexpr absl::Duration kLongestStall = absl::Seconds(1);
  while (queue.flooded()) {
    const uint64_t before = queue.moves();
    const auto moved = [&] { return queue.moves() != before || !queue.flooded(); };
    if (!engine.drive_until(moved, kLongestStall, latest)) queue.raise_flood_level();
  }
}

// Null for a call on the host. Refuses the request if its timeout is bad or its GPU has no queue.
DeviceQueue* device_queue_for(Communicator& group, Request& request) {
  const Call& call = request.operation->call();
  if (call.timeout) request.verdict.Update(refuse(call, check_timeout(call.timeout)));
  if (!request.verdict.ok() || group.world().dry_run) return nullptr;
  const std::optional<Device> device = request.operation->device();
  if (!device) return group.world().device_queue();
  if (device->is_cpu()) return nullptr;
  request.verdict = check_fit_for_gpu(call, request.route);
  if (!request.verdict.ok()) return nullptr;
  const absl::StatusOr<DeviceQueue*> gpu = group.world().device_queue_for(*device);
  if (!gpu.ok()) request.verdict = refuse(call, invalid(gpu.status().message()));
  return gpu.value_or(nullptr);
}

Work make_work(const ProcessGroup& group, Ref<Completion> completion) {
  return WorkAccess::make(std::move(completion), GroupAccess::handle(group));
}

Work submit_on_host(const ProcessGroup& group, Request& request) {
  auto completion = Ref<Completion>::adopt(request.result.release());
  if (request.verdict.ok()) {
    request.operation->queued.completion = completion.get();
  } else {
    note_refusal(request.verdict, communicator_of(group).world_rank());
    // First, since the error may be an operand's, whose last handle goes with the operation.
    completion->finish(request.verdict);
    // No send is known to be its counterpart, so it has no place to keep.
    if (request.route.from_any_rank()) return make_work(group, std::move(completion));
    request.operation = std::make_unique<Refusal>(*request.operation, request.verdict);
  }
  Engine& engine = communicator_of(group).engine();
  engine.submit(*request.queue, std::move(request.operation));
  apply_backpressure(engine, *request.queue, completion.get());
  return make_work(group, std::move(completion));
}

// The Work is for `joined` if that is set, and otherwise for the only request.
Work submit_on_device(const ProcessGroup& group, DeviceQueue& gpu, absl::Span<Request> requests,
                      std::unique_ptr<Completion> joined,
                      std::optional<const Communicator*> subgroup = std::nullopt) {
  DeviceRequest batch{.parts = requests, .results = {}, .subgroup = subgroup};
  Ref<Completion> outcome;
  const auto add_result = [&](std::unique_ptr<Completion>& result) {
    batch.results.push_back(result.get());
    outcome = Ref<Completion>::adopt(result.release());
  };
  for (Request& request : requests) add_result(request.result);
  if (joined != nullptr) add_result(joined);
  Engine& engine = communicator_of(group).engine();
  gpu.submit(communicator_of(group), std::move(batch));
  for (const Request& request : requests) apply_backpressure(engine, *request.queue, outcome.get());
  return make_work(group, std::move(outcome));
}

}  // namespace

Work submit(const ProcessGroup& group, Request request) {
  Communicator& communicator = communicator_of(group);
  const absl::Status admitted = admit(communicator, request);
  if (!admitted.ok()) return finished_work(admitted, std::move(request.result));
  DeviceQueue* gpu = device_queue_for(communicator, request);
  if (Observer::any() && request.verdict.ok()) [[unlikely]] {
    Observer::tell_calls(group, {&request, 1}, nullptr);
  }
  if (gpu == nullptr) return submit_on_host(group, request);
  return submit_on_device(group, *gpu, {&request, 1}, nullptr);
}

void submit_refusal(const ProcessGroup& group, std::unique_ptr<Refusal> refusal) {
  Communicator& communicator = communicator_of(group);
  note_refusal(refusal->reason_refused(), communicator.world_rank());
  Engine& engine = communicator.engine();
  if (engine.inherited() || CallbackScope::active() || communicator.health().failed()) return;
  communicator.note_collective();
  engine.submit(communicator.collectives(), std::move(refusal));
  apply_backpressure(engine, communicator.collectives(), nullptr);
}

Work submit_together(const ProcessGroup& group, std::vector<Request> requests,
                     std::unique_ptr<Completion> joined) {
  Communicator& communicator = communicator_of(group);
  if (requests.empty()) {
    Engine& engine = communicator.engine();
    return finished_work(
        engine.inherited() ? inherited_through_fork() : engine.tell(communicator.health().status()),
        std::move(joined));
  }
  absl::Status verdict;
  DeviceQueue* gpu = nullptr;
  for (Request& request : requests) {
    if (const absl::Status admitted = admit(communicator, request); !admitted.ok()) {
      const ErrorHandle passed_on(admitted);
      // `submit_each` holds a share of each result.
      for (Request& each : requests) {
        static_cast<void>(finished_work(admitted, std::move(each.result)));
      }
      return finished_work(admitted, std::move(joined));
    }
    if (DeviceQueue* needed = device_queue_for(communicator, request)) gpu = needed;
    verdict.Update(request.verdict);
  }
  for (const Request& request : requests) {
    if (gpu == nullptr || !request.route.from_any_rank()) continue;
    verdict.Update(refuse(request.operation->call(),
                          invalid("an exchange that may use a GPU cannot receive from any rank")));
  }
  if (Observer::any() && verdict.ok()) {
    Observer::tell_calls(group, absl::MakeSpan(requests), joined.get());
  }
  if (gpu != nullptr && verdict.ok()) {
    return submit_on_device(group, *gpu, absl::MakeSpan(requests), std::move(joined));
  }
  std::vector<Work> started;
  started.reserve(requests.size());
  for (Request& request : requests) {
    request.verdict = verdict;
    started.push_back(submit_on_host(group, request));
  }
  // Joining the messages is no use of their results.
  const Observer::Pause unobserved;
  return continue_after(started, std::move(joined), nullptr);
}

std::vector<Work> submit_each(const ProcessGroup& group, std::vector<Request> requests) {
  if (requests.size() == 1) return {submit(group, std::move(requests.front()))};
  std::vector<Work> works;
  works.reserve(requests.size());
  for (const Request& request : requests) {
    works.push_back(make_work(group, Ref<Completion>::share(request.result.get())));
  }
  static_cast<void>(submit_together(group, std::move(requests), std::make_unique<Completion>()));
  return works;
}

absl::Status prepare_device(const ProcessGroup& parent, std::optional<const Communicator*> subgroup,
                            SourceLocation where) {
  Communicator& group = communicator_of(parent);
  const Device device = group.world().device;
  if (device.is_cpu()) return absl::OkStatus();
  const Call call(CallName("set-up"), BufferOptions{}, where);
  // The operation makes the group's NCCL communicator, or splits a subgroup's from it.
  Request request{std::make_unique<ControlOp>(call, call.hash().add(subgroup.has_value()).value(),
                                              subgroup ? "a subgroup for GPUs" : "init for GPUs",
                                              Operation::Role::kCall, device)};
  const absl::Status admitted = admit(group, request);
  collect_error(admitted);
  FUNCOL_RETURN_IF_ERROR(admitted);
  FUNCOL_ASSIGN_OR_RETURN(DeviceQueue * gpu, group.world().device_queue_for(device));
  return submit_on_device(parent, *gpu, {&request, 1}, nullptr, subgroup).wait();
}

}  // namespace funcol::detail
