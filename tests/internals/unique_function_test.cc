#include "funcol/process_group/detail/unique_function.h"

#include <array>
#include <functional>
#include <memory>

#include "support/catch.h"

namespace funcol::detail {
namespace {

// Counts up from `*count`, which it owns a share of. A large one lies on the heap.
UniqueFunction<int(int)> counter_of(std::shared_ptr<int> count, bool large) {
  if (!large) return [count = std::move(count)](int step) { return *count += step; };
  return [count = std::move(count), zeros = std::make_unique<std::array<int, 2>>()](int step) {
    return *count += step + zeros->back();
  };
}

TEST_CASE("a unique function keeps one copy of its callable through moves, and then frees it") {
  const auto count = std::make_shared<int>(10);
  const auto replaced = std::make_shared<int>(0);
  UniqueFunction<int(int)> first = counter_of(count, GENERATE(false, true));
  CHECK(first(1) == 11);
  UniqueFunction<int(int)> second = std::move(first);
  CHECK_FALSE(first);  // NOLINT(bugprone-use-after-move)
  UniqueFunction<int(int)> third = counter_of(replaced, GENERATE(false, true));
  third = std::move(second);
  CHECK(replaced.use_count() == 1);
  CHECK(count.use_count() == 2);
  CHECK(third(2) == 13);
  third = nullptr;
  CHECK_FALSE(third);
  CHECK(count.use_count() == 1);
}

TEST_CASE("a unique function passes on what can only be moved") {
  UniqueFunction<std::unique_ptr<int>(std::unique_ptr<int>)> same = [](auto given) {
    return given;
  };
  CHECK(*same(std::make_unique<int>(7)) == 7);
}

TEST_CASE("a unique function of a null pointer or of an empty function is empty") {
  CHECK_FALSE(UniqueFunction<void()>(static_cast<void (*)()>(nullptr)));
  CHECK_FALSE(UniqueFunction<void()>(std::function<void()>()));
  CHECK(UniqueFunction<void()>(std::function<void()>([] {})));
  CHECK(UniqueFunction<void()>(+[] {}));
}

}  // namespace
}  // namespace funcol::detail
