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

// The input, the weight, the bias and the result's gradient; null if there is none.
template <class Given>
using GivenOperands = std::array<const Given*, 4>;

absl::StatusOr<Value> value_of(const TensorOrError& operand, Stream stream) {
  FUNCOL_RETURN_IF_ERROR(operand.status());
  operand->use_on(stream);
  return Value(*operand);
}

absl::StatusOr<Value> value_of(const DTensorOperand& operand, Stream stream) {
  FUNCOL_ASSIGN_OR_RETURN(DTensor tensor, operand.wait_on(stream));
  return Value(std::move(tensor));
}

// The options that must be equal on all ranks, to follow the arguments.
std::string describe(const ProductOptions& /*options*/) { return {}; }
std::string describe(const ProductAdjointOptions& options) {
  return detail::text(options.input ? "" : ", no input gradient",
                      options.weight ? "" : ", no weight gradient");
}

template <class Given, class Options>
absl::StatusOr<Multiplication> prepare(const Multiplication::Request& request,
                                       const GivenOperands<Given>& given, const Options& options,
                                       MeshCall& on_mesh) {
  if constexpr (std::is_same_v<Given, DTensorOperand>) {
    for (const DTensorOperand* operand : given) {
      if (operand != nullptr) on_mesh.enter(*operand);
    }
  }
  std::array<std::optional<Value>, 4> values;
  for (size_t index = 0; index < given.size(); ++index) {
    if (given[index] == nullptr) continue;
    FUNCOL_ASSIGN_OR_RETURN(values[index], value_of(*given[index], options.stream));
  }
  absl::StatusOr<Multiplication> made =
      Multiplication::check(request, {*values[0], *values[1], values[2], values[3]},
                            {options.timeout, options.stream}, on_mesh);
  if (made.ok() && made->needs_comparing()) on_mesh.compare(made->arguments() + describe(options));
  return made;
}

// The ranks' comparison runs beside `compute`. Whatever fails, the call keeps its place.
template <class Result, class Given, class Options, class Compute>
absl::StatusOr<Result> run(const Multiplication::Request& request,
                           const GivenOperands<Given>& given, const Options& options,
                           Compute compute) {
  MeshCall on_mesh({detail::CallName(request.name), BufferOptions{options.timeout}, request.where});
  absl::StatusOr<Multiplication> multiplication = prepare(request, given, options, on_mesh);
  if (!multiplication.ok()) return on_mesh.refuse(multiplication.status());
  absl::StatusOr<Result> result = compute(*multiplication);
  absl::Status outcome = on_mesh.await_agreement();
  outcome.Update(result.status());
  if (!outcome.ok()) return on_mesh.refuse(outcome);
  return result;
}

template <class T, class Given>
absl::StatusOr<T> forward(const Multiplication::Request& request, const GivenOperands<Given>& given,
                          const ProductOptions& options) {
  return run<T>(request, given, options, [](Multiplication& multiplication) -> absl::StatusOr<T> {
    FUNCOL_ASSIGN_OR_RETURN(const Value result, multiplication.forward());
    return result.as<T>();
  });
}

template <class T>
absl::StatusOr<ProductGradients<T>> gradients_of(Multiplication& multiplication,
                                                 const ProductAdjointOptions& options,
                                                 bool has_bias) {
  ProductGradients<T> gradients;
  const auto keep = [](const absl::StatusOr<Value>& made, std::optional<T>& place) {
    if (made.ok()) place = made->as<T>();
    return made.status();
  };
  if (options.input) FUNCOL_RETURN_IF_ERROR(keep(multiplication.input_gradient(), gradients.input));
  if (options.weight) {
    FUNCOL_RETURN_IF_ERROR(keep(multiplication.weight_gradient(), gradients.weight));
  }
  if (has_bias) {
    FUNCOL_RETURN_IF_ERROR(keep(multiplication.bias_gradient(), gradients.bias));
  }
  return gradients;
}

