// Putting a Program on a stream.
#include "base/status.h"
#include "nccl/comm_cache.h"

namespace funcol::detail::nccl {
namespace {

ncclResult_t issue(const NcclApi& nccl, const NcclCall& call, CUstream stream) {
  const auto& [pattern, comm, in, out, count, rank, type, op] = call;
  switch (pattern) {
    case Pattern::kAllReduce:
      return nccl.ncclAllReduce(in, out, count, type, op, comm, stream);
    case Pattern::kReduce:
      return nccl.ncclReduce(in, out, count, type, op, rank, comm, stream);
    case Pattern::kReduceScatter:
      return nccl.ncclReduceScatter(in, out, count, type, op, comm, stream);
    case Pattern::kAllGather:
      return nccl.ncclAllGather(in, out, count, type, comm, stream);
    case Pattern::kBroadcast:
      return nccl.ncclBroadcast(in, out, count, type, rank, comm, stream);
    case Pattern::kAllToAll:
      return nccl.all_to_all(in, out, count, type, comm, stream);
    case Pattern::kGather:
      return nccl.gather(in, out, count, type, rank, comm, stream);
    case Pattern::kScatter:
      return nccl.scatter(in, out, count, type, rank, comm, stream);
    case Pattern::kPermute:
      return out == nullptr ? nccl.ncclSend(in, count, type, rank, comm, stream)
                            : nccl.ncclRecv(out, count, type, rank, comm, stream);
    case Pattern::kBarrier:
      break;
  }
  return ncclInvalidUsage;
}

bool accepted(ncclResult_t result) { return result == ncclSuccess || result == ncclInProgress; }

// Issues the calls as one NCCL group, and ends the group even after an error.
ncclResult_t issue_together(const NcclApi& nccl, const std::vector<NcclCall>& calls,
                            CUstream stream) {
  if (calls.size() == 1) return issue(nccl, calls.front(), stream);
  ncclResult_t result = nccl.ncclGroupStart();
  if (!accepted(result)) return result;
  for (size_t index = 0; index < calls.size() && accepted(result); ++index) {
    result = issue(nccl, calls[index], stream);
  }
  const ncclResult_t ended = nccl.ncclGroupEnd();
  return accepted(result) ? ended : result;
}

}  // namespace

absl::Status CommCache::run(const Program& program, CUstream stream) {
  for (const Program::Stage& stage : program.stages) {
    for (const auto& kernel : stage.kernels) {
      const auto* copy = std::get_if<Copy>(&kernel);
      FUNCOL_RETURN_IF_ERROR(copy != nullptr
                                 ? gpu_.kernels().copy(copy->source, copy->target, stream)
                                 : gpu_.kernels().fold(std::get<FoldParameters>(kernel), stream));
    }
    if (stage.calls.empty()) continue;
    FUNCOL_RETURN_IF_ERROR(call_nccl([&] {
      const ncclResult_t result = issue_together(nccl_, stage.calls, stream);
      // Nothing else may go on the stream until NCCL has really enqueued the calls.
      absl::Status outcome;
      for (const NcclCall& call : stage.calls) {
        if (outcome.ok()) outcome = settle(result, call.comm, "launching a collective");
      }
      return outcome;
    }));
  }
  return absl::OkStatus();
}

}  // namespace funcol::detail::nccl
