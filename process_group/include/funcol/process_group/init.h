#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <memory>
#include <optional>
#include <string_view>

#include "funcol/process_group/allocator.h"
#include "funcol/process_group/device.h"
#include "funcol/process_group/process_group.h"
#include "funcol/process_group/store.h"

namespace funcol {

struct InitOptions {
  // If unset, from the launcher: RANK and WORLD_SIZE, or what mpirun, srun and others give.
  std::optional<int> rank = {};
  std::optional<int> size = {};
  // If unset, the TCP store at MASTER_ADDR and MASTER_PORT, served by the launcher or by rank 0.
  // On one host, mpirun, mpiexec and srun need neither variable.
  std::shared_ptr<Store> store = {};
  // The GPU that this rank works on, for which NCCL is then set up at once. If unset, that happens
  // at the first call on a CUDA tensor, for that tensor's GPU. Host tensors work either way.
  std::optional<Device> device = {};
  // For start-up and for every call. If unset, FUNCOL_TIMEOUT (such as "30s"), or else 10 minutes.
  std::optional<absl::Duration> timeout = {};
  // Allocates the results of collectives; funcol's own if unset.
  std::shared_ptr<Allocator> allocator = {};
  // If empty, FUNCOL_BACKEND, or else "auto".
  //   "auto"  Shared memory where ranks can share it, libfabric between hosts, and NCCL for GPUs.
  //   "shm"   One host. It refuses CUDA tensors.
  //   "net"   The network, even within a host. It refuses CUDA tensors.
  //   "nccl"  As "auto", but it needs a GPU: by default the local rank modulo their number.
  std::string_view backend = {};
  // A rank on another host is lost once it and its host have been silent this long. If unset,
  // FUNCOL_HEARTBEAT_LIMIT, or else 10 seconds.
  std::optional<absl::Duration> heartbeat_limit = {};
};

// Blocks until every rank has joined, and returns the group of all of them. With no options and
// no launcher's variables set, that is a world of one; a process that a launcher started among
// others joins them or fails. Each call makes a new world, so threads that call it must do so in
// one order on all ranks. An error names the setting that is wrong, or the ranks that died,
// disagreed or did not arrive in time.
absl::StatusOr<ProcessGroup> init(const InitOptions& options = {});

// As `init`, for a job whose failed ranks are restarted, as by `funcol run --max-restarts`. Every
// rank calls it when its process starts, and again after any failure. It first aborts, on all
// ranks, every group of the worlds that this process has joined with the same rank, size and
// `store`; their tensors stay valid. It then waits for a full world, also through further deaths.
// kDeadlineExceeded names the ranks that did not come, and the call may then be repeated.
// kFailedPrecondition means that no full world is possible, as when a rank has exited for good.
absl::StatusOr<ProcessGroup> rejoin(const InitOptions& options = {});

}  // namespace funcol
