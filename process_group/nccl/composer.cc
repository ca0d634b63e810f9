#include "nccl/composer.h"

#include <algorithm>
#include <optional>

#include "base/status.h"

namespace funcol::detail::nccl {
namespace {

View with_all_parts(View view, int parts) {
  view.repeat(parts, view.step);
  return view;
}

// Whether the loaded NCCL moves data in this pattern with a single call.
bool has_call_for(const NcclApi& nccl, Pattern pattern) {
  if (pattern == Pattern::kAllToAll) return nccl.all_to_all != nullptr;
  if (pattern == Pattern::kGather) return nccl.gather != nullptr;
  if (pattern == Pattern::kScatter) return nccl.scatter != nullptr;
  return pattern == Pattern::kAllGather || pattern == Pattern::kBroadcast;
}

}  // namespace

absl::Status Composer::add_collective(const Transfer& transfer, const CommRank& member) {
  member_ = member;
  if (transfer.pattern == Pattern::kBarrier) return absl::OkStatus();
  if (transfer.uneven) {
    return reduces(transfer.pattern) ? add_uneven_reduction(transfer) : add_uneven(transfer);
  }
  if (folds_as_one(transfer)) return add_coalesced_fold(transfer);
  // A coalesced call has an input view for each tensor. A cut output also has a view for each
  // tensor; otherwise the results lie one after another in one view.
  const absl::Span<const View> inputs = transfer.input.views();
  const absl::Span<const View> outputs = transfer.output.views();
  int64_t written = 0;
  for (size_t index = 0; index < std::max<size_t>(inputs.size(), 1); ++index) {
    const View* input = inputs.empty() ? nullptr : &inputs[index];
    std::optional<View> output;
    if (transfer.receives(member.rank)) {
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

absl::Status Composer::add_message(const Transfer& transfer, const CommRank& member, int peer) {
  member_ = member;
  const bool sending = transfer.destination != kNobody;
  const View& view = (sending ? transfer.input : transfer.output).views().front();
  if (peer == member.rank) {
    (sending ? own_sends_ : own_recvs_).push_back(view);
    if (own_sends_.empty() || own_recvs_.empty()) return absl::OkStatus();
    first_.add_copy(own_sends_.front(), own_recvs_.front());
    own_sends_.erase(own_sends_.begin());
    own_recvs_.erase(own_recvs_.begin());
  } else if (sending) {
    FUNCOL_ASSIGN_OR_RETURN(const std::byte* data, flat_input(Piece::of(view)));
    send(first_, data, view.bytes, peer);
  } else {
    FUNCOL_ASSIGN_OR_RETURN(std::byte * data, flat_output(Piece::of(view)));
    recv(first_, data, view.bytes, peer);
  }
  return absl::OkStatus();
}

absl::Status Composer::add_first_contact(const CommRank& member, int peer) {
  member_ = member;
  FUNCOL_ASSIGN_OR_RETURN(std::byte * unused, scratch_(2));
  send(first_, unused, 1, peer);
  recv(first_, unused + 1, 1, peer);
  return absl::OkStatus();
}

absl::StatusOr<const std::byte*> Composer::flat_input(const Piece& piece) {
  const View& view = piece.views.front();
  if (piece.is_contiguous() || piece.bytes == 0) return view.base + view.offset;
  FUNCOL_ASSIGN_OR_RETURN(std::byte * flat, scratch_(piece.bytes));
  pack_views(piece, flat);
  return flat;
}

absl::StatusOr<std::byte*> Composer::flat_output(const Piece& piece) {
  const View& view = piece.views.front();
  if (piece.is_contiguous() || piece.bytes == 0) return view.base + view.offset;
  FUNCOL_ASSIGN_OR_RETURN(std::byte * flat, scratch_(piece.bytes));
  unpack_views(flat, piece);
  return flat;
}

void Composer::pack_views(const Piece& source, std::byte* flat) {
  for (const View& view : source.views) {
    first_.add_copy(view, View::contiguous(flat, view.bytes));
    flat += view.bytes;
  }
}

void Composer::unpack_views(const std::byte* flat, const Piece& target) {
  for (const View& view : target.views) {
    second_.add_copy(View::contiguous(flat, view.bytes), view);
    flat += view.bytes;
  }
}

void Composer::copy(const std::byte* source, std::byte* target, int64_t bytes) {
  first_.add_copy(View::contiguous(source, bytes), View::contiguous(target, bytes));
}

void Composer::send(Program::Stage& stage, const std::byte* data, int64_t bytes, int peer) const {
  if (bytes == 0) return;
  stage.calls.push_back(
      {Pattern::kPermute, member_.comm, data, nullptr, static_cast<size_t>(bytes), peer});
}

void Composer::recv(Program::Stage& stage, std::byte* data, int64_t bytes, int peer) const {
  if (bytes == 0) return;
  stage.calls.push_back(
      {Pattern::kPermute, member_.comm, nullptr, data, static_cast<size_t>(bytes), peer});
}

// `input` or `output` is null on a rank that does not use that side. Each is one piece long.
absl::Status Composer::add_tensor(const Transfer& transfer, const View* input, const View* output) {
  const int64_t bytes = input != nullptr ? input->bytes : output != nullptr ? output->bytes : 0;
  if (bytes == 0) return absl::OkStatus();
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  if (input != nullptr) {
    const int parts = cuts_input(transfer.pattern) ? member_.size : 1;
    FUNCOL_ASSIGN_OR_RETURN(in, flat_input(Piece::of(with_all_parts(*input, parts))));
  }
  if (output != nullptr) {
    const int parts = cuts_output(transfer.pattern) ? member_.size : 1;
    FUNCOL_ASSIGN_OR_RETURN(out, flat_output(Piece::of(with_all_parts(*output, parts))));
  }
  if (reduces(transfer.pattern)) return reduce(transfer, in, out, bytes);
  move(transfer, in, out, bytes);
  return absl::OkStatus();
}

absl::Status Composer::add_uneven(const Transfer& transfer) {
  const int self = member_.rank;
  const std::byte* flat = nullptr;
  for (int peer = 0; peer < member_.size; ++peer) {
    if (peer == self) continue;
    if (transfer.sends_to(self, peer)) {
      const Piece input = transfer.input.piece(peer);
      if (flat == nullptr || transfer.input.listed()) {
        FUNCOL_ASSIGN_OR_RETURN(flat, flat_input(input));
      }
      send(first_, flat, input.bytes, peer);
    }
    if (transfer.receives_from(self, peer)) {
      const Piece output = transfer.output.piece(peer);
      FUNCOL_ASSIGN_OR_RETURN(std::byte * out, flat_output(output));
      recv(first_, out, output.bytes, peer);
    }
  }
  if (!transfer.sends_to(self, self)) return absl::OkStatus();
  const Piece own = transfer.input.piece(self);
  const Piece place = transfer.output.piece(self);
  if (own.views.size() == 1 && place.views.size() == 1) {
    first_.add_copy(own.views.front(), place.views.front());
  } else {
    FUNCOL_ASSIGN_OR_RETURN(const std::byte* packed, flat_input(own));
    unpack_views(packed, place);
  }
  return absl::OkStatus();
}

void Composer::move(const Transfer& transfer, const std::byte* input, std::byte* output,
                    int64_t bytes) {
  if (member_.size > 1 && has_call_for(nccl_, transfer.pattern)) {
    first_.calls.push_back(
        {transfer.pattern, member_.comm, input, output, static_cast<size_t>(bytes), transfer.root});
    return;
  }
  const int self = member_.rank;
  const auto from = [&](int peer) {
    return input + (cuts_input(transfer.pattern) ? peer * bytes : 0);
  };
  const auto to = [&](int peer) {
    return output + (cuts_output(transfer.pattern) ? peer * bytes : 0);
  };
  for (int peer = 0; peer < member_.size; ++peer) {
    if (peer == self) continue;
    if (transfer.sends_to(self, peer)) send(first_, from(peer), bytes, peer);
    if (transfer.receives_from(self, peer)) recv(first_, to(peer), bytes, peer);
  }
  if (transfer.sends_to(self, self)) copy(from(self), to(self), bytes);
}

}  // namespace funcol::detail::nccl
