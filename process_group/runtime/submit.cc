#include "runtime/submit.h"

#include <utility>

#include "base/status.h"
#include "runtime/callback_scope.h"
#include "runtime/checks.h"
#include "runtime/observer.h"
#include "runtime/uncollected_errors.h"

namespace funcol::detail {
namespace {

// The lane for a call, or why it takes no place in any.
absl::StatusOr<OpQueue*> admit(Communicator& group, const Operation& operation, Route route) {
  if (group.engine().inherited()) return inherited_through_fork();
  if (CallbackScope::active()) {
    return refuse(operation.call(),
                  invalid("a collective inside a continuation would take a different place in the "
                          "order on each rank; pass the future as an operand instead"));
  }
  if (group.health().failed()) return group.engine().tell(group.health().status());
  FUNCOL_RETURN_IF_ERROR(refuse(operation.call(), route.check(group.size())));
  absl::StatusOr<OpQueue*> lane = group.queue_for(route);
  if (lane.ok()) return lane;
  group.health().fail(with_context(
      lane.status(), text("rank ", group.world_rank(), " could not begin ", operation.describe())));
  return group.engine().tell(group.health().status());
}

// Holds back a caller that lets go of calls faster than they finish, so that memory stays bounded.
// The other ranks may be waiting for this caller elsewhere, so the bound rises if nothing moves.
void relieve(Engine& engine, OpQueue& lane, const Completion* latest) {
  constexpr absl::Duration kLongestStall = absl::Seconds(1);
  while (lane.flooded()) {
    const int64_t before = lane.weight_finished();
    const auto moved = [&] { return lane.weight_finished() != before || !lane.flooded(); };
    if (!engine.drive_until(moved, kLongestStall, latest)) lane.raise_flood_level();
  }
}

// The queue for a call, which is null if it runs on the host. Sets the verdict if there is none.
DeviceQueue* queue_for(Communicator& group, Request& request) {
  const Call& call = request.operation->call();
  if (call.timeout) request.verdict.Update(refuse(call, check_timeout(call.timeout)));
  if (!request.verdict.ok() || group.world().dry_run) return nullptr;
  const std::optional<Device> device = request.operation->device();
  if (!device) return group.world().device_queue();
  if (device->is_cpu()) return nullptr;
  const absl::StatusOr<DeviceQueue*> queue = group.world().device_queue_for(*device);
  if (!queue.ok()) request.verdict = refuse(call, invalid(queue.status().message()));
  return queue.value_or(nullptr);
}

Work make_work(const ProcessGroup& group, Ref<Completion> completion) {
  return WorkAccess::make(std::move(completion), GroupAccess::handle(group));
}

Work submit_on_host(const ProcessGroup& group, OpQueue& lane, Request& request) {
  auto completion = Ref<Completion>::adopt(request.result.release());
  if (request.verdict.ok()) {
    request.operation->queued.completion = completion.get();
  } else {
    // First, since the error may be an operand's, whose last handle goes with the operation.
    completion->finish(request.verdict);
    request.operation = std::make_unique<Refusal>(*request.operation, request.verdict);
  }
  Engine& engine = communicator_of(group).engine();
  engine.submit(lane, std::move(request.operation));
  relieve(engine, lane, completion.get());
  return make_work(group, std::move(completion));
}

// The Work is for `joined`, or else for the one request.
Work submit_on_device(const ProcessGroup& group, DeviceQueue& queue, absl::Span<Request> requests,
                      absl::Span<OpQueue* const> lanes, std::unique_ptr<Completion> joined,
                      std::optional<const Communicator*> subgroup = std::nullopt) {
  DeviceRequest batch;
  batch.subgroup = subgroup;
  Ref<Completion> outcome;
  const auto add_result = [&](std::unique_ptr<Completion>& result) {
    batch.results.push_back(result.get());
    outcome = Ref<Completion>::adopt(result.release());
  };
  for (size_t index = 0; index < requests.size(); ++index) {
    batch.parts.push_back(
        {std::move(requests[index].operation), requests[index].route, lanes[index]});
    add_result(requests[index].result);
  }
  if (joined != nullptr) add_result(joined);
  Communicator& communicator = communicator_of(group);
  queue.submit(communicator, std::move(batch));
  for (OpQueue* lane : lanes) relieve(communicator.engine(), *lane, outcome.get());
  return make_work(group, std::move(outcome));
}

class DeviceSetUp final : public Operation {
 public:
  DeviceSetUp(Device device, bool splits, SourceLocation where)
      : Operation({CallName("set-up"), BufferOptions{}, where}), device_(device), splits_(splits) {}

