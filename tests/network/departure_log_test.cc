#include "net/departure_log.h"

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "support/catch.h"

namespace funcol::test {
namespace {

using detail::net::DepartureLog;

// The logs of a world of seven ranks, of which six make groups.
class Logs final : private detail::net::Outbox {
 public:
  Logs() {
    detail::net::Outbox& outbox = *this;
    for (int rank = 0; rank < 7; ++rank) logs_.emplace_back(outbox);
  }

  DepartureLog& of(int member) { return logs_[members_[member]]; }
  int members() const { return static_cast<int>(members_.size()); }
  int messages() const { return messages_; }

  void leave(int member, uint64_t key) {
    of(member).add(key, {key + 1, absl::OkStatus()}, members_, member);
    for (; !in_flight_.empty(); in_flight_.pop_front()) {
      detail::net::Reader reader(in_flight_.front().second);
      logs_[in_flight_.front().first].on_message(reader);
    }
  }

 private:
  void send(int rank, const std::string& message) override {
    in_flight_.emplace_back(rank, message);
    ++messages_;
  }
  void send_to_all(const std::string& /*message*/) override { FAIL("a departure was flooded"); }
  void drop(int /*rank*/) override { FAIL("a link was dropped"); }

  std::vector<int> members_ = {5, 0, 3, 6, 1, 2};
  std::deque<DepartureLog> logs_;
  std::deque<std::pair<int, std::string>> in_flight_;
  int messages_ = 0;
};

TEST_CASE("A departure is kept while any member has the group, and is then forgotten") {
  constexpr uint64_t kGroups = 1000;
  Logs logs;
  const int holder = GENERATE(0, 2, 5);
  for (uint64_t key = 0; key < kGroups; ++key) {
    if (key == DepartureLog::kUnreported) CHECK(logs.messages() == 0);
    for (int member = 0; member < logs.members(); ++member) {
      if (member != holder || key != 0) logs.leave(member, key);
    }
  }
  for (int member = 0; member < logs.members(); ++member) {
    if (member == holder) continue;
    REQUIRE(logs.of(member).find(0) != nullptr);
    CHECK(logs.of(member).find(0)->started == 1);
    CHECK(logs.of(member).departures().size() == DepartureLog::kUnreported + 1);
  }

  logs.leave(holder, 0);
  for (uint64_t key = kGroups; key < kGroups + DepartureLog::kUnreported; ++key) {
    for (int member = 0; member < logs.members(); ++member) logs.leave(member, key);
  }
  for (int member = 0; member < logs.members(); ++member) {
    CHECK(logs.of(member).departures().size() == DepartureLog::kUnreported);
  }
}

}  // namespace
}  // namespace funcol::test
