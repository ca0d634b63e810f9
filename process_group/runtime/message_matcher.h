// Pairing sends with receives by their tags. Nothing here moves data or knows of a queue.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>

#include "runtime/operation.h"
#include "transport/transfer.h"

namespace funcol::detail {

// One end of the messages from one rank to another.
//
// The ends first assume that their oldest messages match, which costs nothing. If those disagree,
// the ends go on in rounds, in each of which the sender offers its further messages and the
// receiver may pick one from an earlier round. The picked message moves next. Once no offer is
// left, the ends are in order again. An offer has the message's size, so a receive that does not
// know the size learns it in the same way: it disagrees at first, and then picks an offer.
class MessageMatcher {
 public:
  // As the sender's Operation::message_bytes and Operation::message_shape.
  struct Size {
    int64_t bytes = Operation::kUnknownBytes;
    std::optional<MessageShape> shape = {};
  };
  struct Match {
    Operation* message;
    // Only at the receiver.
    Size size = {};
  };

  explicit MessageMatcher(bool sending) : sending_(sending) {}

  // `message` is the newest at this end.
  void add(Operation& message);
  // These two are for the oldest message with its tag, if that has not been offered or matched. At
  // the sender, it must be the oldest of all.
  void remove(const Operation& message);
  void replace(const Operation& message, Operation& replacement);

  // The same at both ends, between rounds.
  bool in_order() const { return offered_ == 0; }
  // Whether this end has something to offer or to pick.
  bool has_news() const { return can_offer(0) || !matched_.empty(); }
  void begin_round(Transfer& transfer);
  // Returns the message that moves next, if one was picked, and forgets it.
  std::optional<Match> end_round();

  // For receives from any rank: one of them that `pair` has an offer for and no receive, or null.
  Operation* find_wanted(const MessageMatcher& pair) const;

 private:
  struct Offer {
    int32_t tag = 0;
    uint16_t dtype = 0;
    // Negative if the message has no shape.
    int16_t ndim = -1;
    int64_t bytes = 0;
  };
  // What an end says in a round. The receiver's only entry, if any, is its pick.
  struct Note {
    int64_t count = 0;
    std::array<Offer, 64> entries{};
    // The offers' shapes, one after another.
    std::array<int64_t, 64> lengths{};
  };

  // A picked message holds the channel, so a message is not offered until its operand is ready.
  // That operand may need an earlier message of the same pair.
  bool can_offer(size_t index) const {
    return index < unoffered_.size() && unoffered_[index]->operands_ready();
  }
  void write_offers();
  void read_offers(const Note& note);
  // Null if no message waits with `tag`.
  Operation* take_oldest(int64_t tag);

  bool sending_;
  // By tag, oldest first: the sender's messages, or the receiver's that have no offer.
  std::multimap<int64_t, Operation*> waiting_;
  // The number of offers that have not been picked.
  int64_t offered_ = 0;
  // The sender's note and the receiver's, and this end's own.
  std::array<Note, 2> notes_{};
  Note own_note_;

  // Only at the sender.
  std::deque<const Operation*> unoffered_;
  // Only at the receiver: by tag, the sizes of the offers that have no receive; and the rest.
  std::multimap<int64_t, Size> unclaimed_;
  std::deque<Match> matched_;
};

}  // namespace funcol::detail
