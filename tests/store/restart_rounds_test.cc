// Unique ids in a store that outlives the ranks, as torchrun's does.
#include "bootstrap/restart_rounds.h"

#include <atomic>
#include <future>
#include <vector>

#include "base/status.h"
#include "wire.h"

namespace funcol::test {
namespace {

// One rank's view of the store. The ranks of an attempt share `allowed`, and all ranks die when
// the allowance is spent.
class MortalStore final : public Store {
 public:
  MortalStore(Store& store, std::atomic<int>& allowed) : store_(store), allowed_(allowed) {}

  absl::Status set(std::string_view key, std::string_view value) override {
    return spend() ? store_.set(key, value) : death();
  }
  absl::StatusOr<std::string> get(std::string_view key, absl::Duration timeout) override {
    const detail::Deadline deadline(timeout);
    for (bool alive = spend(); alive; alive = allowed_ >= 0) {
      absl::StatusOr<std::string> value = store_.get(key, absl::Milliseconds(1));
      if (value.ok() || deadline.passed()) return value;
      waits = true;
    }
    return death();
  }
  absl::StatusOr<int64_t> add(std::string_view key, int64_t amount) override {
    return spend() ? store_.add(key, amount) : death();
  }
  absl::StatusOr<bool> erase(std::string_view key) override {
    return spend() ? store_.erase(key) : death();
  }

  std::atomic<int> requests = 0;
  std::atomic<bool> waits = false;

 private:
  static absl::Status death() { return absl::UnavailableError("killed"); }
  bool spend() {
    ++requests;
    return --allowed_ >= 0;
  }

