#include "net/schedule.h"

#include <utility>

namespace funcol::detail::net {
namespace {

// A timeout runs while nothing arrives, and libfabric shows only whole messages. Longer messages
// are also slower over TCP.
constexpr int64_t kLongestMessage = 512 << 10;
constexpr size_t kTransfersKept = 2;
constexpr size_t kStepsKept = 256;

}  // namespace

void Schedule::add_message(int peer, bool outgoing, Chunk bytes) {
  for (int64_t from = 0; from < bytes.bytes; from += kLongestMessage) {
    steps_.emplace_back(Message{peer, outgoing, bytes.slice(from, kLongestMessage)});
  }
}

void Schedule::copy(const Piece& source, const Piece& target) {
  if (source.bytes > 0) steps_.emplace_back(Copy{source, target});
}

Transfer& Schedule::add_local(Pattern pattern) {
  if (transfers_used_ == transfers_.size()) transfers_.emplace_back();
  Transfer& transfer = transfers_[transfers_used_++];
  transfer.reset(pattern);
  transfer.fingerprint = 0;
  transfer.root = 0;
  steps_.emplace_back(Local{&transfer});
  return transfer;
}

Chunk Schedule::scratch(int64_t bytes) {
  if (bytes == 0) return {};
  absl::StatusOr<Ref<Memory>> memory = allocate_memory(bytes);
  status_.Update(memory.status());
  if (!memory.ok()) return {};
  commit_large(**memory);
  const Ref<Memory>& kept = scratch_.emplace_back(*std::move(memory));
  return {kept->data(), bytes, kept.get()};
}

void Schedule::clear() {
  steps_.clear();
  if (steps_.capacity() > kStepsKept) steps_.shrink_to_fit();
  views_.clear();
  if (transfers_.size() > kTransfersKept) transfers_.resize(kTransfersKept);
  transfers_used_ = 0;
  scratch_.clear();
  status_ = absl::OkStatus();
}

}  // namespace funcol::detail::net
