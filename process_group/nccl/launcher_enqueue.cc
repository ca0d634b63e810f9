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
namespace {

absl::Status with_place(const Job& job, const absl::Status& error) {
  const Call& call = job.call();
  return with_context(error, text("rank ", job.world_rank, ", in ", call.name.text, " at ",
                                  call.where.file(), ":", call.where.line()));
}

}  // namespace

void Launcher::launch(Job& job, const Parts& parts) {
  {
    // The watchdog publishes a job that has ended, and its group may then go.
    const std::lock_guard lock(job.mutex);
    if (job.ended()) return;
    job.launching.store(true);
  }
  // NVTX's own lazy start races between the ranks of one process.
  [[maybe_unused]] static const bool nvtx_started = (nvtxInitialize(nullptr), true);
  nvtxRangePushA(job.call().name.text);
  absl::Status outcome = connect(job, parts);
  if (outcome.ok() && job.split) outcome = split(job);
  if (outcome.ok()) outcome = enqueue(job, parts);
  nvtxRangePop();
  if (!outcome.ok()) watchdog_.fail_launch(job, with_place(job, outcome));
}

void Launcher::finish_launch(Job& job) {
  // Also after a failure, so that the memory comes back once the stream has drained.
  const absl::StatusOr<EventRef> done = gpu_.record(stream_of(job));
  if (!done.ok()) job.end(Job::End::kFailed, with_place(job, done.status()));

  if (done.ok()) job.done = *done;
  if (done.ok() && !job.captured) {
    for (const Ref<Memory>& memory : touched_) {
      GpuMemory::from(memory.get())->set_last_collective(*done);
    }
  }
  // In this order no storage is freed, which calls CUDA, under a mutex that the watchdog needs.
  job.drop_operands();
  touched_.clear();
  gpu_.cache().note_collective_launched();
  {
    const std::lock_guard lock(job.mutex);
    for (Job::Part& part : job.parts) part.transfer.reset(Pattern::kBarrier);
    if (!job.ended()) {
      job.on_stream.store(true);
      for (Completion* result : job.results) {
        if (result->consumers() == 0) result->drop_value();
      }
    }
    if (!done.ok() || job.captured) {
      job.on_device.store(done.ok() ? Job::OnDevice::kFinished : Job::OnDevice::kUnknowable);
    }
    job.launched.store(true);
  }
  wake_engine();
}

absl::Status Launcher::connect(const Job& job, const Parts& parts) {
  Parts connecting;
  for (Job::Part* part : parts) {
    if (part->connects && part->checked.load()) connecting.push_back(part);
  }
  // Connecting blocks, so all ranks take their pairs in one order.
  std::ranges::sort(connecting, {}, [&](const Job::Part* part) {
    return std::pair(std::min(job.rank, part->route.peer), std::max(job.rank, part->route.peer));
  });
  for (Job::Part* part : connecting) {
    if (part->link->connected) continue;
    const ncclUniqueId& id = part->rank == 0 ? part->told.id : part->heard_from_peer().id;
    FUNCOL_RETURN_IF_ERROR(links_.connect(*part->link, id, part->rank, part->size));
  }
  return absl::OkStatus();
}

// A split that fails crashes the ranks that gave it no colour. So a rank that needs no communicator
// takes a colour of its own, and drops what it gets.
absl::Status Launcher::split(const Job& job) {
  const std::shared_ptr<Link>& parent = job.parts.front().link;
  if (parent == nullptr) return absl::OkStatus();
  const auto& [group, color, rank] = *job.split;
  const Links::Key key{group != nullptr ? group : &job, std::nullopt};
  FUNCOL_RETURN_IF_ERROR(links_.split(*parent, *links_.add(key), color, rank));
  if (group == nullptr) links_.discard(key);
  return absl::OkStatus();
}

absl::Status Launcher::enqueue(Job& job, const Parts& parts) {
  CUstream stream = stream_of(job);
  if (job.inputs_ready != nullptr) FUNCOL_RETURN_IF_ERROR(job.inputs_ready->hold_up(stream));
  FUNCOL_RETURN_IF_ERROR(compose(job, parts));
  FUNCOL_RETURN_IF_ERROR(links_.run(program_, stream));
  if (!job.captured) return absl::OkStatus();
  auto held = std::make_shared<std::vector<std::shared_ptr<const void>>>(job.pinned.begin(),
                                                                         job.pinned.end());
  for (const Job::Part* part : parts) {
    if (part->link != nullptr) held->push_back(part->link->graphs);
  }
  return gpu_.keep_with_graph(stream, std::move(held));
}

// Runs each operation to its end, which gives its results their storage.
absl::Status Launcher::compose(Job& job, const Parts& parts) {
  const std::lock_guard lock(job.mutex);
  if (job.ended()) return job.cause;
  const auto scratch = [&](int64_t bytes) -> absl::StatusOr<std::byte*> {
    FUNCOL_ASSIGN_OR_RETURN(
        std::shared_ptr<Allocation> memory,
        gpu_.cache().allocate(bytes, stream_of(job), job.caller_stream, job.captured));
    return job.pinned.emplace_back(std::move(memory))->block.data;
  };
  program_.clear();
  Composer composer(links_.nccl(), program_, scratch);
  for (Job::Part* part : parts) {
    const Seat seat{part->link != nullptr ? part->link->comm : nullptr, part->rank, part->size};
    if (part->is_message() && part->link != nullptr && part->link->messages[part->peer]++ == 0) {
      FUNCOL_RETURN_IF_ERROR(composer.add_first_contact(seat, part->peer));
    }
    for (bool more = true; more;) {
      FUNCOL_RETURN_IF_ERROR(give_memory(job, *part));
      FUNCOL_RETURN_IF_ERROR(part->is_message()
                                 ? composer.add_message(part->transfer, seat, part->peer)
                                 : composer.add_collective(part->transfer, seat));
      FUNCOL_ASSIGN_OR_RETURN(more, part->operation->resume(part->transfer));
    }
    part->launched = true;
  }
  return absl::OkStatus();
}

// Allocates the transfer's result, and pins all that it touches.
absl::Status Launcher::give_memory(Job& job, Job::Part& part) {
  Transfer& transfer = part.transfer;
  if (transfer.makes_result && transfer.receives(part.rank)) {
    FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> result,
                            transfer.result_bytes == 0
                                ? allocate_memory(0)
                                : GpuMemory::allocate(gpu_, transfer.result_bytes, stream_of(job),
                                                      job.caller_stream, job.captured, allocator_));
    if (GpuMemory* storage = GpuMemory::from(result.get())) storage->add_sources({job.outcome});
    std::byte* data = result->data();
    transfer.set_result(std::move(result), data);
  }
  const auto pin = [&](Memory* memory) {
    GpuMemory* storage = GpuMemory::from(memory);
    if (storage == nullptr) return;
    storage->add_stream(Stream(job.caller_stream));
    job.pinned.push_back(storage->allocation());
    touched_.push_back(Ref<Memory>::share(memory));
  };
  for (const View& view : transfer.input.views()) pin(view.memory);
  pin(transfer.result.get());
  return absl::OkStatus();
}

}  // namespace funcol::detail::nccl
