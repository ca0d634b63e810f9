#include <initializer_list>
#include <optional>

#include "memory/free_extents.h"
#include "memory/heap_file.h"
#include "shm/cores.h"
#include "support/catch.h"

namespace funcol::detail {
namespace {

TEST_CASE("free extents give the smallest fit, and merge with both neighbours") {
  FreeExtents free;
  free.add(100, 50);
  free.add(200, 20);
  CHECK(free.take(20) == std::optional<uint64_t>(200));
  CHECK(free.take(51) == std::nullopt);
  free.add(200, 20);
  free.add(150, 50);
  CHECK(free.take(110) == std::optional<uint64_t>(100));
  CHECK(free.take(10) == std::optional<uint64_t>(210));
  CHECK(free.take(1) == std::nullopt);
}

TEST_CASE("free extents never merge across zones, which are mapped apart") {
  const uint64_t border = HeapFile::zone_start(2);
  const bool lower_first = GENERATE(false, true);
  FreeExtents free;
  free.add(lower_first ? border - 10 : border, 10);
  free.add(lower_first ? border : border - 10, 10);
  CHECK(free.take(20) == std::nullopt);
}

TEST_CASE("zones tile the heap") {
  for (int zone = 0; zone < HeapFile::kZones; ++zone) {
    CHECK(HeapFile::zone_of(HeapFile::zone_start(zone)) == zone);
    CHECK(HeapFile::zone_of(HeapFile::zone_end(zone) - 1) == zone);
  }
  CHECK(HeapFile::zone_end(HeapFile::kZones - 1) == uint64_t{1} << HeapFile::kOffsetBits);
}

cpu_set_t on(std::initializer_list<int> cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  return set;
}

TEST_CASE("a rank is crowded when more ranks than cores contend for its cores") {
  using shm::is_crowded;
  CHECK_FALSE(is_crowded({on({0, 1}), on({0, 1})}, 0, std::nullopt));
  CHECK(is_crowded({on({0, 1}), on({0, 1}), on({0, 1})}, 0, std::nullopt));
  CHECK_FALSE(is_crowded({on({0}), on({1}), on({2})}, 1, std::nullopt));
  CHECK(is_crowded({on({0}), on({0}), on({1, 2, 3})}, 1, std::nullopt));
  CHECK_FALSE(is_crowded({on({0}), on({0}), on({1, 2, 3})}, 2, std::nullopt));
  CHECK(is_crowded({on({0, 1, 2, 3}), on({0, 1, 2, 3})}, 0, 1.5));
}

}  // namespace
}  // namespace funcol::detail
