// The calls whose pieces differ in size.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "even_call.h"
#include "tensor_call.h"

namespace funcol::detail {

// `arguments` has the pattern kAllGather or kGather.
std::unique_ptr<TensorCall> uneven_gather(const Call& call, Inputs inputs,
                                          const EvenArguments& arguments,
                                          std::vector<int64_t> sizes);

std::unique_ptr<TensorCall> uneven_all_to_all(const Call& call, Inputs inputs,
                                              std::vector<int64_t> input_splits,
                                              std::vector<int64_t> output_splits);

std::unique_ptr<TensorCall> list_all_to_all(const Call& call, Inputs inputs,
                                            std::vector<std::vector<int64_t>> output_shapes);

std::unique_ptr<TensorCall> list_scatter(const Call& call, Inputs inputs, int root);

}  // namespace funcol::detail