template <class T, class Given>
absl::StatusOr<ProductGradients<T>> backward(const Multiplication::Request& request,
                                             const GivenOperands<Given>& given,
                                             const ProductAdjointOptions& options) {
  return run<ProductGradients<T>>(request, given, options, [&](Multiplication& multiplication) {
    return gradients_of<T>(multiplication, options, given[2] != nullptr);
  });
}

}  // namespace

absl::StatusOr<Tensor> mm(const TensorOrError& input, const TensorOrError& weight,
                          const ProductOptions& options, SourceLocation where) {
  return forward<Tensor, TensorOrError>({"mm", Form::kMm, {}, where}, {&input, &weight}, options);
}

absl::StatusOr<DTensor> mm(const DTensorOperand& input, const DTensorOperand& weight,
                           const ProductOptions& options, SourceLocation where) {
  return forward<DTensor, DTensorOperand>({"mm", Form::kMm, {}, where}, {&input, &weight}, options);
}

absl::StatusOr<Tensor> addmm(const TensorOrError& bias, const TensorOrError& input,
                             const TensorOrError& weight, const ProductOptions& options,
                             SourceLocation where) {
  return forward<Tensor, TensorOrError>({"addmm", Form::kMm, {}, where}, {&input, &weight, &bias},
                                        options);
}

absl::StatusOr<DTensor> addmm(const DTensorOperand& bias, const DTensorOperand& input,
                              const DTensorOperand& weight, const ProductOptions& options,
                              SourceLocation where) {
  return forward<DTensor, DTensorOperand>({"addmm", Form::kMm, {}, where}, {&input, &weight, &bias},
                                          options);
}

absl::StatusOr<Tensor> linear(const TensorOrError& input, const TensorOrError& weight,
                              const ProductOptions& options, SourceLocation where) {
  return forward<Tensor, TensorOrError>({"linear", Form::kLinear, {}, where}, {&input, &weight},
                                        options);
}

absl::StatusOr<DTensor> linear(const DTensorOperand& input, const DTensorOperand& weight,
                               const ProductOptions& options, SourceLocation where) {
  return forward<DTensor, DTensorOperand>({"linear", Form::kLinear, {}, where}, {&input, &weight},
                                          options);
}

absl::StatusOr<Tensor> linear(const TensorOrError& input, const TensorOrError& weight,
                              const TensorOrError& bias, const ProductOptions& options,
                              SourceLocation where) {
  return forward<Tensor, TensorOrError>({"linear", Form::kLinear, {}, where},
                                        {&input, &weight, &bias}, options);
}

absl::StatusOr<DTensor> linear(const DTensorOperand& input, const DTensorOperand& weight,
                               const DTensorOperand& bias, const ProductOptions& options,
                               SourceLocation where) {
  return forward<DTensor, DTensorOperand>({"linear", Form::kLinear, {}, where},
                                          {&input, &weight, &bias}, options);
}

absl::StatusOr<Tensor> grouped_mm(const TensorOrError& input, const TensorOrError& weight,
                                  Dims offsets, const ProductOptions& options,
                                  SourceLocation where) {
  return forward<Tensor, TensorOrError>({"grouped_mm", Form::kGrouped, offsets, where},
                                        {&input, &weight}, options);
}

absl::StatusOr<DTensor> grouped_mm(const DTensorOperand& input, const DTensorOperand& weight,
                                   Dims offsets, const ProductOptions& options,
                                   SourceLocation where) {
  return forward<DTensor, DTensorOperand>({"grouped_mm", Form::kGrouped, offsets, where},
                                          {&input, &weight}, options);
}

absl::StatusOr<ProductGradients<Tensor>> mm_adjoint(const TensorOrError& gradient,
                                                    const TensorOrError& input,
                                                    const TensorOrError& weight,
                                                    const ProductAdjointOptions& options,
                                                    SourceLocation where) {
  return backward<Tensor, TensorOrError>({"mm_adjoint", Form::kMm, {}, where},
                                         {&input, &weight, nullptr, &gradient}, options);
}

