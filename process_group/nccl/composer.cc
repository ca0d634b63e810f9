#include "nccl/composer.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "base/arithmetic.h"
#include "base/status.h"
#include "nccl/gpu.h"
#include "nccl/native_types.h"

namespace funcol::detail::nccl {
namespace {

using Kind = NcclCall::Kind;

// Up to this many bytes of all ranks' terms, each rank gathers and folds all of an all-reduce.
constexpr int64_t kLargestGatheredFold = 256 << 10;
constexpr int64_t kShareAlignment = 16;

void add_copy(Program::Stage& stage, const View& source, const View& target) {
  auto& copy = std::get<Copy>(stage.kernels.emplace_back());
  copy.source = source;
  copy.target = target;
}

View with_all_parts(View view, int parts) {
  view.repeat(parts, view.step);
  return view;
}

}  // namespace

absl::Status Composer::add_collective(const Transfer& transfer, const Seat& seat) {
  seat_ = seat;
  if (transfer.pattern == Pattern::kBarrier) return absl::OkStatus();
  if (transfer.uneven) {
    return reduces(transfer.pattern) ? add_uneven_reduction(transfer) : add_uneven(transfer);
  }
  // A coalesced call has an input view for each tensor. So has its output if that is cut, and
  // otherwise the results lie one after another in one view.
  const absl::Span<const View> inputs = transfer.input.views();
  const absl::Span<const View> outputs = transfer.output.views();
  int64_t written = 0;
  for (size_t index = 0; index < std::max<size_t>(inputs.size(), 1); ++index) {
    const View* input = inputs.empty() ? nullptr : &inputs[index];
    std::optional<View> output;
    if (transfer.receives(seat.rank)) {
      output = outputs[cuts_output(transfer.pattern) ? index : 0];
      if (!cuts_output(transfer.pattern) && input != nullptr) {
        output->offset += written;
        written += output->bytes = output->run = input->bytes;
      }
    }
    FUNCOL_RETURN_IF_ERROR(add_tensor(transfer, input, output ? &*output : nullptr));
  }
  return absl::OkStatus();
}

absl::Status Composer::add_message(const Transfer& transfer, const Seat& seat, int peer) {
  seat_ = seat;
  const bool sending = transfer.destination != kNobody;
  const View& view = (sending ? transfer.input : transfer.output).views().front();
  if (peer == seat.rank) {
    (sending ? own_sends_ : own_recvs_).push_back(view);
    if (own_sends_.empty() || own_recvs_.empty()) return absl::OkStatus();
    add_copy(first_, own_sends_.front(), own_recvs_.front());
    own_sends_.erase(own_sends_.begin());
    own_recvs_.erase(own_recvs_.begin());
  } else if (sending) {
    FUNCOL_ASSIGN_OR_RETURN(const std::byte* data, flat_input(view));
    send(first_, data, view.bytes, peer);
  } else {
    FUNCOL_ASSIGN_OR_RETURN(std::byte * data, flat_output(view));
    recv(first_, data, view.bytes, peer);
  }
  return absl::OkStatus();
}

absl::Status Composer::add_first_contact(const Seat& seat, int peer) {
  seat_ = seat;
  FUNCOL_ASSIGN_OR_RETURN(std::byte * unused, scratch_(2));
  send(first_, unused, 1, peer);
  recv(first_, unused + 1, 1, peer);
  return absl::OkStatus();
}

absl::StatusOr<const std::byte*> Composer::flat_input(const View& view) {
  if (view.is_flat() || view.bytes == 0) return view.base + view.offset;
  FUNCOL_ASSIGN_OR_RETURN(std::byte * flat, scratch_(view.bytes));
  add_copy(first_, view, View::contiguous(flat, view.bytes));
  return flat;
}

absl::StatusOr<std::byte*> Composer::flat_output(const View& view) {
  if (view.axes.empty()) return view.base + view.offset;
  FUNCOL_ASSIGN_OR_RETURN(std::byte * flat, scratch_(view.bytes));
  add_copy(second_, View::contiguous(flat, view.bytes), view);
  return flat;
}

void Composer::copy(const std::byte* source, std::byte* target, int64_t bytes) {
  add_copy(first_, View::contiguous(source, bytes), View::contiguous(target, bytes));
}

void Composer::send(Program::Stage& stage, const std::byte* data, int64_t bytes, int peer) const {
  if (bytes == 0) return;
  stage.calls.push_back({Kind::kSend, seat_.comm, data, nullptr, static_cast<size_t>(bytes), peer});
}

void Composer::recv(Program::Stage& stage, std::byte* data, int64_t bytes, int peer) const {
  if (bytes == 0) return;
  stage.calls.push_back({Kind::kRecv, seat_.comm, nullptr, data, static_cast<size_t>(bytes), peer});
}

// A view is null on a rank that does not use that side. Either has the length of one piece.
absl::Status Composer::add_tensor(const Transfer& transfer, const View* input, const View* output) {
  const int64_t bytes = input != nullptr ? input->bytes : output != nullptr ? output->bytes : 0;
  if (bytes == 0) return absl::OkStatus();
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  if (input != nullptr) {
    const int parts = cuts_input(transfer.pattern) ? seat_.size : 1;
    FUNCOL_ASSIGN_OR_RETURN(in, flat_input(with_all_parts(*input, parts)));
  }
  if (output != nullptr) {
    const int parts = cuts_output(transfer.pattern) ? seat_.size : 1;
    FUNCOL_ASSIGN_OR_RETURN(out, flat_output(with_all_parts(*output, parts)));
  }
  if (!reduces(transfer.pattern)) {
    move(transfer, in, out, bytes);
  } else if (seat_.size == 1) {
    fold(transfer, in, 1, 0, out, bytes);
  } else if (!transfer.reproducible && native_type(transfer.dtype) && native_op(transfer.op)) {
    reduce_natively(transfer, in, out, bytes);
  } else {
    return reduce_by_fold(transfer, in, out, bytes);
  }
  return absl::OkStatus();
}

absl::Status Composer::add_uneven(const Transfer& transfer) {
  const int self = seat_.rank;
  const auto piece = [](const Side& side, int peer) { return side.piece(peer).views.front(); };
  const std::byte* flat = nullptr;
  for (int peer = 0; peer < seat_.size; ++peer) {
    if (peer == self) continue;
    if (transfer.sends_to(self, peer)) {
      const View input = piece(transfer.input, peer);
      if (flat == nullptr || transfer.input.listed()) {
        FUNCOL_ASSIGN_OR_RETURN(flat, flat_input(input));
      }
      send(first_, flat, input.bytes, peer);
    }
    if (transfer.receives_from(self, peer)) {
      const View output = piece(transfer.output, peer);
      FUNCOL_ASSIGN_OR_RETURN(std::byte * out, flat_output(output));
      recv(first_, out, output.bytes, peer);
    }
  }
  if (transfer.sends_to(self, self)) {
    add_copy(first_, piece(transfer.input, self), piece(transfer.output, self));
  }
  return absl::OkStatus();
}

// A reduce-scatter of unlike pieces, which NCCL lacks. Each rank collects its terms and folds them.
absl::Status Composer::add_uneven_reduction(const Transfer& transfer) {
  const absl::Span<const View> pieces = transfer.input.views();
  const View& output = transfer.output.views().front();
  const int64_t bytes = output.bytes;
  std::byte* terms = nullptr;
  if (bytes > 0) {
    FUNCOL_ASSIGN_OR_RETURN(terms, scratch_(bytes * seat_.size));
    add_copy(first_, pieces[seat_.rank], View::contiguous(terms + seat_.rank * bytes, bytes));
    fold(transfer, terms, seat_.size, bytes, output.base + output.offset, bytes);
  }
  for (int peer = 0; peer < seat_.size; ++peer) {
    if (peer == seat_.rank) continue;
    FUNCOL_ASSIGN_OR_RETURN(const std::byte* flat, flat_input(pieces[peer]));
    send(first_, flat, pieces[peer].bytes, peer);
    if (bytes > 0) recv(first_, terms + peer * bytes, bytes, peer);
  }
  return absl::OkStatus();
}

void Composer::move(const Transfer& transfer, const std::byte* input, std::byte* output,
                    int64_t bytes) {
  std::optional<Kind> kind;
  if (transfer.pattern == Pattern::kAllGather) kind = Kind::kAllGather;
  if (transfer.pattern == Pattern::kBroadcast) kind = Kind::kBroadcast;
  if (transfer.pattern == Pattern::kAllToAll && nccl_.all_to_all != nullptr) kind = Kind::kAllToAll;
  if (transfer.pattern == Pattern::kGather && nccl_.gather != nullptr) kind = Kind::kGather;
  if (transfer.pattern == Pattern::kScatter && nccl_.scatter != nullptr) kind = Kind::kScatter;
  if (kind && seat_.size > 1) {
    first_.calls.push_back(
        {*kind, seat_.comm, input, output, static_cast<size_t>(bytes), transfer.root});
    return;
  }
  const int self = seat_.rank;
  const auto from = [&](int peer) {
    return input + (cuts_input(transfer.pattern) ? peer * bytes : 0);
  };
  const auto to = [&](int peer) {
    return output + (cuts_output(transfer.pattern) ? peer * bytes : 0);
  };
  for (int peer = 0; peer < seat_.size; ++peer) {
    if (peer == self) continue;
    if (transfer.sends_to(self, peer)) send(first_, from(peer), bytes, peer);
    if (transfer.receives_from(self, peer)) recv(first_, to(peer), bytes, peer);
  }
  if (transfer.sends_to(self, self)) copy(from(self), to(self), bytes);
}

void Composer::reduce_natively(const Transfer& transfer, const std::byte* input, std::byte* output,
                               int64_t bytes) {
  // NCCL's own average multiplies each term by a rounded 1/n, which is exact only for powers of
  // two.
  const bool divides_later = transfer.op == ReduceOp::kAvg && is_floating_point(transfer.dtype) &&
                             !std::has_single_bit(static_cast<unsigned>(seat_.size));
  const Kind kind = transfer.pattern == Pattern::kAllReduce ? Kind::kAllReduce
                    : transfer.pattern == Pattern::kReduce  ? Kind::kReduce
                                                            : Kind::kReduceScatter;
  first_.calls.push_back({kind, seat_.comm, input, output,
                          static_cast<size_t>(bytes / element_size(transfer.dtype)), transfer.root,
                          *native_type(transfer.dtype),
                          divides_later ? ncclSum : *native_op(transfer.op)});
  if (divides_later && output != nullptr) fold(transfer, output, 1, 0, output, bytes);
}

// Each rank collects all ranks' terms for its range, and folds them in rank order.
absl::Status Composer::reduce_by_fold(const Transfer& transfer, const std::byte* input,
                                      std::byte* output, int64_t bytes) {
  const int self = seat_.rank;
  const bool all_reduce = transfer.pattern == Pattern::kAllReduce;
  if (all_reduce && bytes <= kLargestGatheredFold / seat_.size) {
    FUNCOL_ASSIGN_OR_RETURN(std::byte * terms, scratch_(bytes * seat_.size));
    first_.calls.push_back(
        {Kind::kAllGather, seat_.comm, input, terms, static_cast<size_t>(bytes)});
    fold(transfer, terms, seat_.size, bytes, output, bytes);
    return absl::OkStatus();
  }
  const int64_t share =
      all_reduce ? round_up(divide_up(bytes, seat_.size), kShareAlignment) : bytes;
  const auto start = [&](int rank) {
    if (all_reduce) return std::min(rank * share, bytes);
    return cuts_input(transfer.pattern) ? rank * bytes : 0;
  };
  const auto length = [&](int rank) {
    if (all_reduce) return std::min(share, bytes - start(rank));
    return transfer.receives(rank) ? bytes : 0;
  };
  std::byte* terms = nullptr;
  if (length(self) > 0) {
    FUNCOL_ASSIGN_OR_RETURN(terms, scratch_(share * seat_.size));
    copy(input + start(self), terms + self * share, length(self));
    fold(transfer, terms, seat_.size, share, output + (all_reduce ? start(self) : 0), length(self));
  }
  for (int peer = 0; peer < seat_.size; ++peer) {
    if (peer == self) continue;
    send(first_, input + start(peer), length(peer), peer);
    if (terms != nullptr) recv(first_, terms + peer * share, length(self), peer);
    if (!all_reduce) continue;
    send(second_, output + start(self), length(self), peer);
    recv(second_, output + start(peer), length(peer), peer);
  }
  return absl::OkStatus();
}

void Composer::fold(const Transfer& transfer, const std::byte* terms, int term_count,
                    int64_t term_stride, std::byte* output, int64_t bytes) {
  second_.kernels.emplace_back(FoldParameters{.terms = address(terms),
                                              .term_stride = term_stride,
                                              .out = address(output),
                                              .count = bytes / element_size(transfer.dtype),
                                              .term_count = term_count,
                                              .ranks = seat_.size,
                                              .dtype = transfer.dtype,
                                              .op = transfer.op});
}

}  // namespace funcol::detail::nccl
