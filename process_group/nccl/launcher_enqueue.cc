// Putting one planned job on its stream.
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "nccl/composer.h"
#include "nccl/gpu_memory.h"
#include "nccl/launcher.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {

void Launcher::launch(Job& job) {
  {
    // The watchdog publishes a job that has ended, and its group may then go.
    const std::lock_guard lock(job.mutex);
    if (job.ended()) return;
    gpu_.cache().collectives_in_flight.fetch_add(1, std::memory_order_relaxed);
    job.launching.store(true);
  }
  const Call& call = job.parts.front().operation->call();
  // NVTX's own lazy start races between the ranks of one process.
  [[maybe_unused]] static const bool nvtx_started = (nvtxInitialize(nullptr), true);
  nvtxRangePushA(call.name.text);
  CUstream stream = job.captured ? job.caller_stream : stream_;
  absl::Status outcome = connect(job);
  if (outcome.ok()) outcome = enqueue(job, stream);
  // Also after a failure, so that the memory comes back once the stream has drained.
  const absl::StatusOr<EventRef> done = gpu_.record(stream);
  outcome.Update(done.status());
  nvtxRangePop();

  if (done.ok()) job.done = *done;
  if (done.ok() && !job.captured) {
    last_done_ = *done;
    for (const Ref<Memory>& memory : touched_)
      GpuMemory::from(memory.get())->set_last_collective(*done);
  }
  if (!outcome.ok()) {
    job.end(Job::End::kFailed,
            with_context(outcome, text("rank ", job.world_rank, ", in ", call.name.text, " at ",
                                       call.where.file(), ":", call.where.line())));
    // The other ranks may have launched, and this rank's communicator may be in any state.
    links_.doom(job.cause);
  }
  job.drop_operands();
  touched_.clear();
  {
    const std::lock_guard lock(job.mutex);
    for (Job::Part& part : job.parts) part.transfer.reset(Pattern::kBarrier);
    if (!job.ended()) {
      job.on_stream.store(true);
      for (Completion* result : job.results) {
        if (result->consumers() == 0) result->drop_value();
      }
    }
    job.launched.store(true);
  }
  wake_engine();
}

absl::Status Launcher::connect(Job& job) {
  std::vector<Job::Part*> connecting;
  for (Job::Part& part : job.parts) {
    if (part.connects) connecting.push_back(&part);
  }
  // Connecting blocks, so all ranks take their pairs in one order: by sender, then by receiver.
  const auto ends = [&](const Job::Part* part) {
    return part->route.kind == Route::Kind::kSend ? std::pair(job.rank, part->route.peer)
                                                  : std::pair(part->route.peer, job.rank);
  };
  std::sort(connecting.begin(), connecting.end(),
            [&](auto* a, auto* b) { return ends(a) < ends(b); });
  for (Job::Part* part : connecting) {
    FUNCOL_RETURN_IF_ERROR(links_.connect(*part->link, part->id, part->rank, part->size));
  }
  const std::shared_ptr<Link>& parent = job.parts.front().link;
  if (!job.split || parent == nullptr) return absl::OkStatus();
  const auto& [group, color, rank] = *job.split;
  const std::shared_ptr<Link> child = group != nullptr ? links_.add({group, Route{}}) : nullptr;
  return links_.split(*parent, child.get(), color, rank);
}

absl::Status Launcher::enqueue(Job& job, CUstream stream) {
  if (job.inputs_ready != nullptr) FUNCOL_RETURN_IF_ERROR(job.inputs_ready->hold_up(stream));
  FUNCOL_RETURN_IF_ERROR(links_.run(program_, stream, [&] { return compose(job, stream); }));
  if (!job.captured) return absl::OkStatus();
  auto held = std::make_shared<std::vector<std::shared_ptr<const void>>>(job.pinned.begin(),
                                                                         job.pinned.end());
  for (const Job::Part& part : job.parts) {
    if (part.link != nullptr) held->push_back(part.link->graphs);
  }
  return gpu_.keep_with_graph(stream, std::move(held));
}

// Runs each operation to its end, which gives its results their storage.
absl::Status Launcher::compose(Job& job, CUstream stream) {
  const std::lock_guard lock(job.mutex);
  if (job.ended()) return job.cause;
  const auto scratch = [&](int64_t bytes) -> absl::StatusOr<std::byte*> {
    FUNCOL_ASSIGN_OR_RETURN(std::shared_ptr<Allocation> memory,
                            gpu_.cache().allocate(bytes, stream, job.caller_stream, job.captured));
    return job.pinned.emplace_back(std::move(memory))->block.data;
  };
  Composer composer(links_.nccl(), program_, scratch);
  for (Job::Part& part : job.parts) {
    if (part.link != nullptr) part.link->warm.insert(part.kind);
    const Seat seat{part.link != nullptr ? part.link->comm : nullptr, part.rank, part.size};
    for (bool more = true; more;) {
      FUNCOL_RETURN_IF_ERROR(give_memory(job, part, part.transfer, stream));
      FUNCOL_RETURN_IF_ERROR(part.route.kind == Route::Kind::kCollective
                                 ? composer.add_collective(part.transfer, seat)
                                 : composer.add_message(part.transfer, seat, part.peer));
      FUNCOL_ASSIGN_OR_RETURN(more, part.operation->resume(part.transfer));
    }
  }
  return absl::OkStatus();
}

// Allocates the transfer's result, and pins all that it touches.
absl::Status Launcher::give_memory(Job& job, const Job::Part& part, Transfer& transfer,
                                   CUstream stream) {
  if (transfer.makes_result && transfer.receives(part.rank)) {
    FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> result,
                            transfer.result_bytes == 0
                                ? allocate_memory(0)
                                : GpuMemory::allocate(gpu_, transfer.result_bytes, stream,
                                                      job.caller_stream, job.captured, allocator_));
    std::byte* data = result->data();
    transfer.set_result(std::move(result), data);
  }
  const auto pin = [&](Memory* memory) {
    GpuMemory* storage = GpuMemory::from(memory);
    if (storage == nullptr) return;
    storage->use_on(Stream(job.caller_stream));
    job.pinned.push_back(storage->allocation());
    touched_.push_back(Ref<Memory>::share(memory));
  };
  for (const View& view : transfer.input.views()) pin(view.memory);
  pin(transfer.result.get());
  return absl::OkStatus();
}

}  // namespace funcol::detail::nccl
