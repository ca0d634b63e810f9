// The backend's collectives on dense tensors.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <climits>
#include <map>
#include <utility>

#include "backend.h"
#include "diagnostics/failure_cause.h"
#include "waiting.h"

namespace funcol::python {
namespace {

using c10d::OpType;
using Tensors = TorchBackend::Tensors;
using WorkPointer = TorchBackend::WorkPointer;

ReduceOp to_funcol(const c10d::ReduceOp& op) {
  using enum c10d::ReduceOp::RedOpType;
  switch (op.op_) {
    case SUM:
    case PREMUL_SUM:
      return ReduceOp::kSum;
    case AVG:
      return ReduceOp::kAvg;
    case PRODUCT:
      return ReduceOp::kProduct;
    case MIN:
      return ReduceOp::kMin;
    case MAX:
      return ReduceOp::kMax;
    case BAND:
      return ReduceOp::kBitAnd;
    case BOR:
      return ReduceOp::kBitOr;
    case BXOR:
      return ReduceOp::kBitXor;
    default:
      TORCH_CHECK_VALUE(false, "funcol: there is no reduction numbered ", int{op.op_});
  }
}

// Out of range stays out of range, for funcol to refuse.
int as_rank(int64_t rank) { return static_cast<int>(std::clamp<int64_t>(rank, INT_MIN, INT_MAX)); }

// Off the root, PyTorch passes no list.
const Tensors& only_list(const std::vector<Tensors>& lists) {
  static const Tensors none;
  TORCH_CHECK_VALUE(lists.size() <= 1, "funcol: a rank passes one list here, not ", lists.size());
  return lists.empty() ? none : lists[0];
}

void check_paired(const Tensors& outputs, const Tensors& inputs) {
  TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "funcol: there are ", inputs.size(),
                    " inputs but ", outputs.size(), " outputs");
}

// Such as "Float[4], Long[2]", with each tensor's number of elements.
std::string describe(c10::ArrayRef<at::Tensor> tensors) {
  return absl::StrJoin(tensors, ", ", [](std::string* out, const at::Tensor& tensor) {
    absl::StrAppend(out, c10::toString(tensor.scalar_type()), "[", tensor.numel(), "]");
  });
}

// The buffers of each form of call, with the input in place where funcol allows that.

struct Whole {
  ConstBuffer input;
  Buffer output;
};

Whole gathering(Operands& operands, const at::Tensor& output, const at::Tensor& input, int rank) {
  const Buffer all = operands.output(output);
  return {operands.input(input, address_of(all.data) + rank * input.nbytes()), all};
}

Whole scattering(Operands& operands, const at::Tensor& output, const at::Tensor& input, int rank) {
  const Buffer part = operands.output(output);
  return {operands.input(input, address_of(part.data) - rank * output.nbytes()), part};
}

struct ToList {
  ConstBuffer input;
  std::vector<Buffer> outputs;
};

ToList gathering(Operands& operands, const Tensors& outputs, const at::Tensor& input, size_t rank) {
  std::vector<Buffer> list;
  list.reserve(outputs.size());
  for (const at::Tensor& output : outputs) list.push_back(operands.output(output));
  return {operands.input(input, rank < list.size() ? address_of(list[rank].data) : 0),
          std::move(list)};
}

struct FromList {
  std::vector<ConstBuffer> inputs;
  Buffer output;
};

FromList scattering(Operands& operands, const at::Tensor& output, const Tensors& inputs,
                    size_t rank) {
  FromList buffers{{}, operands.output(output)};
  for (const at::Tensor& input : inputs) {
    const bool own = buffers.inputs.size() == rank;
    buffers.inputs.push_back(operands.input(input, own ? address_of(buffers.output.data) : 0));
  }
  return buffers;
}

// The elements of `buffer` for each rank. No splits mean equal shares of the tensor's rows.
std::vector<int64_t> counts_of(const ConstBuffer& buffer, const at::Tensor& tensor,
                               std::vector<int64_t> splits, int ranks) {
  c10d::checkSplitSizes(splits, tensor, ranks);
  const int64_t rows = tensor.size(0);
  if (splits.empty()) splits.assign(ranks, rows / ranks);
  for (int64_t& split : splits) split *= rows > 0 ? buffer.count / rows : 1;
  return splits;
}

// The ranks for want of which a call of `rank` got `error`. All are ranks of the world.
std::vector<int> missing_ranks(const absl::Status& error, int rank) {
  const detail::FailureCause cause = detail::cause_of(error);
  if (cause.is_loss() || cause.kind == detail::FailureCause::Kind::kLate) return cause.ranks;
  const auto own = std::ranges::find(cause.cycle, rank, &detail::FailureCause::Edge::waiting);
  return own != cause.cycle.end() ? std::vector{own->awaited} : std::vector<int>();
}

}  // namespace

