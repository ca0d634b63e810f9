// Not part of the API. Works out an adjoint's options from those of its call.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "funcol/collectives.h"
#include "funcol/torch/conversion.h"

namespace funcol::libtorch::detail {

template <class Options>
Options on_stream(Options options, Stream stream) {
  options.stream = stream;
  return options;
}

// Adjoints take no premultiplier. So where torch differentiates `x`, torch also multiplies it, and
// the call's own factor becomes 1. These two give the call's input and its options.
template <class Options>
at::Tensor term_of(const at::Tensor& x, const Options& options) {
  return options.premultiplier && is_differentiated(x) ? x.mul(*options.premultiplier) : x;
}
template <class Options>
Options options_for_term(const at::Tensor& x, Options options) {
  if (options.premultiplier && is_differentiated(x)) options.premultiplier = 1;
  return options;
}

// The fields that the adjoint's options share with the call's.
template <class To, class From>
To adjoint_options(const From& from, Stream stream) {
  To to{.timeout = from.timeout, .stream = stream, .check_first = from.check_first};
  to.same_stream = from.same_stream;
  if constexpr (requires { to.sizes = from.sizes; }) to.sizes = from.sizes;
  return to;
}

// Tells rank i `counts[i]`, and gives what each rank told this rank. An uneven call's backward pass
// always asks, since a rank that was given its sizes cannot know that the others were.
inline std::vector<int64_t> trade_counts(const std::vector<int64_t>& counts, const Group& group,
                                         std::optional<absl::Duration> timeout,
                                         SourceLocation where) {
  const Future<Tensor> heard =
      funcol::all_to_all_single(Tensor::from_values<int64_t>(counts, {std::ssize(counts)}), group,
                                {.timeout = timeout}, where);
  return value_or_throw(value_or_throw(heard.wait()).to_vector<int64_t>());
}

// The length of `dim`, or 1 where there is none: the tensor is 0-d, or the call will be refused.
inline int64_t length_of(const at::Tensor& x, int dim) {
  return x.defined() && !x.is_nested() && dim >= -x.dim() && dim < x.dim() ? x.size(dim) : 1;
}

// adjoint_options for a gather to which this rank gave `length`.
template <class To, class From>
To gather_adjoint_options(const From& from, Stream stream, int64_t length, const Group& group,
                          SourceLocation where) {
  To to = adjoint_options<To>(from, stream);
  if (from.uneven || !from.sizes.empty()) {
    const std::vector<int64_t> told(group.process_group()->size(), length);
    to.sizes = trade_counts(told, group, from.timeout, where);
  }
  return to;
}

}  // namespace funcol::libtorch::detail
