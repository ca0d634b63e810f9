#include "runtime/message_matcher.h"

#include <absl/types/span.h>

#include <algorithm>
#include <utility>

namespace funcol::detail {
namespace {

// Unlike `find`, this gives the first of several entries.
template <class ByTag>
auto oldest_with(ByTag& entries, int64_t tag) {
  const auto found = entries.lower_bound(tag);
  return found != entries.end() && found->first == tag ? found : entries.end();
}

}  // namespace

void MessageMatcher::add(Operation& message) {
  const int64_t tag = message.call().tag;
  if (const auto offer = oldest_with(unclaimed_, tag); offer != unclaimed_.end()) {
    matched_.push_back({&message, std::move(offer->second)});
    unclaimed_.erase(offer);
    return;
  }
  waiting_.emplace(tag, &message);
  if (sending_) unoffered_.push_back(&message);
}

void MessageMatcher::remove(const Operation& message) {
  take_oldest(message.call().tag);
  if (sending_) unoffered_.pop_front();
}

void MessageMatcher::replace(const Operation& message, Operation& replacement) {
  oldest_with(waiting_, message.call().tag)->second = &replacement;
  if (sending_) unoffered_.front() = &replacement;
}

void MessageMatcher::begin_round(Transfer& transfer) {
  constexpr CallName kRound("matching messages");
  if (sending_) {
    write_offers();
  } else {
    own_note_.count = matched_.empty() ? 0 : 1;
    if (!matched_.empty()) own_note_.entries[0].tag = matched_.front().message->call().tag;
  }
  transfer.reset(Pattern::kAllGather);
  transfer.fingerprint = kRound.hash;
  transfer.device = Device::cpu();
  transfer.input.add(View::contiguous(&own_note_, sizeof(Note)));
  transfer.output.add(View::parts(notes_.data(), sizeof(Note)));
}

std::optional<MessageMatcher::Match> MessageMatcher::end_round() {
  const auto& [offers, pick] = notes_;
  offered_ += offers.count - pick.count;
  if (sending_) {
    unoffered_.erase(unoffered_.begin(), unoffered_.begin() + offers.count);
    if (pick.count == 0) return std::nullopt;
    return Match{take_oldest(pick.entries[0].tag)};
  }
  read_offers(offers);
  if (pick.count == 0) return std::nullopt;
  Match match = std::move(matched_.front());
  matched_.pop_front();
  return match;
}

Operation* MessageMatcher::find_wanted(const MessageMatcher& pair) const {
  // Each map skips to the other's next tag, so a long map costs little beside a short one.
  auto wanted = waiting_.begin();
  while (wanted != waiting_.end()) {
    const auto offer = pair.unclaimed_.lower_bound(wanted->first);
    if (offer == pair.unclaimed_.end()) break;
    if (offer->first == wanted->first) return wanted->second;
    wanted = waiting_.lower_bound(offer->first);
  }
  return nullptr;
}

void MessageMatcher::write_offers() {
  static_assert(std::tuple_size_v<decltype(Note::lengths)> >= MessageShape::kMostDims);
  absl::Span<int64_t> room = absl::MakeSpan(own_note_.lengths);
  int64_t& count = own_note_.count;
  for (count = 0; count < std::ssize(own_note_.entries) && can_offer(count); ++count) {
    const Operation& message = *unoffered_[count];
    Offer& offer = own_note_.entries[count];
    offer = {.tag = message.call().tag, .bytes = message.message_bytes()};
    const std::optional<MessageShape> shape = message.message_shape();
    if (!shape) continue;
    if (shape->lengths.size() > room.size()) break;
    offer.dtype = static_cast<uint16_t>(shape->dtype);
    offer.ndim = static_cast<int16_t>(shape->lengths.size());
    std::ranges::copy(shape->lengths, room.begin());
    room.remove_prefix(offer.ndim);
  }
}

void MessageMatcher::read_offers(const Note& note) {
  absl::Span<const int64_t> unread = note.lengths;
  for (int64_t index = 0; index < note.count; ++index) {
    const Offer& offer = note.entries[index];
    Size size{offer.bytes};
    if (offer.ndim >= 0) {
      const absl::Span<const int64_t> lengths = unread.subspan(0, offer.ndim);
      size.shape = {static_cast<DType>(offer.dtype), {lengths.begin(), lengths.end()}};
      unread.remove_prefix(lengths.size());
    }
    if (Operation* message = take_oldest(offer.tag)) {
      matched_.push_back({message, std::move(size)});
    } else {
      unclaimed_.emplace(offer.tag, std::move(size));
    }
  }
}

Operation* MessageMatcher::take_oldest(int64_t tag) {
  const auto found = oldest_with(waiting_, tag);
  return found == waiting_.end() ? nullptr : waiting_.extract(found).mapped();
}

}  // namespace funcol::detail