BufferReduceOptions TorchBackend::Context::options(const c10d::ReduceOp& op) const {
  BufferReduceOptions reducing{.timeout = timeout, .owner = operands};
  if (op.op_ == c10d::ReduceOp::PREMUL_SUM) {
    const auto* factor = static_cast<const c10d::PreMulSumSupplement*>(op.supplement_.get());
    TORCH_CHECK_VALUE(factor != nullptr, "funcol: PREMUL_SUM needs a factor");
    reducing.premultiplier = factor->tensor_factor.defined() ? factor->tensor_factor.item<double>()
                                                             : factor->double_factor;
  }
  return reducing;
}

template <class Call>
WorkPointer TorchBackend::start_each(Context context, TorchWork::Description description,
                                     size_t count, Call call) {
  const bool single = description.inputs.size() == 1;
  const std::string inputs = single ? "" : describe(description.inputs);
  return start(
      std::move(context), std::move(description), [=, call = std::move(call)](const Context& on) {
        if (single) return call(on, 0);
        std::vector<Work> works{on.compare("coalesced", inputs)};
        for (size_t index = 0; index < count; ++index) works.push_back(call(on, index));
        return detail::continue_after(works, std::make_unique<detail::Completion>(), nullptr);
      });
}

WorkPointer TorchBackend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  Context context = prepare(options.timeout);
  const int root = as_rank(options.rootRank);
  const at::Tensor& tensor = only(tensors);
  // The root's tensor is only read, and may be one that cannot be written, such as an expanded one.
  const ConstBuffer input = root == getRank() ? context.operands->input(tensor) : ConstBuffer();
  const Buffer buffer = root == getRank()
                            ? Buffer{const_cast<void*>(input.data), input.count, input.dtype}
                            : context.operands->output(tensor);
  return start(std::move(context), {OpType::BROADCAST, "funcol:broadcast", tensors, tensors},
               [=](const Context& on) {
                 return on.ranks.broadcast(buffer, buffer, root, on.options(), on.where);
               });
}

WorkPointer TorchBackend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (only(tensors).is_sparse()) return allreduce_sparse(tensors, options);
  check_reducible(tensors[0]);
  Context context = prepare(options.timeout);
  auto call = [buffer = context.operands->in_place(tensors[0]), op = to_funcol(options.reduceOp),
               reducing = context.options(options.reduceOp)](const Context& on) {
    return on.ranks.all_reduce(buffer, buffer, op, reducing, on.where);
  };
  return start(std::move(context), {OpType::ALLREDUCE, "funcol:all_reduce", tensors, tensors},
               std::move(call));
}

WorkPointer TorchBackend::allreduce_coalesced(Tensors& tensors,
                                              const c10d::AllreduceCoalescedOptions& options) {
  Context context = prepare(options.timeout);
  std::map<c10::ScalarType, Tensors> by_dtype;
  for (const at::Tensor& tensor : tensors) {
    check_reducible(tensor);
    by_dtype[tensor.scalar_type()].push_back(tensor);
  }
  std::vector<Buffer> buffers;
  buffers.reserve(by_dtype.size());
  for (const auto& [dtype, alike] : by_dtype) buffers.push_back(context.operands->flattened(alike));
  auto call = [buffers, op = to_funcol(options.reduceOp),
               reducing = context.options(options.reduceOp)](const Context& on, size_t index) {
    return on.ranks.all_reduce(buffers[index], buffers[index], op, reducing, on.where);
  };
  return start_each(std::move(context),
                    {OpType::ALLREDUCE_COALESCED, "funcol:all_reduce", tensors, tensors},
                    buffers.size(), std::move(call));
}

WorkPointer TorchBackend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  check_reducible(only(tensors));
  Context context = prepare(options.timeout);
  auto call = [buffer = context.operands->in_place(tensors[0]), op = to_funcol(options.reduceOp),
               root = as_rank(options.rootRank),
               reducing = context.options(options.reduceOp)](const Context& on) {
    return on.ranks.reduce(buffer, buffer, op, root, reducing, on.where);
  };
  return start(std::move(context), {OpType::REDUCE, "funcol:reduce", tensors, tensors},
               std::move(call));
}

