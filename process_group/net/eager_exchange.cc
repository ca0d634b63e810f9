#include "net/eager_exchange.h"

#include <algorithm>
#include <cstring>

#include "base/hash.h"
#include "kernels/copy.h"
#include "kernels/fold.h"

namespace funcol::detail::net {
namespace {

// The length of every piece, if all ranks know it, and otherwise -1.
int64_t common_piece_bytes(const Transfer& transfer) {
  if (transfer.pattern == Pattern::kBarrier) return 0;
  if (transfer.piece_bytes > 0) return transfer.piece_bytes;
  if (transfer.uneven || (transfer.pattern == Pattern::kPermute && !transfer.message)) return -1;
  return (transfer.input.views().empty() ? transfer.output : transfer.input).piece(0).bytes;
}

// Lets shared memory take its one-round path, which writes a whole output to `result`.
void mark_as_even(Transfer& local, int64_t piece_bytes, std::byte* result) {
  local.piece_bytes = piece_bytes;
  local.result_data = result;
}

}  // namespace

void EagerExchange::plan(const Transfer& transfer, Schedule& schedule,
                         const bool& disagreed_locally) {
  // A peer that disagrees may send a message of any length, behind all of this rank's slots.
  if (buffer_ == nullptr) {
    buffer_ = std::make_unique_for_overwrite<std::byte[]>(2 * (sizeof(Header) + kMostBytes));
  }
  choose_layout(transfer);
  fingerprint_ = Hash(transfer.fingerprint).add(piece_bytes_).value();
  header() = {fingerprint_, 1};
  read_input(transfer);
  if (!topology_.shares_host()) return exchange_between_hosts(schedule);

  gather_within_host(schedule);
  const bool leads = topology_.local_rank(topology_.rank()) == 0;
  if (leads) {
    schedule.compute([this, &disagreed_locally] { header().agreed = disagreed_locally ? 0 : 1; });
    exchange_between_hosts(schedule);
  }
  const View all =
      View::contiguous(buffer_.get(), int64_t{sizeof(Header)} + bytes_on(0, topology_.hosts()));
  Transfer& local = schedule.add_local(Pattern::kBroadcast);
  local.fingerprint = fingerprint_;
  if (leads) local.input.add(all);
  local.output.add(all);
  mark_as_even(local, all.bytes, leads ? nullptr : buffer_.get());
}

void EagerExchange::choose_layout(const Transfer& transfer) {
  const int64_t size = topology_.size();
  sole_sender_ = transfer.message ? 0 : only_root_sends(transfer.pattern) ? transfer.root : kNobody;
  const int64_t pieces = cuts_input(transfer.pattern) ? size - 1 : 1;
  const int64_t senders = sole_sender_ == kNobody ? size : 1;
  piece_bytes_ = common_piece_bytes(transfer);
  if (piece_bytes_ > kMostBytes / (pieces * senders)) piece_bytes_ = -1;
  slot_bytes_ = carries_data() ? pieces * piece_bytes_ : 0;
}

void EagerExchange::read_input(const Transfer& transfer) {
  const int self = topology_.rank();
  if (slot_bytes_ == 0 || (sole_sender_ != kNobody && sole_sender_ != self)) return;
  std::byte* slot = slot_of(self);
  if (transfer.input.views().empty()) {
    std::memset(slot, 0, slot_bytes_);
  } else if (!cuts_input(transfer.pattern)) {
    pack(transfer.input.piece(0), 0, piece_bytes_, slot);
  } else {
    for (int rank = 0; rank < topology_.size(); ++rank) {
      if (rank == self) continue;
      pack(transfer.input.piece(rank), 0, piece_bytes_, slot);
      slot += piece_bytes_;
    }
  }
}

// Brings this host's slots to its leader, and compares its ranks' fingerprints.
void EagerExchange::gather_within_host(Schedule& schedule) {
  const int self = topology_.rank();
  const bool leads = topology_.local_rank(self) == 0;
  const Pattern pattern = bytes_on(topology_.own_host(), 1) == 0 ? Pattern::kBarrier
                          : sole_sender_ == kNobody              ? Pattern::kGather
                                                                 : Pattern::kBroadcast;
  Transfer& local = schedule.add_local(pattern);
  local.fingerprint = fingerprint_;
  if (pattern == Pattern::kGather) {
    local.input.add(View::contiguous(slot_of(self), slot_bytes_));
    if (leads) local.output.add(View::parts(slots(), slot_bytes_));
    mark_as_even(local, slot_bytes_, leads ? slots() : nullptr);
  } else if (pattern == Pattern::kBroadcast) {
    local.root = topology_.local_rank(sole_sender_);
    if (self == sole_sender_) local.input.add(View::contiguous(slots(), slot_bytes_));
    local.output.add(View::contiguous(slots(), slot_bytes_));
    mark_as_even(local, slot_bytes_, self == sole_sender_ ? nullptr : slots());
  }
}

// Before each step a leader has the slots of `known` hosts, from its own on.
void EagerExchange::exchange_between_hosts(Schedule& schedule) {
  constexpr int64_t kHeaderBytes = sizeof(Header);
  const int hosts = topology_.hosts();
  const int own = topology_.own_host();
  for (int known = 1; known < hosts; known *= 2) {
    const int count = std::min(known, hosts - known);
    const int source = (own + known) % hosts;
    std::byte* incoming = slots() + bytes_on(own, known);
    schedule.receive(topology_.leader_of(source), {incoming, longest_message()});
    schedule.send(topology_.leader_of((own - known + hosts) % hosts),
                  {buffer_.get(), kHeaderBytes + bytes_on(own, count)});
    schedule.wait();
    schedule.compute([this, offset = static_cast<int32_t>(incoming - slots()),
                      bytes = static_cast<int32_t>(bytes_on(source, count))] {
      merge(slots() + offset, bytes);
    });
  }
}

void EagerExchange::merge(std::byte* message, int64_t bytes) {
  Header theirs{};
  std::memcpy(&theirs, message, sizeof theirs);
  if (theirs.agreed == 0 || theirs.fingerprint != fingerprint_) header().agreed = 0;
  std::memmove(message, message + sizeof theirs, bytes);
}

bool EagerExchange::agreed() const { return header().agreed != 0; }

void EagerExchange::collect(const Transfer& transfer) {
  const int self = topology_.rank();
  if (piece_bytes_ == 0 || !transfer.receives(self) || transfer.output.views().empty()) return;
  const bool cut = cuts_input(transfer.pattern);
  // Copied first, since the output may overlap the input.
  if (cut && !transfer.input.views().empty()) {
    own_piece_.resize(piece_bytes_);
    pack(transfer.input.piece(self), 0, piece_bytes_, own_piece_.data());
  }
  const auto piece_from = [&](int rank) -> const std::byte* {
    if (!cut) return slot_of(rank);
    if (rank == self) return own_piece_.data();
    return slot_of(rank) + (self > rank ? self - 1 : self) * piece_bytes_;
  };
  if (reduces(transfer.pattern)) {
    terms_.resize(topology_.size());
    for (int rank = 0; rank < topology_.size(); ++rank) terms_[rank] = piece_from(rank);
    const Piece output = transfer.output.piece(0);
    fold(transfer.dtype, transfer.op, terms_, output.start(output.views[0]), piece_bytes_);
  } else if (cuts_output(transfer.pattern)) {
    for (int rank = 0; rank < topology_.size(); ++rank) {
      unpack(piece_from(rank), transfer.output.piece(rank), 0, piece_bytes_);
    }
  } else {
    const int source = transfer.pattern == Pattern::kPermute ? transfer.source : transfer.root;
    unpack(piece_from(source), transfer.output.piece(0), 0, piece_bytes_);
  }
}

int64_t EagerExchange::bytes_on(int first, int count) const {
  if (sole_sender_ == kNobody) return topology_.ranks_on(first, count) * slot_bytes_;
  const int hosts = topology_.hosts();
  return (topology_.host_of(sole_sender_) - first + hosts) % hosts < count ? slot_bytes_ : 0;
}

std::byte* EagerExchange::slot_of(int rank) const {
  if (sole_sender_ != kNobody) return slots();
  const int own = topology_.own_host();
  const int hosts_before = (topology_.host_of(rank) - own + topology_.hosts()) % topology_.hosts();
  return slots() + bytes_on(own, hosts_before) + topology_.local_rank(rank) * slot_bytes_;
}

}  // namespace funcol::detail::net
