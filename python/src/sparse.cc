// The sum of sparse tensors: each rank gathers all entries, and adds up those that coincide.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>

#include <tuple>
#include <utility>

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
  auto call = [tensor,
               shape = c10::str(tensor.scalar_type(), tensor.sizes(), ", ", tensor.sparse_dim(),
                                " sparse dims"),
               indices = libtorch::from_torch(own._indices().detach()),
               values = libtorch::from_torch(own._values().detach())](const Context& on) {
    const AllGatherOptions uneven{.timeout = on.timeout, .uneven = true};
    // Its failure is the group's, and so that of the calls below.
    static_cast<void>(on.compare("sparse all_reduce", shape));
    const Future<Tensor> all_indices = all_gather_tensor(indices, 1, on.ranks, uneven, on.where);
    const Future<Tensor> all_values = all_gather_tensor(values, 0, on.ranks, uneven, on.where);
    return detail::FutureAccess::work(
        when_all(all_indices, all_values).then([tensor](std::tuple<Tensor, Tensor> gathered) {
          const at::AutoDispatchBelowADInplaceOrView guard;
          auto& [joined_indices, joined_values] = gathered;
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
