#include "bench/direct_nccl.h"

#include <thread>

#include "base/deadline.h"
#include "base/status.h"
#include "nccl/gpu.h"
#include "nccl/native_types.h"
#include "nccl/nccl_api.h"

namespace funcol::tools::bench {
namespace {

using detail::nccl::CudaApi;
using detail::nccl::Gpu;
using detail::nccl::native;
using detail::nccl::native_op;
using detail::nccl::native_type;
using detail::nccl::NcclApi;

constexpr char kAction[] = "a direct NCCL call";

class Communicator final : public DirectNccl {
 public:
  Communicator(const NcclApi& nccl, const Gpu& gpu, const ProcessGroup& world,
               DeviceStream device_stream)
      : nccl_(nccl),
        scope_(gpu),
        cuda_(gpu.cuda()),
        world_(world),
        rank_(world.rank()),
        callers_stream_(native(device_stream.stream)) {}

  ~Communicator() override {
    if (comm_ != nullptr) {
      if (idle_ && settle(nccl_.ncclCommFinalize(comm_)).ok()) {
        nccl_.ncclCommDestroy(comm_);
      } else {
        nccl_.ncclCommAbort(comm_);
      }
    }
    if (inputs_ready_ != nullptr) cuda_.cuEventDestroy(inputs_ready_);
    if (finished_ != nullptr) cuda_.cuEventDestroy(finished_);
    if (stream_ != nullptr) cuda_.cuStreamDestroy(stream_);
  }

  absl::Status join() {
    FUNCOL_RETURN_IF_ERROR(
        check(cuda_.cuStreamCreateWithPriority(&stream_, CU_STREAM_NON_BLOCKING, /*priority=*/0)));
    FUNCOL_RETURN_IF_ERROR(check(cuda_.cuEventCreate(&inputs_ready_, CU_EVENT_DISABLE_TIMING)));
    FUNCOL_RETURN_IF_ERROR(check(cuda_.cuEventCreate(&finished_, CU_EVENT_DISABLE_TIMING)));
    ncclUniqueId id = {};
    if (rank_ == 0) FUNCOL_RETURN_IF_ERROR(nccl_.check(nccl_.ncclGetUniqueId(&id), kAction));
    const Buffer bytes = {&id, sizeof id, DType::kUInt8};
    FUNCOL_RETURN_IF_ERROR(world_.broadcast(bytes, bytes, /*root=*/0).wait());
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    FUNCOL_RETURN_IF_ERROR(
        settle(nccl_.ncclCommInitRankConfig(&comm_, world_.size(), id, rank_, &config)));
    idle_ = true;
    return absl::OkStatus();
  }

  bool supports(const SweepPoint& point) const override {
    return !point.reduces() || (native_type(point.dtype) && native_op(point.op));
  }

  absl::Status launch(const SweepPoint& point, const std::byte* input, std::byte* output) override {
    idle_ = false;
    FUNCOL_RETURN_IF_ERROR(order(callers_stream_, inputs_ready_, stream_));
    FUNCOL_RETURN_IF_ERROR(
        settle(point.reduces() ? reduce(point, input, output) : move(point, input, output)));
    return order(stream_, finished_, callers_stream_);
  }

  absl::Status drain() override {
    if (idle_) return absl::OkStatus();
    const detail::Deadline deadline(world_.timeout());
    CUresult result = CUDA_SUCCESS;
    while ((result = cuda_.cuEventQuery(finished_)) == CUDA_ERROR_NOT_READY) {
      FUNCOL_RETURN_IF_ERROR(nccl_.check(state(), kAction));
      FUNCOL_RETURN_IF_ERROR(pause(deadline));
    }
    idle_ = result == CUDA_SUCCESS;
    return check(result);
  }

 private:
  absl::Status check(CUresult result) const { return cuda_.check(result, kAction); }

  absl::Status order(CUstream first, CUevent event, CUstream second) const {
    FUNCOL_RETURN_IF_ERROR(check(cuda_.cuEventRecord(event, first)));
    return check(cuda_.cuStreamWaitEvent(second, event, 0));
  }

  ncclResult_t state() const {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t polled = nccl_.ncclCommGetAsyncError(comm_, &state);
    return polled == ncclSuccess ? state : polled;
  }

  absl::Status pause(const detail::Deadline& deadline) const {
    if (deadline.passed()) {
      return absl::DeadlineExceededError(
          detail::text(kAction, " did not finish in ", world_.timeout()));
    }
    std::this_thread::yield();
    return world_.status();
  }

