#include "stress/delivery_generator.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

namespace funcol::tools {
namespace {

class DeliveryGenerator {
 public:
  DeliveryGenerator(Random& random, const Plan& plan, Step& step)
      : random_(random), mesh_(plan.program().mesh), step_(step) {
    // Steps often share their tags, but a receive from any rank takes its tag from later steps.
    const int fresh = 10 * (plan.step_count() + 1);
    first_tag_ =
        random.one_of(std::array{0, 0, -1, fresh, fresh, std::numeric_limits<int>::max() - 5});
    tag_count_ = random.one_of(std::array{1, 2, 2, 3, 6});
    chance_of_any_rank_ = random.one_of(std::array{0, 0, 30, 30, 100});
    chance_of_room_ = step.buffers ? random.one_of(std::array{0, 50, 100}) : 0;
  }

  void draw() && {
    for_each_message(
        [&](int sender, int receiver, size_t input) { draw_one(sender, receiver, input); });
    // A receive from any rank could take the message of a later receive that names its sender.
    for_each_message([&](int sender, int receiver, size_t input) {
      Delivery& delivery = step_.parts[sender].deliveries[input];
      if (!delivery.any_rank) return;
      delivery.turn = std::max(delivery.turn, tags_[{receiver, delivery.tag}].last_named_turn + 1);
      Part& part = step_.parts[receiver];
      if (!part.waits()) part.waiting = Waiting::kWait;
    });
  }

 private:
  // The messages to one rank with one tag.
  struct TagUse {
    int last_named_turn = -1;
    // Of the first message that goes to a receive from any rank.
    const Input* input = nullptr;
    std::optional<int64_t> room = {};
  };

  template <class Visit>
  void for_each_message(Visit visit) {
    for (int sender = 0; sender < mesh_.size(); ++sender) {
      const std::vector<int> members = *members_of(mesh_, step_, sender);
      const std::vector<int>& peers = step_.parts[sender].peers;
      for (size_t input = 0; input < peers.size(); ++input)
        visit(sender, members[peers[input]], input);
    }
  }

  void draw_one(int sender, int receiver, size_t index) {
    Input& input = step_.parts[sender].inputs[index];
    const int tag = first_tag_ + random_.below(tag_count_);
    // A sender's messages with one tag keep their order.
    Delivery& delivery = latest_[{sender, receiver, tag}];
    delivery.tag = tag;
    delivery.turn = std::max(delivery.turn, random_.below(20));
    delivery.any_rank = delivery.any_rank || random_.percent(chance_of_any_rank_);
    delivery.room.reset();
    if (random_.percent(chance_of_room_)) {
      delivery.room =
          input.shape[0] + random_.one_of(std::array<int64_t, 4>{0, 1, 100, input.shape[0]});
    }
    TagUse& use = tags_[{receiver, tag}];
    if (!delivery.any_rank) {
      use.last_named_turn = std::max(use.last_named_turn, delivery.turn);
    } else if (use.input == nullptr) {
      use.input = &input;
      use.room = delivery.room;
    } else if (!input.link) {
      // Each of these messages must fit each of their receives.
      input = *use.input;
      input.seed = static_cast<uint32_t>(random_.bits());
      delivery.room = use.room;
      if (use.room) input.shape[0] = random_.below(*use.room + 1);
    }
    step_.parts[sender].deliveries.push_back(delivery);
  }

  Random& random_;
  const MeshSpec& mesh_;
  Step& step_;
  int first_tag_;
  int tag_count_;
  int chance_of_any_rank_;
  int chance_of_room_;
  // By receiver and tag, and by sender too.
  std::map<std::pair<int, int>, TagUse> tags_;
  std::map<std::tuple<int, int, int>, Delivery> latest_;
};

}  // namespace

void draw_deliveries(Random& random, const Plan& plan, Step& step) {
  DeliveryGenerator(random, plan, step).draw();
}

}  // namespace funcol::tools
