#include "bench/cuda_graph.h"

#include <thread>

#include "base/deadline.h"
#include "base/status.h"
#include "nccl/gpu.h"

namespace funcol::tools::bench {
namespace {

using detail::nccl::CudaApi;
using detail::nccl::Gpu;

class DriverGraph final : public CudaGraph {
 public:
  DriverGraph(Gpu& gpu, Stream stream)
      : gpu_(gpu), cuda_(gpu.cuda()), stream_(detail::nccl::native(stream)) {}

  ~DriverGraph() override {
    const Gpu::Scope scope(gpu_);
    if (executable_ != nullptr) cuda_.cuGraphExecDestroy(executable_);
    if (graph_ != nullptr) cuda_.cuGraphDestroy(graph_);
  }

  absl::Status record(absl::FunctionRef<absl::Status()> work) {
    const Gpu::Scope scope(gpu_);
    FUNCOL_RETURN_IF_ERROR(
        cuda_.check(cuda_.cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
                    "cuStreamBeginCapture"));
    absl::Status status = work();
    status.Update(cuda_.check(cuda_.cuStreamEndCapture(stream_, &graph_), "cuStreamEndCapture"));
    if (!status.ok()) return detail::with_context(status, "capturing a CUDA graph");
    return cuda_.check(cuda_.cuGraphInstantiateWithFlags(&executable_, graph_, 0),
                       "cuGraphInstantiateWithFlags");
  }

  absl::Status launch() override {
    const Gpu::Scope scope(gpu_);
    return cuda_.check(cuda_.cuGraphLaunch(executable_, stream_), "cuGraphLaunch");
  }

  absl::Status drain(const ProcessGroup& world) override {
    const Gpu::Scope scope(gpu_);
    FUNCOL_ASSIGN_OR_RETURN(const detail::nccl::EventRef end, gpu_.record(stream_));
    for (const detail::Deadline deadline(world.timeout()); !deadline.passed();) {
      FUNCOL_ASSIGN_OR_RETURN(const bool passed, end->passed());
      if (passed) return absl::OkStatus();
      FUNCOL_RETURN_IF_ERROR(world.status());
      std::this_thread::yield();
    }
    return absl::DeadlineExceededError(
        detail::text("the launches of a CUDA graph did not finish in ", world.timeout()));
  }

 private:
  Gpu& gpu_;
  const CudaApi& cuda_;
  CUstream stream_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CudaGraph>> CudaGraph::capture(
    DeviceStream device_stream, absl::FunctionRef<absl::Status()> work) {
  FUNCOL_ASSIGN_OR_RETURN(Gpu* const gpu, Gpu::get(device_stream.device));
  auto graph = std::make_unique<DriverGraph>(*gpu, device_stream.stream);
  FUNCOL_RETURN_IF_ERROR(graph->record(work));
  return graph;
}

}  // namespace funcol::tools::bench
