#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

std::vector<std::string> lines_of_record(const std::string& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

void expect_line(const std::string& line, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) expect(contains(line, part), line);
}

TEST_CASE("The flight record keeps the latest calls, and a stuck one before all else", "[host]") {
  const TemporaryDirectory folder;
  with_peer_held([&](const ProcessGroup& world, absl::FunctionRef<void()> release_peer) {
    std::vector<Future<Tensor>> queued;
    queued.reserve(3000);
    for (int call = 0; call < 3000; ++call)
      queued.push_back(broadcast(tensor_of<int>({1}), 1, world));
    if (world.rank() == 0) {
      const auto lines = lines_of_record(ok(write_flight_record(world, folder.path())));
      EXPECT(lines.size() == 2 + 64 + 1 && !contains(lines[2], "finished_ns"));
      expect_line(lines[2], {R"("number":1,"arguments":"int32[1], root 1","fingerprint":)"});
      release_peer();
    }
    ok(when_all(queued));
    const auto lines = lines_of_record(ok(write_flight_record(world, folder.path())));
    EXPECT(lines.size() == 2 + 2048 + 1 && lines.back() == R"({"kind":"end"})");
    expect_line(lines[0], {R"("format":1,)", R"("reason":"requested")", R"("dropped":952})"});
    expect_line(lines[2049], {R"("number":3000,"arguments":"int32[1], root 1")", R"("bytes":4,)",
                              R"("outcome":"OK")"});
  });
}

TEST_CASE("A flight record names a message's ends as ranks of the world", "[host]") {
  const TemporaryDirectory folder;
  on_ranks(3, [&](const ProcessGroup& world) {
    const std::optional<ProcessGroup> pair = ok(world.subgroup({1, 2}));
    if (!pair) return;
    if (pair->rank() == 1) ok(send(tensor_of<int>({1}), 0, *pair));
    if (pair->rank() == 0) ok(recv({1}, DType::kInt32, 1, *pair));
    const auto lines = lines_of_record(ok(write_flight_record(world, folder.path())));
    expect_line(lines[lines.size() - 2], {R"("number":1,"sender":2,"receiver":1,)"});
  });
}

TEST_CASE("A flight record keeps names as text, and says why it cannot be written", "[host]") {
  const TemporaryDirectory folder;
  on_ranks(1, [&](const ProcessGroup& world) {
    const ProcessGroup odd = *ok(world.subgroup({0}, {.name = "a\"\\\n\xff\xc3\xa9\xed\xa0\x80"}));
    ok(barrier(odd));
    const std::string path = ok(write_flight_record(odd, folder.path()));
    expect_line(lines_of_record(path)[2],
                {"\"name\":\"a\\\"\\\\\\u000a\\ufffd\xc3\xa9\\ufffd\\ufffd\\ufffd\""});
    expect(contains(message_of(write_flight_record(odd, path).status()), path),
           "a file not to pass for a folder");
  });
}

}  // namespace
}  // namespace funcol::test
