// What every Store does.
#include <future>
#include <optional>
#include <set>
#include <vector>

#include "wire.h"

namespace funcol::test {
namespace {

struct AnyStore {
  explicit AnyStore(bool over_tcp) {
    if (over_tcp) server = value_of(TcpStoreServer::listen());
    store = over_tcp ? client_of(*server) : make_memory_store();
  }
  Store* operator->() const { return store.get(); }

  std::optional<TcpStoreServer> server;
  std::shared_ptr<Store> store;
};

TEST_CASE("a store holds any bytes under any key until they are replaced or erased") {
  const AnyStore store(GENERATE(false, true));
  const std::string key("a/\0\xff", 4);
  for (const std::string& value : {std::string("\0\n\xfe", 3), std::string(), std::string("b")}) {
    REQUIRE_OK(store->set(key, value));
    CHECK(value_of(store->get(key, absl::ZeroDuration())) == value);
  }
  CHECK(value_of(store->erase(key)));
  CHECK_FALSE(value_of(store->erase(key)));
  CHECK(absl::IsDeadlineExceeded(store->get(key, absl::ZeroDuration()).status()));
}

TEST_CASE("a counter starts at zero and reads as decimal text") {
  const AnyStore store(GENERATE(false, true));
  CHECK(value_of(store->add("n", int64_t{1} << 40)) == int64_t{1} << 40);
  CHECK(value_of(store->add("n", -(int64_t{1} << 40) - 7)) == -7);
  CHECK(value_of(store->get("n", kPatience)) == "-7");
}

TEST_CASE("adding to text, or past 64 bits, is an error") {
  const AnyStore store(GENERATE(false, true));
  REQUIRE_OK(store->set("n", GENERATE("seven", "9223372036854775807")));
  CHECK_FALSE(store->add("n", 1).ok());
}

TEST_CASE("a get that times out names its key and leaves the store usable") {
  const AnyStore store(GENERATE(false, true));
  const absl::Status status = store->get("late", absl::Milliseconds(20)).status();
  CHECK(absl::IsDeadlineExceeded(status));
  CHECK(contains(message_of(status), "\"late\""));
  REQUIRE_OK(store->set("late", "here"));
  CHECK(value_of(store->add("n", 3)) == 3);
  CHECK(value_of(store->get("late", absl::InfiniteDuration())) == "here");
}

TEST_CASE("blocked gets let other threads use the store, and wake on set or add") {
  const AnyStore store(GENERATE(false, true));
  const auto get_later = [&](const char* key) {
    return std::async(std::launch::async, [&store, key] { return store->get(key, kPatience); });
  };
  auto first = get_later("value");
  auto second = get_later("value");
  auto counter = get_later("counter");
  CHECK(first.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout);
  REQUIRE_OK(store->set("value", "v"));
  CHECK(value_of(store->add("counter", 5)) == 5);
  CHECK(value_of(first.get()) == "v");
  CHECK(value_of(second.get()) == "v");
  CHECK(value_of(counter.get()) == "5");
}

TEST_CASE("threads that add together each get totals of their own") {
  const AnyStore store(GENERATE(false, true));
  std::vector<std::future<std::set<int64_t>>> threads(6);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      std::set<int64_t> totals;
      for (int call = 0; call < 50; ++call) totals.insert(store->add("n", 1).value_or(-1));
      return totals;
    });
  }
  std::set<int64_t> totals;
  for (auto& thread : threads) totals.merge(thread.get());
  CHECK(totals.size() == 300);
  CHECK(*totals.begin() == 1);
  CHECK(*totals.rbegin() == 300);
}

TEST_CASE("a store takes keys and values up to its limits and refuses larger ones") {
  const AnyStore store(GENERATE(false, true));
  const std::string key(8191, 'k');
  std::string value(8 << 20, '\0');
  for (size_t index = 0; index < value.size(); index += 509) value[index] = char(index % 127);
  CHECK(absl::IsInvalidArgument(store->set(key + "k", "")));
  CHECK(contains(message_of(store->set(key, value + "v")), "over the limit of 8388608"));
  REQUIRE_OK(store->set(key, value));
  CHECK((value_of(store->get(key, kPatience)) == value));
}

}  // namespace
}  // namespace funcol::test
