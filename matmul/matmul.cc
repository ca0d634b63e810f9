// Every product, on tensors or DTensors, becomes a Multiplication.
#include "funcol/matmul.h"

#include <array>
#include <string>
#include <type_traits>
#include <utility>

#include "base/status.h"
#include "multiplication.h"

namespace funcol {
namespace {

using detail::Form;
using detail::MeshCall;
using detail::Multiplication;
using detail::Value;

template <class Given>
using ResultOf = std::conditional_t<std::is_same_v<Given, DTensorOperand>, DTensor, Tensor>;

absl::StatusOr<Value> value_of(const TensorOrError& operand, Stream stream) {
  FUNCOL_RETURN_IF_ERROR(operand.status());
  operand->use_on(stream);
  return Value(*operand);
}

absl::StatusOr<Value> value_of(const DTensorOperand& operand, Stream stream) {
  FUNCOL_ASSIGN_OR_RETURN(DTensor tensor, operand.wait_on(stream));
  return Value(std::move(tensor));
}

template <class T>
T result_as(const Value& value) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return value.piece;
  } else {
    return *value.spread;
  }
}

// The ranks' comparison runs beside `compute`. Whatever fails, the call keeps its place.
// `given` has the input, the weight, the bias and the result's gradient, or null for none.
// `choices` describes the options that must be equal on all ranks.
template <class Result, class Given, class Compute>
absl::StatusOr<Result> run(const Multiplication::Request& request,
                           const std::array<const Given*, 4>& given, const ProductOptions& options,
                           const std::string& choices, Compute compute) {
  MeshCall on_mesh({detail::CallName(request.name), BufferOptions{options.timeout}, request.where});
  if constexpr (std::is_same_v<Given, DTensorOperand>) {
    for (const DTensorOperand* operand : given) {
      if (operand != nullptr) on_mesh.enter(*operand);
    }
  }
  std::array<std::optional<Value>, 4> values;
  for (size_t index = 0; index < given.size(); ++index) {
    if (given[index] == nullptr) continue;
    absl::StatusOr<Value> value = value_of(*given[index], options.stream);
    if (!value.ok()) return on_mesh.refuse(value.status());
    values[index] = *std::move(value);
  }
  Multiplication product(request, options, on_mesh, *std::move(values[0]), *std::move(values[1]),
                         std::move(values[2]), std::move(values[3]));
  if (const absl::Status checked = product.check(); !checked.ok()) return on_mesh.refuse(checked);
  if (product.needs_comparing()) on_mesh.compare(product.arguments() + choices);
  absl::StatusOr<Result> result = compute(product);
  absl::Status outcome = on_mesh.await_agreement();
  outcome.Update(result.status());
  if (!outcome.ok()) return on_mesh.refuse(outcome);
  return result;
}

template <class Given, class T = ResultOf<Given>>
absl::StatusOr<T> forward(const Multiplication::Request& request, const ProductOptions& options,
                          const Given& input, const Given& weight, const Given* bias = nullptr) {
  const auto compute = [](Multiplication& product) -> absl::StatusOr<T> {
    FUNCOL_ASSIGN_OR_RETURN(const Value result, product.forward());
    return result_as<T>(result);
  };
  return run<T, Given>(request, {&input, &weight, bias}, options, "", compute);
}

template <class Given, class T = ResultOf<Given>>
absl::StatusOr<ProductGradients<T>> backward(const Multiplication::Request& request,
                                             const ProductAdjointOptions& options,
                                             const Given& gradient, const Given& input,
                                             const Given& weight, const Given* bias = nullptr) {
  const auto compute = [&](Multiplication& product) -> absl::StatusOr<ProductGradients<T>> {
    ProductGradients<T> gradients;
    const auto keep = [](const absl::StatusOr<Value>& made, std::optional<T>& place) {
      if (made.ok()) place = result_as<T>(*made);
      return made.status();
    };
    if (options.input) FUNCOL_RETURN_IF_ERROR(keep(product.input_gradient(), gradients.input));
    if (options.weight) FUNCOL_RETURN_IF_ERROR(keep(product.weight_gradient(), gradients.weight));
    if (bias != nullptr) FUNCOL_RETURN_IF_ERROR(keep(product.bias_gradient(), gradients.bias));
    return gradients;
  };
  std::string choices = options.input ? "" : ", no input gradient";
  if (!options.weight) choices += ", no weight gradient";
  return run<ProductGradients<T>, Given>(request, {&input, &weight, bias, &gradient},
                                         {options.timeout, options.stream}, choices, compute);
}

}  // namespace

