// The collectives as libtorch autograd functions. Header-only: link libtorch yourself.
//
// Each takes the arguments of its namesake in funcol/collectives.h, and throws libtorch::Error. On
// the host it waits for the result. On a GPU it orders torch's current stream, which replaces
// `options.stream`, after the call. Torch may then write both the input and the result.
//
// A backward pass is a collective too, from funcol/adjoints.h, so all ranks run it or none. Where
// funcol gives a meta tensor these give zeros, through which that rank joins the backward pass.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "funcol/adjoints.h"
#include "funcol/collectives.h"
#include "funcol/torch/autograd.h"
#include "funcol/torch/conversion.h"

namespace funcol::libtorch {
namespace detail {

template <class Options>
Options on_stream(Options options, Stream stream) {
  options.stream = stream;
  return options;
}

// The fields that the adjoint's options share with the call's.
template <class To, class From>
To adjoint_options(const From& from, Stream stream) {
  To to{.timeout = from.timeout, .stream = stream, .check_first = from.check_first};
  if constexpr (requires { to.sizes = from.sizes; }) to.sizes = from.sizes;
  return to;
}

// Tells rank i `counts[i]`, and gives what each rank told this one. An uneven call's backward pass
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

}  // namespace detail

// Only kSum and kAvg have a backward pass, here and in the other reductions.
inline at::Tensor all_reduce(const at::Tensor& x, ReduceOp op, const Group& group,
                             const AllReduceOptions& options = {},
                             SourceLocation where = SourceLocation::current()) {
  return detail::differentiable(
      x,
      [=](Operand input, Stream stream) {
        return funcol::all_reduce(std::move(input), op, group, detail::on_stream(options, stream),
                                  where);
      },
      [=](Operand gradient, Stream stream) {
        return all_reduce_adjoint(std::move(gradient), op, group,
                                  detail::on_stream(options, stream), where);
      });
}

inline at::Tensor all_gather_tensor(const at::Tensor& x, int dim, const Group& group,
                                    const AllGatherOptions& options = {},
                                    SourceLocation where = SourceLocation::current()) {
  return detail::differentiable(
      x,
      [=](Operand input, Stream stream) {
        return funcol::all_gather_tensor(std::move(input), dim, group,
                                         detail::on_stream(options, stream), where);
      },
      [=, length = detail::length_of(x, dim)](Operand gradient, Stream stream) {
        const auto back = detail::gather_adjoint_options<ReduceScatterOptions>(
            options, stream, length, group, where);
        return all_gather_tensor_adjoint(std::move(gradient), dim, group, back, where);
      });
}

inline at::Tensor reduce_scatter_tensor(const at::Tensor& x, ReduceOp op, int dim,
                                        const Group& group,
                                        const ReduceScatterOptions& options = {},
                                        SourceLocation where = SourceLocation::current()) {
  return detail::differentiable(
      x,
      [=](Operand input, Stream stream) {
        return funcol::reduce_scatter_tensor(std::move(input), op, dim, group,
                                             detail::on_stream(options, stream), where);
      },
      [=](Operand gradient, Stream stream) {
        const auto back = detail::adjoint_options<AllGatherOptions>(options, stream);
        return reduce_scatter_tensor_adjoint(std::move(gradient), op, dim, group, back, where);
      });
}

inline at::Tensor all_to_all_single(const at::Tensor& x, const Group& group,
                                    const AllToAllSingleOptions& options = {},
                                    SourceLocation where = SourceLocation::current()) {
  return detail::differentiable(
      x,
      [=](Operand input, Stream stream) {
        return funcol::all_to_all_single(std::move(input), group,
                                         detail::on_stream(options, stream), where);
      },
      [=, rows = detail::length_of(x, 0)](Operand gradient, Stream stream) {
        AllToAllSingleOptions known = detail::on_stream(options, stream);
        if (!known.input_splits.empty() || !known.output_splits.empty()) {
          const int ranks = group.process_group()->size();
          if (known.input_splits.empty()) known.input_splits.assign(ranks, rows / ranks);
          known.output_splits =
              detail::trade_counts(known.input_splits, group, known.timeout, where);
        }
        return all_to_all_single_adjoint(std::move(gradient), group, known, where);
      });
}

// Off the root, scatter and broadcast do not read `x`, and its gradient is zero.
inline at::Tensor scatter(const at::Tensor& x, int dim, int root, const Group& group,
                          const ScatterOptions& options = {},
                          SourceLocation where = SourceLocation::current()) {
  return detail::differentiable(
      x,
      [=](Operand input, Stream stream) {
        return funcol::scatter(std::move(input), dim, root, group,
                               detail::on_stream(options, stream), where);
      },
      [=](Operand gradient, Stream stream) {
        const auto back = detail::adjoint_options<GatherOptions>(options, stream);
        return scatter_adjoint(std::move(gradient), dim, root, group, back, where);
      });
}

inline at::Tensor broadcast(const at::Tensor& x, int root, const Group& group,
                            const BroadcastOptions& options = {},
                            SourceLocation where = SourceLocation::current()) {
  return detail::differentiable(
      x,
      [=](Operand input, Stream stream) {
        return funcol::broadcast(std::move(input), root, group, detail::on_stream(options, stream),
                                 where);
      },
      [=](Operand gradient, Stream stream) {
        const auto back = detail::adjoint_options<ReduceOptions>(options, stream);
        return broadcast_adjoint(std::move(gradient), root, group, back, where);
      });
}

// Off the root, gather and reduce give zeros, and do not read their gradient.
inline at::Tensor gather(const at::Tensor& x, int dim, int root, const Group& group,
                         const GatherOptions& options = {},
                         SourceLocation where = SourceLocation::current()) {
  return detail::differentiable(
      x,
      [=](Operand input, Stream stream) {
        return funcol::gather(std::move(input), dim, root, group,
                              detail::on_stream(options, stream), where);
      },
      [=, length = detail::length_of(x, dim)](Operand gradient, Stream stream) {
        const auto back =
            detail::gather_adjoint_options<ScatterOptions>(options, stream, length, group, where);
        return gather_adjoint(std::move(gradient), dim, root, group, back, where);
      });
}

inline at::Tensor reduce(const at::Tensor& x, ReduceOp op, int root, const Group& group,
                         const ReduceOptions& options = {},
                         SourceLocation where = SourceLocation::current()) {
  return detail::differentiable(
      x,
      [=](Operand input, Stream stream) {
        return funcol::reduce(std::move(input), op, root, group, detail::on_stream(options, stream),
                              where);
      },
      [=](Operand gradient, Stream stream) {
        const auto back = detail::adjoint_options<BroadcastOptions>(options, stream);
        return reduce_adjoint(std::move(gradient), op, root, group, back, where);
      });
}

inline at::Tensor permute_tensor(const at::Tensor& x, absl::Span<const int> destinations,
                                 const Group& group, const PermuteOptions& options = {},
                                 SourceLocation where = SourceLocation::current()) {
  const std::vector<int> kept(destinations.begin(), destinations.end());
  return detail::differentiable(
      x,
      [=](Operand input, Stream stream) {
        return funcol::permute_tensor(std::move(input), kept, group,
                                      detail::on_stream(options, stream), where);
      },
      [=](Operand gradient, Stream stream) {
        return permute_tensor_adjoint(std::move(gradient), kept, group,
                                      detail::on_stream(options, stream), where);
      });
}

}  // namespace funcol::libtorch
