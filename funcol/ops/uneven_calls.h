// The calls whose pieces differ in size, where the ranks tell each other the sizes.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "ops/even_call.h"
#include "ops/tensor_call.h"

namespace funcol::detail {

// `arguments` has the pattern kAllGather or kGather.
std::unique_ptr<TensorCall> uneven_gather(const Call& call, Inputs inputs,
                                          const EvenArguments& arguments,
                                          std::vector<int64_t> sizes);

// An even gather, or an uneven one if `options` ask for that.
template <class Options>
Future<Tensor> start_gather(const Group& group, Call call, Operand& x,
                            const EvenArguments& arguments, const Options& options) {
  if (!options.uneven && options.sizes.empty()) return start_even(group, call, x, arguments);
  call.name = call.name.variant();
  return start<Tensor>(group, uneven_gather(call, Inputs(std::move(x)), arguments, options.sizes));
}

std::unique_ptr<TensorCall> uneven_all_to_all(const Call& call, Inputs inputs,
                                              std::vector<int64_t> input_splits,
                                              std::vector<int64_t> output_splits);

std::unique_ptr<TensorCall> list_all_to_all(const Call& call, Inputs inputs,
                                            std::vector<std::vector<int64_t>> output_shapes);

}  // namespace funcol::detail