absl::StatusOr<Tensor> mm(const TensorOrError& input, const TensorOrError& weight,
                          const ProductOptions& options, SourceLocation where) {
  return forward({"mm", Form::kMm, {}, where}, options, input, weight);
}

absl::StatusOr<DTensor> mm(const DTensorOperand& input, const DTensorOperand& weight,
                           const ProductOptions& options, SourceLocation where) {
  return forward({"mm", Form::kMm, {}, where}, options, input, weight);
}

absl::StatusOr<Tensor> addmm(const TensorOrError& bias, const TensorOrError& input,
                             const TensorOrError& weight, const ProductOptions& options,
                             SourceLocation where) {
  return forward({"addmm", Form::kMm, {}, where}, options, input, weight, &bias);
}

absl::StatusOr<DTensor> addmm(const DTensorOperand& bias, const DTensorOperand& input,
                              const DTensorOperand& weight, const ProductOptions& options,
                              SourceLocation where) {
  return forward({"addmm", Form::kMm, {}, where}, options, input, weight, &bias);
}

absl::StatusOr<Tensor> linear(const TensorOrError& input, const TensorOrError& weight,
                              const ProductOptions& options, SourceLocation where) {
  return forward({"linear", Form::kLinear, {}, where}, options, input, weight);
}

absl::StatusOr<DTensor> linear(const DTensorOperand& input, const DTensorOperand& weight,
                               const ProductOptions& options, SourceLocation where) {
  return forward({"linear", Form::kLinear, {}, where}, options, input, weight);
}

absl::StatusOr<Tensor> linear(const TensorOrError& input, const TensorOrError& weight,
                              const TensorOrError& bias, const ProductOptions& options,
                              SourceLocation where) {
  return forward({"linear", Form::kLinear, {}, where}, options, input, weight, &bias);
}

absl::StatusOr<DTensor> linear(const DTensorOperand& input, const DTensorOperand& weight,
                               const DTensorOperand& bias, const ProductOptions& options,
                               SourceLocation where) {
  return forward({"linear", Form::kLinear, {}, where}, options, input, weight, &bias);
}

absl::StatusOr<Tensor> bmm(const TensorOrError& input, const TensorOrError& weight,
                           const ProductOptions& options, SourceLocation where) {
  return forward({"bmm", Form::kBatched, {}, where}, options, input, weight);
}

absl::StatusOr<DTensor> bmm(const DTensorOperand& input, const DTensorOperand& weight,
                            const ProductOptions& options, SourceLocation where) {
  return forward({"bmm", Form::kBatched, {}, where}, options, input, weight);
}

absl::StatusOr<Tensor> grouped_mm(const TensorOrError& input, const TensorOrError& weight,
                                  Dims offsets, const ProductOptions& options,
                                  SourceLocation where) {
  return forward({"grouped_mm", Form::kGrouped, offsets, where}, options, input, weight);
}

absl::StatusOr<DTensor> grouped_mm(const DTensorOperand& input, const DTensorOperand& weight,
                                   Dims offsets, const ProductOptions& options,
                                   SourceLocation where) {
  return forward({"grouped_mm", Form::kGrouped, offsets, where}, options, input, weight);
}

absl::StatusOr<ProductGradients<Tensor>> mm_adjoint(const TensorOrError& gradient,
                                                    const TensorOrError& input,
                                                    const TensorOrError& weight,
                                                    const ProductAdjointOptions& options,
                                                    SourceLocation where) {
  return backward({"mm_adjoint", Form::kMm, {}, where}, options, gradient, input, weight);
}