  Store& store_;
  std::atomic<int>& allowed_;
};

struct Attempt {
  std::string id;
  std::vector<int> ranks_in_order;
  int size = static_cast<int>(ranks_in_order.size());
  int requests_allowed = 1 << 30;
  absl::Duration last_ranks_timeout = kPatience;
};

struct AttemptOutcome {
  // The id or the error, for each rank that started.
  std::vector<std::string> words;
  int most_requests = 0;
};

// Each rank starts once the previous rank waits.
AttemptOutcome play(Store& store, const Attempt& attempt) {
  std::atomic<int> allowed = attempt.requests_allowed;
  std::vector<std::unique_ptr<MortalStore>> views;
  std::vector<std::future<absl::StatusOr<std::string>>> ranks;
  for (const int rank : attempt.ranks_in_order) {
    MortalStore* view = views.emplace_back(std::make_unique<MortalStore>(store, allowed)).get();
    ranks.push_back(
        std::async(std::launch::async, [&, view, rank]() -> absl::StatusOr<std::string> {
          detail::Settings settings;
          settings.rank = rank;
          settings.size = attempt.size;
          settings.timeout =
              rank == attempt.ranks_in_order.back() ? attempt.last_ranks_timeout : kPatience;
          const detail::Deadline deadline(settings.timeout);
          const auto on_timeout = [] { return absl::DeadlineExceededError("rank 0 is late"); };
          if (rank != 0) return detail::join_restart_round(*view, settings, deadline, on_timeout);
          FUNCOL_ASSIGN_OR_RETURN(const std::string key,
                                  detail::open_restart_round(*view, settings, deadline));
          FUNCOL_RETURN_IF_ERROR(detail::answer_restart_round(*view, key, attempt.id));
          return attempt.id;
        }));
    while (!view->waits &&
           ranks.back().wait_for(std::chrono::microseconds(200)) != std::future_status::ready) {
    }
  }
  AttemptOutcome outcome;
  for (size_t index = 0; index < ranks.size(); ++index) {
    const absl::StatusOr<std::string> words = ranks[index].get();
    outcome.words.push_back(words.value_or(message_of(words.status())));
    outcome.most_requests = std::max(outcome.most_requests, views[index]->requests.load());
  }
  return outcome;
}

using Words = std::vector<std::string>;

TEST_CASE("wherever an attempt is cut short, the next gets its own id") {
  const std::vector<int> order = GENERATE(std::vector{1, 2, 0}, std::vector{2, 0, 1});
  bool finished = false;
  for (int allowed = 0; !finished; ++allowed) {
    CAPTURE(order, allowed);
    const std::shared_ptr<Store> store = make_memory_store();
    finished = play(*store, {"old", {0, 1, 2}, 3, allowed}).words == Words(3, "old");
    REQUIRE(play(*store, {"new", order}).words == Words(3, "new"));
  }
}

TEST_CASE("a rank that never comes is named by the rest, and the next attempt is unharmed") {
  const std::shared_ptr<Store> store = make_memory_store();
  const std::vector<int> order = GENERATE(std::vector{0, 3, 1}, std::vector{3, 1, 0});
  CHECK(play(*store, {.id = "old",
                      .ranks_in_order = order,
                      .size = 4,
                      .last_ranks_timeout = absl::Milliseconds(200)})
            .words == Words(3, "rank 2 did not arrive in time"));
  CHECK(play(*store, {"new", {2, 1, 3, 0}}).words == Words(4, "new"));
}

TEST_CASE("a round's id is stored after a plus sign, where every release looks for it") {
  const std::shared_ptr<Store> store = make_memory_store();
  const std::string id = GENERATE("6 1 2 3", "+", "failed 14 and so on");
  CHECK(play(*store, {id, {1, 0}}).words == Words(2, id));
  CHECK(value_of(store->get("rounds/2/1/answer", kPatience)) == "+" + id);
}

TEST_CASE("a round's error reaches the other ranks as an error") {
  const std::shared_ptr<Store> store = make_memory_store();
  const detail::Deadline deadline(kPatience);
  detail::Settings root;
  root.size = 2;
  detail::Settings other = root;
  other.rank = 1;
  auto joined = std::async(std::launch::async, [&] {
    return detail::join_restart_round(*store, other, deadline, [] { return "timed out"; });
  });
  const absl::Status error = absl::ResourceExhaustedError("+ no descriptors");
  const std::string key = value_of(detail::open_restart_round(*store, root, deadline));
  REQUIRE_OK(detail::answer_restart_round(*store, key, error));
  CHECK(joined.get().status() == error);
}

TEST_CASE("a failed start-up gives the first cause, or the rank's own if the store has gone") {
  const std::shared_ptr<Store> store = make_memory_store();
  REQUIRE(play(*store, {"id", {1, 0}}).words == Words(2, "id"));
  detail::Settings settings;
  settings.size = 2;
  detail::RoundProgress progress =
      value_of(detail::RoundProgress::begin(*make_memory_store(), settings));
  REQUIRE_OK(progress.enter_start_up(*store));
  const absl::Status first = absl::ResourceExhaustedError("first");
  const absl::Status own = absl::FailedPreconditionError("own");
  CHECK(progress.end(*store, first) == first);
  CHECK(progress.check(*store) == first);
  CHECK(progress.end(*store, own) == first);
  std::atomic<int> allowed = 0;
  MortalStore lost(*store, allowed);
  CHECK(progress.end(lost, own) == own);
}

TEST_CASE("an elastic job may grow and shrink, at a cost to each rank that does not") {
  const std::shared_ptr<Store> store = make_memory_store();
  int attempts = 0;
  for (const int size : {2, 64, 2, 64}) {
    Attempt attempt{.id = std::to_string(++attempts), .ranks_in_order = {}, .size = size};
    for (int rank = size - 1; rank >= 0; --rank) attempt.ranks_in_order.push_back(rank);
    const AttemptOutcome outcome = play(*store, attempt);
    CHECK(outcome.words == Words(size, attempt.id));
    CHECK(outcome.most_requests <= 11);
  }
}

}  // namespace
}  // namespace funcol::test