WorkPointer TorchBackend::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                                    const c10d::AllgatherOptions& options) {
  Context context = prepare(options.timeout);
  auto call = [buffers = gathering(*context.operands, only_list(outputs), only(inputs), getRank())](
                  const Context& on) {
    return on.ranks.all_gather(buffers.input, buffers.outputs, on.options(), on.where);
  };
  return start(std::move(context),
               {OpType::ALLGATHER, "funcol:all_gather", inputs, only_list(outputs)},
               std::move(call));
}

WorkPointer TorchBackend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                          const c10d::AllgatherOptions& options) {
  Context context = prepare(options.timeout);
  auto call = [buffers =
                   gathering(*context.operands, output, input, getRank())](const Context& on) {
    return on.ranks.all_gather(buffers.input, buffers.output, on.options(), on.where);
  };
  return start(std::move(context), {OpType::_ALLGATHER_BASE, "funcol:all_gather", input, {output}},
               std::move(call));
}

// `outputs` has a list for each rank, with a tensor for each input.
WorkPointer TorchBackend::allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) {
  Context context = prepare(options.timeout);
  Tensors results;
  for (const Tensors& list : outputs) {
    check_paired(list, inputs);
    results.insert(results.end(), list.begin(), list.end());
  }
  std::vector<ToList> buffers;
  for (size_t index = 0; index < inputs.size(); ++index) {
    Tensors from_each;
    for (const Tensors& list : outputs) from_each.push_back(list[index]);
    buffers.push_back(gathering(*context.operands, from_each, inputs[index], getRank()));
  }
  return start_each(std::move(context),
                    {OpType::ALLGATHER_COALESCED, "funcol:all_gather", inputs, results},
                    inputs.size(), [buffers](const Context& on, size_t index) {
                      return on.ranks.all_gather(buffers[index].input, buffers[index].outputs,
                                                 on.options(), on.where);
                    });
}

WorkPointer TorchBackend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                          const c10d::AllgatherOptions& options) {
  check_paired(outputs, inputs);
  Context context = prepare(options.timeout);
  std::vector<Whole> buffers(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    buffers[index] = gathering(*context.operands, outputs[index], inputs[index], getRank());
  }
  return start_each(std::move(context), {OpType::COALESCED, "funcol:all_gather", inputs, outputs},
                    inputs.size(), [buffers](const Context& on, size_t index) {
                      return on.ranks.all_gather(buffers[index].input, buffers[index].output,
                                                 on.options(), on.where);
                    });
}

WorkPointer TorchBackend::gather(std::vector<Tensors>& outputs, Tensors& inputs,
                                 const c10d::GatherOptions& options) {
  Context context = prepare(options.timeout);
  auto call = [buffers = gathering(*context.operands, only_list(outputs), only(inputs), getRank()),
               root = as_rank(options.rootRank)](const Context& on) {
    return on.ranks.gather(buffers.input, buffers.outputs, root, on.options(), on.where);
  };
  return start(std::move(context), {OpType::GATHER, "funcol:gather", inputs, only_list(outputs)},
               std::move(call));
}

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14
WorkPointer TorchBackend::gather_single(at::Tensor& output, at::Tensor& input,
                                        const c10d::GatherOptions& options) {
  Context context = prepare(options.timeout);
  const int root = as_rank(options.rootRank);
  const Whole buffers = root == getRank() ? gathering(*context.operands, output, input, root)
                                          : Whole{context.operands->input(input), {}};
  return start(std::move(context), {OpType::GATHER, "funcol:gather", input, {output}},
               [=](const Context& on) {
                 return on.ranks.gather(buffers.input, buffers.output, root, on.options(),
                                        on.where);
               });
}
#endif

WorkPointer TorchBackend::scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                                  const c10d::ScatterOptions& options) {
  Context context = prepare(options.timeout);
  auto call = [buffers = scattering(*context.operands, only(outputs), only_list(inputs), getRank()),
               root = as_rank(options.rootRank)](const Context& on) {
    return on.ranks.scatter(buffers.inputs, buffers.output, root, on.options(), on.where);
  };
  return start(std::move(context), {OpType::SCATTER, "funcol:scatter", only_list(inputs), outputs},
               std::move(call));
}