absl::StatusOr<ProductGradients<DTensor>> mm_adjoint(const DTensorOperand& gradient,
                                                     const DTensorOperand& input,
                                                     const DTensorOperand& weight,
                                                     const ProductAdjointOptions& options,
                                                     SourceLocation where) {
  return backward({"mm_adjoint", Form::kMm, {}, where}, options, gradient, input, weight);
}

absl::StatusOr<ProductGradients<Tensor>> addmm_adjoint(
    const TensorOrError& gradient, const TensorOrError& bias, const TensorOrError& input,
    const TensorOrError& weight, const ProductAdjointOptions& options, SourceLocation where) {
  return backward({"addmm_adjoint", Form::kMm, {}, where}, options, gradient, input, weight, &bias);
}

absl::StatusOr<ProductGradients<DTensor>> addmm_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& bias, const DTensorOperand& input,
    const DTensorOperand& weight, const ProductAdjointOptions& options, SourceLocation where) {
  return backward({"addmm_adjoint", Form::kMm, {}, where}, options, gradient, input, weight, &bias);
}

absl::StatusOr<ProductGradients<Tensor>> linear_adjoint(const TensorOrError& gradient,
                                                        const TensorOrError& input,
                                                        const TensorOrError& weight,
                                                        const ProductAdjointOptions& options,
                                                        SourceLocation where) {
  return backward({"linear_adjoint", Form::kLinear, {}, where}, options, gradient, input, weight);
}

absl::StatusOr<ProductGradients<DTensor>> linear_adjoint(const DTensorOperand& gradient,
                                                         const DTensorOperand& input,
                                                         const DTensorOperand& weight,
                                                         const ProductAdjointOptions& options,
                                                         SourceLocation where) {
  return backward({"linear_adjoint", Form::kLinear, {}, where}, options, gradient, input, weight);
}

absl::StatusOr<ProductGradients<Tensor>> linear_adjoint(
    const TensorOrError& gradient, const TensorOrError& input, const TensorOrError& weight,
    const TensorOrError& bias, const ProductAdjointOptions& options, SourceLocation where) {
  return backward({"linear_adjoint", Form::kLinear, {}, where}, options, gradient, input, weight,
                  &bias);
}

absl::StatusOr<ProductGradients<DTensor>> linear_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& input, const DTensorOperand& weight,
    const DTensorOperand& bias, const ProductAdjointOptions& options, SourceLocation where) {
  return backward({"linear_adjoint", Form::kLinear, {}, where}, options, gradient, input, weight,
                  &bias);
}

absl::StatusOr<ProductGradients<Tensor>> bmm_adjoint(const TensorOrError& gradient,
                                                     const TensorOrError& input,
                                                     const TensorOrError& weight,
                                                     const ProductAdjointOptions& options,
                                                     SourceLocation where) {
  return backward({"bmm_adjoint", Form::kBatched, {}, where}, options, gradient, input, weight);
}

absl::StatusOr<ProductGradients<DTensor>> bmm_adjoint(const DTensorOperand& gradient,
                                                      const DTensorOperand& input,
                                                      const DTensorOperand& weight,
                                                      const ProductAdjointOptions& options,
                                                      SourceLocation where) {
  return backward({"bmm_adjoint", Form::kBatched, {}, where}, options, gradient, input, weight);
}

absl::StatusOr<ProductGradients<Tensor>> grouped_mm_adjoint(
    const TensorOrError& gradient, const TensorOrError& input, const TensorOrError& weight,
    Dims offsets, const ProductAdjointOptions& options, SourceLocation where) {
  return backward({"grouped_mm_adjoint", Form::kGrouped, offsets, where}, options, gradient, input,
                  weight);
}

absl::StatusOr<ProductGradients<DTensor>> grouped_mm_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& input, const DTensorOperand& weight,
    Dims offsets, const ProductAdjointOptions& options, SourceLocation where) {
  return backward({"grouped_mm_adjoint", Form::kGrouped, offsets, where}, options, gradient, input,
                  weight);
}

}  // namespace funcol
