// Not part of the API. The one autograd function behind funcol/torch.h.
#pragma once

#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include <functional>
#include <utility>

#include "funcol/future.h"
#include "funcol/operand.h"
#include "funcol/torch/conversion.h"

namespace funcol::libtorch::detail {

// Starts a collective that reads its operand after the work on a stream.
using Start = std::function<Future<Tensor>(Operand, Stream)>;

inline at::Tensor run(const Start& start, const at::Tensor& x) {
  const bool on_gpu = x.defined() && x.is_cuda();
  const Stream stream = on_gpu ? current_stream(x.device()) : Stream();
  // A tensor that cannot be borrowed refuses the call, so the other ranks hear of it.
  Future<Tensor> future = start(borrow(x), stream);
  // Either wait lets torch write `x` again. The future's share of the result would force a copy.
  Tensor result = value_or_throw(on_gpu ? future.wait_on(stream) : std::move(future).wait());
  future = {};
  if (!result.is_meta()) return to_torch(std::move(result));
  return at::zeros({result.shape().data(), result.shape().size()}, options_of(result));
}

struct CallAndAdjoint final : ::torch::CustomClassHolder {
  CallAndAdjoint(Start its_call, Start its_adjoint)
      : call(std::move(its_call)), adjoint(std::move(its_adjoint)) {}

  Start call;
  Start adjoint;
};

inline at::Tensor differentiable(const at::Tensor& x, Start call, Start adjoint);

struct Collective : ::torch::autograd::Function<Collective> {
  static at::Tensor forward(::torch::autograd::AutogradContext* context, const at::Tensor& x,
                            const c10::intrusive_ptr<CallAndAdjoint>& calls) {
    at::Tensor result = run(calls->call, x);
    context->saved_data["calls"] = c10::IValue::make_capsule(calls);
    context->saved_data["shape"] = x.sizes();
    return result;
  }

  static ::torch::autograd::variable_list backward(
      ::torch::autograd::AutogradContext* context,
      const ::torch::autograd::variable_list& gradients) {
    const auto calls = c10::static_intrusive_pointer_cast<CallAndAdjoint>(
        context->saved_data["calls"].toCapsule());
    // A call is its adjoint's adjoint, which gives the higher derivatives.
    const at::Tensor gradient = differentiable(gradients[0], calls->adjoint, calls->call);
    // A gather takes a 0-d tensor for one of shape [1].
    return {gradient.reshape(context->saved_data["shape"].toIntVector()), at::Tensor()};
  }
};

inline at::Tensor differentiable(const at::Tensor& x, Start call, Start adjoint) {
  // Torch refuses a forward-mode tangent, which would otherwise be lost.
  if (!is_differentiated(x)) return run(call, x);
  return Collective::apply(
      x, c10::make_intrusive<CallAndAdjoint>(std::move(call), std::move(adjoint)));
}

}  // namespace funcol::libtorch::detail
