// PyTorch's functional collectives, with their results in funcol's memory. On any other backend's
// group, the operators stay as they are.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <numeric>
#include <string_view>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <utility>
#include <vector>

#include "backend.h"
#include "heap.h"

namespace funcol::python {
namespace {

using torch::jit::Stack;

// An operator's arguments, which differ between releases of torch, by name.
class Arguments {
 public:
  Arguments(const c10::OperatorHandle& op, Stack& stack) : op_(op), stack_(stack) {}

  const c10::IValue& operator[](const char* name) const {
    const c10::FunctionSchema& schema = op_.schema();
    return stack_[stack_.size() - schema.arguments().size() +
                  schema.argumentIndexWithName(name).value()];
  }
  c10::intrusive_ptr<c10d::ProcessGroup> group() const {
    const c10::IValue& given = (*this)["group_name"];
    return given.isString()
               ? c10d::resolve_process_group(given.toStringRef())
               : c10::static_intrusive_pointer_cast<c10d::ProcessGroup>(given.toCapsule());
  }
  // Whether the group is funcol's, and the input needs none of torch's special cases.
  bool are_ours() const {
    const at::Tensor& input = (*this)["input"].toTensor();
    if (!input.is_cpu() || input.is_complex() || input.dim() == 0 || !input.is_contiguous())
      return false;
    const c10::intrusive_ptr<c10d::ProcessGroup> ranks = group();
    return std::ranges::count(ranks->getDeviceTypes(), c10::kCPU, &c10::Device::type) > 0 &&
           ranks->getBackend(c10::kCPU)->getBackendName() == kBackendName;
  }
  void call_torchs_own() const {
    op_.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, stack_);
  }
  // Calls the operator whose name has `suffix`, with `tensor` as its argument `name`, and with
  // those of the other arguments that it takes.
  void call_variant(const char* suffix, std::string_view name, const at::Tensor& tensor) const {
    const c10::OperatorHandle variant =
        c10::Dispatcher::singleton().findSchemaOrThrow((op_.schema().name() + suffix).c_str(), "");
    Stack passed;
    for (const c10::Argument& argument : variant.schema().arguments()) {
      passed.push_back(argument.name() == name ? c10::IValue(tensor)
                                               : (*this)[argument.name().c_str()]);
    }
    variant.callBoxed(passed);
    finish(passed.at(0).toTensor());
  }
  void finish(at::Tensor result) const {
    torch::jit::drop(stack_, op_.schema().arguments().size());
    stack_.emplace_back(std::move(result));
  }

 private:
  const c10::OperatorHandle& op_;
  Stack& stack_;
};

// The copy lets the caller write the input at once, as torch's own operators do.
void on_a_copy(const c10::OperatorHandle& op, Stack* stack) {
  const Arguments arguments(op, *stack);
  if (!arguments.are_ours()) return arguments.call_torchs_own();
  const at::Tensor& input = arguments["input"].toTensor();
  arguments.call_variant("_", "input", empty_in_heap(input.sizes(), input).copy_(input));
}

template <bool kGathers>
void into_a_result(const c10::OperatorHandle& op, Stack* stack) {
  const Arguments arguments(op, *stack);
  const int64_t ranks = arguments["group_size"].toInt();
  if (ranks < 1 || !arguments.are_ours()) return arguments.call_torchs_own();
  const at::Tensor& input = arguments["input"].toTensor();
  std::vector<int64_t> shape = input.sizes().vec();
  shape[0] = kGathers ? shape[0] * ranks : shape[0] / ranks;
  arguments.call_variant("_out", "out", empty_in_heap(shape, input));
}

// Torch has no variant of this operator that takes an output.
void all_to_all_single(const c10::OperatorHandle& op, Stack* stack) {
  const Arguments arguments(op, *stack);
  if (!arguments.are_ours()) return arguments.call_torchs_own();
  at::Tensor input = arguments["input"].toTensor();
  std::vector<int64_t> output_splits = arguments["output_split_sizes"].toIntVector();
  std::vector<int64_t> input_splits = arguments["input_split_sizes"].toIntVector();
  std::vector<int64_t> shape = input.sizes().vec();
  shape[0] = std::reduce(output_splits.begin(), output_splits.end());
  at::Tensor output = empty_in_heap(shape, input);
  c10d::register_work(
      output, arguments.group()->all_to_all_single(output, input, output_splits, input_splits));
  arguments.finish(std::move(output));
}

}  // namespace

TORCH_LIBRARY_IMPL(_c10d_functional, CPU, library) {
  using torch::CppFunction;
  library.impl("all_reduce", CppFunction::makeFromBoxedFunction<&on_a_copy>());
  library.impl("broadcast", CppFunction::makeFromBoxedFunction<&on_a_copy>());
  library.impl("all_gather_into_tensor",
               CppFunction::makeFromBoxedFunction<&into_a_result<true>>());
  library.impl("reduce_scatter_tensor",
               CppFunction::makeFromBoxedFunction<&into_a_result<false>>());
  library.impl("all_to_all_single", CppFunction::makeFromBoxedFunction<&all_to_all_single>());
}

}  // namespace funcol::python
