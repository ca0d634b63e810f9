// The collectives as libtorch autograd functions. Header-only: link libtorch yourself.
//
// Each takes the arguments of its namesake in funcol/collectives.h, and throws libtorch::Error. On
// the host it waits for the result. On a GPU it orders torch's current stream, which replaces
// `options.stream`, after the call. Torch may then write both the input and the result.
//
// A backward pass is a collective too, from funcol/adjoints.h, so all ranks run it or none. Where
// funcol gives a meta tensor these give zeros, through which that rank joins the backward pass.
#pragma once

#include <utility>
#include <vector>

#include "funcol/adjoints.h"
#include "funcol/collectives.h"
#include "funcol/torch/conversion.h"
#include "funcol/torch/detail/adjoint_options.h"
#include "funcol/torch/detail/autograd.h"

namespace funcol::libtorch {

// Only kSum and kAvg have a backward pass, here and in the other reductions.
inline at::Tensor all_reduce(const at::Tensor& x, ReduceOp op, const Group& group,
                             const AllReduceOptions& options = {},
                             SourceLocation where = SourceLocation::current()) {
  return detail::differentiable(
      detail::term_of(x, options),
      [=, own = detail::options_for_term(x, options)](Operand input, Stream stream) {
        return funcol::all_reduce(std::move(input), op, group, detail::on_stream(own, stream),
                                  where);
      },
      [=](Operand gradient, Stream stream) {
        AllReduceOptions back = detail::on_stream(options, stream);
        back.premultiplier.reset();
        return all_reduce_adjoint(std::move(gradient), op, group, back, where);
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
      detail::term_of(x, options),
      [=, own = detail::options_for_term(x, options)](Operand input, Stream stream) {
        return funcol::reduce_scatter_tensor(std::move(input), op, dim, group,
                                             detail::on_stream(own, stream), where);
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
      detail::term_of(x, options),
      [=, own = detail::options_for_term(x, options)](Operand input, Stream stream) {
        return funcol::reduce(std::move(input), op, root, group, detail::on_stream(own, stream),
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