WorkPointer TorchBackend::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                                         const c10d::ReduceScatterOptions& options) {
  check_reducible(only(outputs));
  Context context = prepare(options);
  auto call = [buffers = scattering(*context.operands, outputs[0], only_list(inputs), getRank()),
               op = to_funcol(options.reduceOp),
               reducing = context.options(options.reduceOp)](const Context& on) {
    return on.ranks.reduce_scatter(buffers.inputs, buffers.output, op, reducing, on.where);
  };
  return start(std::move(context),
               {OpType::REDUCE_SCATTER, "funcol:reduce_scatter", only_list(inputs), outputs},
               std::move(call));
}

WorkPointer TorchBackend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                               const c10d::ReduceScatterOptions& options) {
  check_reducible(input);
  Context context = prepare(options);
  auto call = [buffers = scattering(*context.operands, output, input, getRank()),
               op = to_funcol(options.reduceOp),
               reducing = context.options(options.reduceOp)](const Context& on) {
    return on.ranks.reduce_scatter(buffers.input, buffers.output, op, reducing, on.where);
  };
  return start(std::move(context),
               {OpType::_REDUCE_SCATTER_BASE, "funcol:reduce_scatter", input, {output}},
               std::move(call));
}

WorkPointer TorchBackend::reduce_scatter_tensor_coalesced(
    Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& options) {
  check_paired(outputs, inputs);
  Context context = prepare(options);
  std::vector<Whole> buffers(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    check_reducible(inputs[index]);
    buffers[index] = scattering(*context.operands, outputs[index], inputs[index], getRank());
  }
  auto call = [buffers, op = to_funcol(options.reduceOp),
               reducing = context.options(options.reduceOp)](const Context& on, size_t index) {
    return on.ranks.reduce_scatter(buffers[index].input, buffers[index].output, op, reducing,
                                   on.where);
  };
  return start_each(std::move(context),
                    {OpType::COALESCED, "funcol:reduce_scatter", inputs, outputs}, inputs.size(),
                    std::move(call));
}

// Always with counts, since PyTorch lets only some of the ranks give splits.
WorkPointer TorchBackend::alltoall_base(at::Tensor& output, at::Tensor& input,
                                        std::vector<int64_t>& output_splits,
                                        std::vector<int64_t>& input_splits,
                                        const c10d::AllToAllOptions& options) {
  Context context = prepare(options.timeout);
  const Buffer to = context.operands->output(output);
  const ConstBuffer from = context.operands->input(input);
  BufferAllToAllOptions counted{.timeout = context.timeout,
                                .input_counts = counts_of(from, input, input_splits, getSize()),
                                .output_counts = counts_of(to, output, output_splits, getSize()),
                                .owner = context.operands};
  return start(std::move(context), {OpType::ALLTOALL_BASE, "funcol:all_to_all", input, {output}},
               [from, to, counted = std::move(counted)](const Context& on) {
                 return on.ranks.all_to_all(from, to, counted, on.where);
               });
}

WorkPointer TorchBackend::alltoall(Tensors& outputs, Tensors& inputs,
                                   const c10d::AllToAllOptions& options) {
  Context context = prepare(options.timeout);
  std::vector<Buffer> to;
  std::vector<ConstBuffer> from;
  for (const at::Tensor& output : outputs) to.push_back(context.operands->output(output));
  for (const at::Tensor& input : inputs) from.push_back(context.operands->input(input));
  return start(std::move(context), {OpType::ALLTOALL, "funcol:all_to_all", inputs, outputs},
               [from, to](const Context& on) {
                 return on.ranks.all_to_all(from, to, on.options(), on.where);
               });
}

WorkPointer TorchBackend::barrier(const c10d::BarrierOptions& options) {
  return start(prepare(options.timeout), {OpType::BARRIER, "funcol:barrier"},
               [](const Context& on) { return on.ranks.barrier(on.options(), on.where); });
}

// Any of funcol's barriers names every rank that is missing, on every rank. The first words are
// those that PyTorch's manual gives.
void TorchBackend::monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) {
  const absl::Status status = static_cast<TorchWork&>(*barrier(options)).outcome();
  if (status.ok()) return;
  const std::vector<int> missing = missing_ranks(status, group_->ranks().world_ranks()[getRank()]);
  if (missing.empty()) throw backend_error(status, group_->note());
  const std::string who = wait_all_ranks ? c10::str("Ranks ", absl::StrJoin(missing, ", "))
                                         : c10::str("Rank ", missing.front());
  throw backend_error(
      {status.code(),
       c10::str(who, " failed to pass monitoredBarrier: ", std::string(status.message()))},
      group_->note());
}

}  // namespace funcol::python