absl::StatusOr<ProductGradients<DTensor>> mm_adjoint(const DTensorOperand& gradient,
                                                     const DTensorOperand& input,
                                                     const DTensorOperand& weight,
                                                     const ProductAdjointOptions& options,
                                                     SourceLocation where) {
  return backward<DTensor, DTensorOperand>({"mm_adjoint", Form::kMm, {}, where},
                                           {&input, &weight, nullptr, &gradient}, options);
}

absl::StatusOr<ProductGradients<Tensor>> addmm_adjoint(
    const TensorOrError& gradient, const TensorOrError& bias, const TensorOrError& input,
    const TensorOrError& weight, const ProductAdjointOptions& options, SourceLocation where) {
  return backward<Tensor, TensorOrError>({"addmm_adjoint", Form::kMm, {}, where},
                                         {&input, &weight, &bias, &gradient}, options);
}

absl::StatusOr<ProductGradients<DTensor>> addmm_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& bias, const DTensorOperand& input,
    const DTensorOperand& weight, const ProductAdjointOptions& options, SourceLocation where) {
  return backward<DTensor, DTensorOperand>({"addmm_adjoint", Form::kMm, {}, where},
                                           {&input, &weight, &bias, &gradient}, options);
}

absl::StatusOr<ProductGradients<Tensor>> linear_adjoint(const TensorOrError& gradient,
                                                        const TensorOrError& input,
                                                        const TensorOrError& weight,
                                                        const ProductAdjointOptions& options,
                                                        SourceLocation where) {
  return backward<Tensor, TensorOrError>({"linear_adjoint", Form::kLinear, {}, where},
                                         {&input, &weight, nullptr, &gradient}, options);
}

absl::StatusOr<ProductGradients<DTensor>> linear_adjoint(const DTensorOperand& gradient,
                                                         const DTensorOperand& input,
                                                         const DTensorOperand& weight,
                                                         const ProductAdjointOptions& options,
                                                         SourceLocation where) {
  return backward<DTensor, DTensorOperand>({"linear_adjoint", Form::kLinear, {}, where},
                                           {&input, &weight, nullptr, &gradient}, options);
}

absl::StatusOr<ProductGradients<Tensor>> linear_adjoint(
    const TensorOrError& gradient, const TensorOrError& input, const TensorOrError& weight,
    const TensorOrError& bias, const ProductAdjointOptions& options, SourceLocation where) {
  return backward<Tensor, TensorOrError>({"linear_adjoint", Form::kLinear, {}, where},
                                         {&input, &weight, &bias, &gradient}, options);
}

absl::StatusOr<ProductGradients<DTensor>> linear_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& input, const DTensorOperand& weight,
    const DTensorOperand& bias, const ProductAdjointOptions& options, SourceLocation where) {
  return backward<DTensor, DTensorOperand>({"linear_adjoint", Form::kLinear, {}, where},
                                           {&input, &weight, &bias, &gradient}, options);
}

absl::StatusOr<ProductGradients<Tensor>> grouped_mm_adjoint(
    const TensorOrError& gradient, const TensorOrError& input, const TensorOrError& weight,
    Dims offsets, const ProductAdjointOptions& options, SourceLocation where) {
  return backward<Tensor, TensorOrError>({"grouped_mm_adjoint", Form::kGrouped, offsets, where},
                                         {&input, &weight, nullptr, &gradient}, options);
}

absl::StatusOr<ProductGradients<DTensor>> grouped_mm_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& input, const DTensorOperand& weight,
    Dims offsets, const ProductAdjointOptions& options, SourceLocation where) {
  return backward<DTensor, DTensorOperand>({"grouped_mm_adjoint", Form::kGrouped, offsets, where},
                                           {&input, &weight, nullptr, &gradient}, options);
}

}  // namespace funcol