  std::string arguments() const override {
    return splits_ ? "a subgroup for GPUs" : "init for GPUs";
  }
  std::optional<Device> device() const override { return device_; }
  absl::Status begin(Transfer& transfer) override {
    transfer.reset(Pattern::kBarrier);
    transfer.device = device_;
    transfer.fingerprint = call().hash().add(splits_).value();
    return absl::OkStatus();
  }

 private:
  Device device_;
  bool splits_;
};

}  // namespace

Work submit(const ProcessGroup& group, Request request) {
  Communicator& communicator = communicator_of(group);
  const absl::StatusOr<OpQueue*> lane = admit(communicator, *request.operation, request.route);
  if (!lane.ok()) return finished_work(lane.status(), std::move(request.result));
  DeviceQueue* queue = queue_for(communicator, request);
  if (Observer::any() && request.verdict.ok()) [[unlikely]] {
    Observer::tell_calls(group, {&request, 1}, nullptr);
  }
  if (queue == nullptr) return submit_on_host(group, **lane, request);
  return submit_on_device(group, *queue, {&request, 1}, {*lane}, nullptr);
}

void keep_place(const ProcessGroup& group, std::unique_ptr<Operation> stand_in) {
  Communicator& communicator = communicator_of(group);
  if (!communicator.engine().inherited() && communicator.health().failed()) return;
  const absl::StatusOr<OpQueue*> lane = admit(communicator, *stand_in, {});
  if (!lane.ok()) return;
  communicator.engine().submit(**lane, std::move(stand_in));
  relieve(communicator.engine(), **lane, nullptr);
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
  std::vector<OpQueue*> lanes;
  absl::Status verdict;
  DeviceQueue* queue = nullptr;
  for (Request& request : requests) {
    const absl::StatusOr<OpQueue*> lane = admit(communicator, *request.operation, request.route);
    if (!lane.ok()) {
      const ErrorHandle passed_on(lane.status());
      // Someone may hold a share of each.
      for (Request& each : requests) {
        static_cast<void>(finished_work(lane.status(), std::move(each.result)));
      }
      return finished_work(lane.status(), std::move(joined));
    }
    lanes.push_back(*lane);
    if (DeviceQueue* needed = queue_for(communicator, request)) queue = needed;
    verdict.Update(request.verdict);
  }
  if (Observer::any() && verdict.ok()) {
    Observer::tell_calls(group, absl::MakeSpan(requests), joined.get());
  }
  if (queue != nullptr && verdict.ok()) {
    return submit_on_device(group, *queue, absl::MakeSpan(requests), lanes, std::move(joined));
  }
  std::vector<Work> started;
  started.reserve(requests.size());
  for (size_t index = 0; index < requests.size(); ++index) {
    requests[index].verdict = verdict;
    started.push_back(submit_on_host(group, *lanes[index], requests[index]));
  }
  // Joining the messages is no use of their results.
  const Observer::Pause unobserved;
  return after_all(started, std::move(joined));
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
  Request request{std::make_unique<DeviceSetUp>(device, subgroup.has_value(), where)};
  const absl::StatusOr<OpQueue*> lane = admit(group, *request.operation, {});
  collect_error(lane.status());
  FUNCOL_RETURN_IF_ERROR(lane.status());
  FUNCOL_ASSIGN_OR_RETURN(DeviceQueue * queue, group.world().device_queue_for(device));
  return submit_on_device(parent, *queue, {&request, 1}, {*lane}, nullptr, subgroup).wait();
}

}  // namespace funcol::detail