  // With NCCL_COMM_BLOCKING=0, any call may return before it is done.
  absl::Status settle(ncclResult_t result) const {
    if (result == ncclSuccess) return absl::OkStatus();
    for (const detail::Deadline deadline(world_.timeout()); result == ncclInProgress;
         result = state()) {
      FUNCOL_RETURN_IF_ERROR(pause(deadline));
    }
    return nccl_.check(result, kAction);
  }

  ncclResult_t reduce(const SweepPoint& point, const void* input, void* output) const {
    const ncclDataType_t type = *native_type(point.dtype);
    const ncclRedOp_t op = *native_op(point.op);
    if (point.collective == Collective::kReduce) {
      return nccl_.ncclReduce(input, output, point.count, type, op, point.root, comm_, stream_);
    }
    const auto call =
        point.collective == Collective::kAllReduce ? nccl_.ncclAllReduce : nccl_.ncclReduceScatter;
    return call(input, output, point.count, type, op, comm_, stream_);
  }

  ncclResult_t move(const SweepPoint& point, const std::byte* input, std::byte* output) const {
    const Collective kind = point.collective;
    const size_t bytes = point.count * element_size(point.dtype);
    const NcclApi::Rooted rooted = kind == Collective::kBroadcast ? nccl_.ncclBroadcast
                                   : kind == Collective::kGather  ? nccl_.gather
                                   : kind == Collective::kScatter ? nccl_.scatter
                                                                  : nullptr;
    if (rooted != nullptr)
      return rooted(input, output, bytes, ncclUint8, point.root, comm_, stream_);
    const auto unrooted = kind == Collective::kAllGather        ? nccl_.ncclAllGather
                          : kind == Collective::kAllToAllSingle ? nccl_.all_to_all
                                                                : nullptr;
    if (unrooted != nullptr) return unrooted(input, output, bytes, ncclUint8, comm_, stream_);
    return send_and_receive(point, input, output, bytes);
  }

  // For the ring, and for gather, scatter and all-to-all before NCCL 2.28.
  ncclResult_t send_and_receive(const SweepPoint& point, const std::byte* input, std::byte* output,
                                size_t bytes) const {
    const auto flows = [&](int from, int to) {
      if (point.collective == Collective::kGather) return to == point.root;
      if (point.collective == Collective::kScatter) return from == point.root;
      return point.collective == Collective::kAllToAllSingle || to == (from + 1) % point.ranks;
    };
    const size_t input_step = point.input_in_parts() ? bytes : 0;
    const size_t output_step = point.output_in_parts() ? bytes : 0;
    ncclResult_t result = nccl_.ncclGroupStart();
    if (result != ncclSuccess) return result;
    for (int peer = 0; peer < point.ranks; ++peer) {
      if (result == ncclSuccess && flows(rank_, peer)) {
        result = nccl_.ncclSend(input + peer * input_step, bytes, ncclUint8, peer, comm_, stream_);
      }
      if (result == ncclSuccess && flows(peer, rank_)) {
        result =
            nccl_.ncclRecv(output + peer * output_step, bytes, ncclUint8, peer, comm_, stream_);
      }
    }
    const ncclResult_t ended = nccl_.ncclGroupEnd();
    return result == ncclSuccess ? ended : result;
  }

  const NcclApi& nccl_;
  // Held throughout, as a program that calls NCCL would, so that setting the context is not timed.
  Gpu::Scope scope_;
  const CudaApi& cuda_;
  ProcessGroup world_;
  int rank_;
  CUstream callers_stream_;
  CUstream stream_ = nullptr;
  CUevent inputs_ready_ = nullptr;
  CUevent finished_ = nullptr;
  ncclComm_t comm_ = nullptr;
  // Whether every NCCL call so far has finished without an error.
  bool idle_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DirectNccl>> DirectNccl::connect(const ProcessGroup& world,
                                                                DeviceStream device_stream) {
  FUNCOL_ASSIGN_OR_RETURN(const NcclApi* nccl, NcclApi::load());
  FUNCOL_ASSIGN_OR_RETURN(const Gpu* gpu, Gpu::get(device_stream.device));
  auto communicator = std::make_unique<Communicator>(*nccl, *gpu, world, device_stream);
  FUNCOL_RETURN_IF_ERROR(communicator->join());
  return communicator;
}

}  // namespace funcol::tools::bench
