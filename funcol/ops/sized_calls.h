// The calls whose pieces differ in size, where every rank knows every size.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ops/even_call.h"
#include "ops/tensor_call.h"

namespace funcol::detail {

// `arguments` has the pattern kReduceScatter or kScatter.
std::unique_ptr<TensorCall> uneven_split(const Call& call, Inputs inputs,
                                         const EvenArguments& arguments,
                                         std::vector<int64_t> sizes);

std::unique_ptr<TensorCall> list_scatter(const Call& call, Inputs inputs, int root);

std::unique_ptr<TensorCall> list_gather(const Call& call, Inputs inputs,
                                        std::vector<std::vector<int64_t>> shapes, int root);

}  // namespace funcol::detail
