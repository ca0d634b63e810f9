#include "runtime/message_matcher.h"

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
    matched_.push_back({&message, offer->second});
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
    int64_t& count = own_note_.count;
    for (count = 0; count < std::ssize(own_note_.entries) && can_offer(count); ++count) {
      own_note_.entries[count] = {unoffered_[count]->call().tag,
                                  unoffered_[count]->message_bytes()};
    }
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
    Operation* message = take_oldest(pick.entries[0].tag);
    return Match{message, message->message_bytes()};
  }
  for (int64_t index = 0; index < offers.count; ++index) note_offer(offers.entries[index]);
  if (pick.count == 0) return std::nullopt;
  const Match match = matched_.front();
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

void MessageMatcher::note_offer(const Offer& offer) {
  if (Operation* message = take_oldest(offer.tag)) {
    matched_.push_back({message, offer.bytes});
  } else {
    unclaimed_.emplace(offer.tag, offer.bytes);
  }
}

Operation* MessageMatcher::take_oldest(int64_t tag) {
  const auto found = oldest_with(waiting_, tag);
  return found == waiting_.end() ? nullptr : waiting_.extract(found).mapped();
}

}  // namespace funcol::detail
