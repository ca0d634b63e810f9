// The sum of sparse tensors: each rank gathers all entries, and adds up those that coincide.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>

#include <tuple>
#include <utility>
#include <vector>

#include "backend.h"
#include "funcol/collectives.h"
#include "funcol/torch/conversion.h"

namespace funcol::python {

TorchBackend::WorkPointer TorchBackend::allreduce_sparse(Tensors& tensors,
                                                         const c10d::AllreduceOptions& options) {
  const at::Tensor& tensor = only(tensors);
  TORCH_CHECK_VALUE(tensor.is_sparse() && tensor.is_cpu(),
                    "funcol: this call takes a sparse COO tensor on the CPU");
  TORCH_CHECK_VALUE(options.reduceOp.op_ == c10d::ReduceOp::SUM,
                    "funcol: sparse tensors can only be summed");
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  const at::Tensor own = tensor.coalesce();
  std::vector<int64_t> no_rows = tensor.sizes().vec();
  no_rows.insert(no_rows.begin(), 0);

  auto call = [tensor, shape = libtorch::from_torch(at::empty(no_rows, own._values().options())),
               indices = libtorch::from_torch(own._indices().detach()),
               values = libtorch::from_torch(own._values().detach())](const Context& on) {
    const AllGatherOptions uneven{.timeout = on.timeout, .uneven = true};
    // Moves nothing, but has the ranks compare their tensors' shapes.
    const Future<Tensor> compared =
        all_gather_tensor(shape, 0, on.ranks, {.timeout = on.timeout}, on.where);
    const Future<Tensor> all_indices = all_gather_tensor(indices, 1, on.ranks, uneven, on.where);
    const Future<Tensor> all_values = all_gather_tensor(values, 0, on.ranks, uneven, on.where);
    return detail::FutureAccess::work(
        when_all(compared, all_indices, all_values)
            .then([tensor](std::tuple<Tensor, Tensor, Tensor> gathered) {
              const at::AutoDispatchBelowADInplaceOrView guard;
              auto& [nothing, joined_indices, joined_values] = gathered;
              const at::Tensor entries = at::_sparse_coo_tensor_unsafe(
                  libtorch::to_torch(std::move(joined_indices)),
                  libtorch::to_torch(std::move(joined_values)), tensor.sizes(), tensor.options());
              tensor.copy_(entries.coalesce());
            }));
  };
  return start(prepare(options.timeout),
               {c10d::OpType::_ALLREDUCE_SPARSE, "funcol:sparse_all_reduce", tensors, tensors},
               std::move(call));
}

}  // namespace funcol::python
