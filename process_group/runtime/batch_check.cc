#include "runtime/batch_check.h"

#include <algorithm>

#include "base/call.h"
#include "base/hash.h"

namespace funcol::detail {

void BatchCheck::add(uint64_t fingerprint) {
  const uint64_t before = sums_.empty() ? removed_sum_ : sums_.back();
  ++added_;
  // One round of Hash is nearly linear, so without the last, two swapped calls could sum alike.
  sums_.push_back(before + Hash().add(added_).add(fingerprint).add(added_).value());
}

void BatchCheck::pop() {
  remove_oldest();
  --agreed_;
}

void BatchCheck::remove_oldest() {
  removed_sum_ = sums_.front();
  sums_.pop_front();
}

void BatchCheck::begin(Transfer& transfer, bool run_first) {
  // The oldest call's options need not be the same on all ranks.
  transfer.reproducible = transfer.native = false;
  transfer.device = Device::cpu();
  if (suspects_ == 0) return plan_offer(transfer, run_first ? 0 : sums_.size());
  plan_comparison(transfer, std::max<size_t>(suspects_ / 2, 1));
}

BatchCheck::Next BatchCheck::resume(Transfer& transfer, bool matched) {
  if (compared_ != 0) return conclude(transfer, compared_, matched);
  if (!matched) return Next::kFirstDiffers;
  const auto [fewest, not_most, least_hash, not_greatest_hash] = least_;
  if (fewest == 0) {
    remove_oldest();
    return Next::kRunFirst;
  }
  if (fewest == ~not_most) return conclude(transfer, fewest, least_hash == ~not_greatest_hash);
  plan_comparison(transfer, fewest);
  return Next::kTransfer;
}

void BatchCheck::plan_offer(Transfer& transfer, uint64_t count) {
  constexpr CallName kOffer("batch of checks");
  const uint64_t hash = hash_of(sums_.size());
  offer_ = {count, ~count, hash, ~hash};
  compared_ = 0;
  transfer.reset(Pattern::kAllReduce);
  transfer.fingerprint = kOffer.hash;
  transfer.dtype = DType::kUInt64;
  transfer.op = ReduceOp::kMin;
  transfer.piece_bytes = sizeof offer_;
  transfer.input.add(View::contiguous(offer_.data(), sizeof offer_));
  transfer.output.add(View::contiguous(least_.data(), sizeof least_));
  transfer.result_data = transfer.output.views().front().base;
}

void BatchCheck::plan_comparison(Transfer& transfer, size_t count) {
  compared_ = count;
  transfer.reset(Pattern::kBarrier);
  transfer.fingerprint = hash_of(count);
}

BatchCheck::Next BatchCheck::conclude(Transfer& transfer, size_t count, bool equal) {
  if (equal) {
    agreed_ = count;
    if (suspects_ != 0) suspects_ -= count;
    return Next::kAgreed;
  }
  if (count == 1) return Next::kFirstDiffers;
  suspects_ = count;
  plan_comparison(transfer, count / 2);
  return Next::kTransfer;
}

}  // namespace funcol::detail
