// Putting one planned task on its stream.
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "nccl/composer.h"
#include "nccl/dispatcher.h"
#include "nccl/gpu_memory.h"

namespace funcol::detail::nccl {
namespace {

absl::Status with_place(const GpuTask& task, const absl::Status& error) {
  const Call& call = task.call();
  return with_context(error, text("rank ", task.world_rank, ", in ", call.name.text, " at ",
                                  call.where.file(), ":", call.where.line()));
}

}  // namespace

// By the time that another thread launches the task, its caller may have put later work on the
// stream, or begun to capture it.
void Dispatcher::leave_callers_stream(GpuTask& task) {
  if (task.captured || !task.on_callers_stream) return;
  task.on_callers_stream = false;
  absl::StatusOr<EventRef> recorded = gpu_.record(task.caller.stream);
  if (!recorded.ok()) return task.end(GpuTask::End::kFailed, with_place(task, recorded.status()));
  task.inputs_ready = *std::move(recorded);
}

// The order of a rank's calls, and the watchdog's queries, rely on each task following the last.
absl::Status Dispatcher::follow_last_launch(const GpuTask& task) {
  const bool on_last_stream = task.on_callers_stream
                                  ? task.home != nullptr && task.home == last_home_
                                  : last_on_own_stream_;
  if (task.captured || on_last_stream) return absl::OkStatus();
  const std::shared_ptr<const GpuTask> last = last_launched_.lock();
  return has_left_device(last) ? absl::OkStatus() : last->done->block(stream_of(task));
}

void Dispatcher::launch(GpuTask& task, const Parts& parts) {
  if (!task.launching.load()) {
    const absl::Status ordered = follow_last_launch(task);
    if (!ordered.ok()) return task.end(GpuTask::End::kFailed, with_place(task, ordered));
  }
  {
    // Once a task has ended, the watchdog may publish it and its group may be destroyed.
    const std::lock_guard lock(task.mutex);
    if (task.ended()) return;
    task.launching.store(true);
  }
  // NVTX's own lazy start races between the ranks of one process.
  [[maybe_unused]] static const bool nvtx_started = (nvtxInitialize(nullptr), true);
  nvtxRangePushA(task.call().name.text);
  absl::Status outcome = connect(parts);
  if (outcome.ok() && task.split) outcome = split(task);
  if (outcome.ok()) outcome = enqueue(task, parts);
  nvtxRangePop();
  if (!outcome.ok()) watchdog_.fail_launch(task, with_place(task, outcome));
}

void Dispatcher::finish_launch(const std::shared_ptr<GpuTask>& shared) {
  GpuTask& task = *shared;
  // Record the event after a failure too, so that the memory is freed once the stream has drained.
  absl::StatusOr<EventRef> done = gpu_.record(stream_of(task));
  if (done.ok()) {
    task.done = *std::move(done);
  } else {
    task.end(GpuTask::End::kFailed, with_place(task, done.status()));
  }
  const bool runs = task.done && !task.captured;
  const EventRef none;
  for (const Ref<Memory>& memory : touched_) {
    GpuMemory::from(memory.get())->note_launch(Stream(task.caller.stream), runs ? task.done : none);
  }
  if (runs) {
    ++launches_;
    const auto unpinned = std::ranges::remove_if(
        task.pinned, [&](const auto& memory) { return memory->note_launch(order_, launches_); });
    task.pinned.erase(unpinned.begin(), unpinned.end());
  }
  // Drop storage before locking: freeing calls CUDA, which must not happen under a mutex that the
  // watchdog needs.
  task.drop_operands();
  touched_.clear();
  gpu_.cache().note_collective_launched();
  {
    const std::lock_guard lock(task.mutex);
    for (GpuTask::Part& part : task.parts) {
      part.transfer->reset(Pattern::kBarrier);
      // After a failure, the host queue may yet use the transfer.
      if (!part.starts_on_host) spare_transfers_.push_back(std::move(part.transfer));
    }
    if (!task.ended()) {
      task.on_stream.store(true);
      for (Completion* result : task.results) {
        if (result->consumers() == 0) result->drop_value();
      }
    }
    task.launched.store(true);
  }
  if (runs) {
    last_launched_ = shared;
    last_on_own_stream_ = !task.on_callers_stream;
    last_home_ = task.on_callers_stream ? std::move(task.home) : nullptr;
    watchdog_.add_running(shared);
  } else {
    using OnDevice = GpuTask::OnDevice;
    task.leave_device(gpu_, task.done ? OnDevice::kFinished : OnDevice::kUnknowable);
  }
}

absl::Status Dispatcher::connect(const Parts& parts) {
  Parts connecting;
  for (GpuTask::Part* part : parts) {
    if (part->connects && part->checked.load()) connecting.push_back(part);
  }
  // Connecting blocks, so all ranks take their pairs in one order: by lower rank, then by higher.
  std::ranges::sort(connecting, {}, [](const GpuTask::Part* part) { return part->route.peer; });
  for (GpuTask::Part* part : connecting) {
    if (part->comm->connected) continue;
    const ncclUniqueId& id = part->rank == 0 ? part->headers->own.id : part->peer_header().id;
    FUNCOL_RETURN_IF_ERROR(comms_.connect(*part->comm, id, part->rank, part->size));
  }
  return absl::OkStatus();
}

// A failed ncclCommSplit crashes the ranks that passed no colour. So a rank that needs no
// communicator passes a unique colour, and discards the result.
absl::Status Dispatcher::split(const GpuTask& task) {
  const std::shared_ptr<Comm>& parent = task.parts.front().comm;
  if (parent == nullptr) return absl::OkStatus();
  const auto& [group, color, rank] = *task.split;
  const CommCache::Key key{group != nullptr ? group : &task, std::nullopt};
  FUNCOL_RETURN_IF_ERROR(comms_.split(*parent, *comms_.add(key), color, rank));
  if (group == nullptr) comms_.discard(key);
  return absl::OkStatus();
}

absl::Status Dispatcher::enqueue(GpuTask& task, const Parts& parts) {
  CUstream stream = stream_of(task);
  if (task.inputs_ready) FUNCOL_RETURN_IF_ERROR(task.inputs_ready->block(stream));
  FUNCOL_RETURN_IF_ERROR(compose(task, parts));
  FUNCOL_RETURN_IF_ERROR(comms_.run(program_, stream));
  if (!task.captured) return absl::OkStatus();
  auto held = std::make_shared<std::vector<std::shared_ptr<const void>>>(task.pinned.begin(),
                                                                         task.pinned.end());
  for (const GpuTask::Part* part : parts) {
    if (part->comm != nullptr) held->push_back(part->comm->graphs);
  }
  return gpu_.keep_with_graph(stream, std::move(held));
}

// Runs each operation through all of its transfers, which allocates its results.
absl::Status Dispatcher::compose(GpuTask& task, const Parts& parts) {
  const std::lock_guard lock(task.mutex);
  if (task.ended()) return task.cause;
  const auto scratch = [&](int64_t bytes) -> absl::StatusOr<std::byte*> {
    FUNCOL_ASSIGN_OR_RETURN(
        std::shared_ptr<Allocation> memory,
        gpu_.cache().allocate(bytes, stream_of(task), point_of(task), task.captured));
    return task.pinned.emplace_back(std::move(memory))->block.data;
  };
  program_.clear();
  Composer composer(comms_.nccl(), program_, scratch);
  for (GpuTask::Part* part : parts) {
    const CommRank member{part->comm != nullptr ? part->comm->handle : nullptr, part->rank,
                          part->size};
    if (part->is_message_to_peer() && part->comm->messages[part->peer]++ == 0) {
      FUNCOL_RETURN_IF_ERROR(composer.add_first_contact(member, part->peer));
    }
    for (bool more = true; more;) {
      FUNCOL_RETURN_IF_ERROR(give_memory(task, *part));
      FUNCOL_RETURN_IF_ERROR(part->is_message()
                                 ? composer.add_message(*part->transfer, member, part->peer)
                                 : composer.add_collective(*part->transfer, member));
      FUNCOL_ASSIGN_OR_RETURN(more, part->operation->resume(*part->transfer));
    }
    part->launched = true;
  }
  return absl::OkStatus();
}

// Allocates the transfer's result, and pins all memory that the transfer touches.
absl::Status Dispatcher::give_memory(GpuTask& task, GpuTask::Part& part) {
  Transfer& transfer = *part.transfer;
  if (transfer.makes_result && transfer.receives(part.rank)) {
    FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> result,
                            transfer.result_bytes == 0
                                ? allocate_memory(0)
                                : GpuMemory::allocate(gpu_, transfer.result_bytes, stream_of(task),
                                                      point_of(task), task.captured, allocator_));
    if (GpuMemory* storage = GpuMemory::from(result.get())) {
      storage->use_as_result(Stream(task.caller.stream), task.outcome);
    }
    std::byte* data = result->data();
    transfer.set_result(std::move(result), data);
  }
  const auto pin = [&](Memory* memory) {
    GpuMemory* storage = GpuMemory::from(memory);
    if (storage == nullptr) return;
    task.pinned.push_back(storage->allocation());
    touched_.push_back(Ref<Memory>::share(memory));
  };
  for (const View& view : transfer.input.views()) pin(view.memory);
  pin(transfer.result.get());
  return absl::OkStatus();
}

}  // namespace funcol::detail::nccl
