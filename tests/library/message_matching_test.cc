// Tags, receives from any rank, and receives that are posted ahead.
#include <algorithm>
#include <atomic>
#include <memory>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/clock.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum absl::StatusCode;
using Numbers = std::vector<int64_t>;

void send_number(const ProcessGroup& group, int64_t value, int destination, int tag) {
  const Numbers message{value};
  ok(group.send({as_buffer(message), destination, tag}));
}

int64_t recv_number(const ProcessGroup& group, int source, int tag) {
  Numbers message(1);
  ok(group.recv({as_buffer(message), source, tag}));
  return message[0];
}

TEST_CASE("Messages match by tag, and in order within a tag", "[host]") {
  const int seed = GENERATE(1, 2, 3);
  const int receiver = GENERATE(0, 1, 2);
  CAPTURE(seed, receiver);
  // More than one round offers.
  constexpr int kMessages = 150;
  std::mt19937 random(seed);
  std::vector<int> tags(kMessages);
  for (int& tag : tags) tag = static_cast<int>(random() % 40) - 3;
  std::vector<int> asked = tags;
  std::ranges::shuffle(asked, random);
  const auto message = [](int index) {
    return pattern({index % 50 == 7 ? 100000 : index % 3}, index);
  };
  on_ranks(3, [&](const ProcessGroup& world) {
    std::vector<Future<void>> sent;
    for (int index = 0; world.rank() == 0 && index < kMessages; ++index) {
      sent.push_back(send(owned(message(index)), receiver, world, {.tag = tags[index]}));
    }
    std::set<int> taken;
    std::vector<Future<Tensor>> received;
    std::vector<Array> expected;
    for (int place = 0; world.rank() == receiver && place < kMessages; ++place) {
      int index = 0;
      while (tags[index] != asked[place] || !taken.insert(index).second) ++index;
      expected.push_back(message(index));
      received.push_back(
          recv(expected.back().shape, DType::kFloat32, 0, world, {.tag = asked[place]}));
      if (place % seed == 0) ok(received.back());
    }
    expect_tensors(ok(when_all(received)), expected);
    ok(when_all(sent));
  });
}

TEST_CASE("A send whose operand is pending holds up no earlier message", "[host]") {
  const int source = GENERATE(0, kAnyRank);
  CAPTURE(source);
  const Array message = pattern({3}, 1);
  on_ranks(2, [&](const ProcessGroup& world) {
    const auto receive = [&](int from, int tag) {
      return recv(message.shape, DType::kFloat32, from, world, {.tag = tag});
    };
    if (world.rank() == 0) {
      const Future<void> first = send(owned(message), 1, world, {.tag = 1});
      const Future<void> second = send(receive(1, 0), 1, world, {.tag = 2});
      ok(world.barrier());
      ok(when_all(first, second));
      return;
    }
    ok(world.barrier());
    const Future<Tensor> second = receive(0, 2);
    // Lets the two ends find out that this receive has a send.
    second.wait_for(absl::Milliseconds(50)).IgnoreError();
    ok(send(receive(source, 1), 0, world));
    expect_tensors({ok(second)}, {message});
  });
}

TEST_CASE("A receive that is posted ahead holds up no other tag", "[host]") {
  on_ranks(3, [](const ProcessGroup& world) {
    if (world.rank() == 1) return;
    const int peer = 2 - world.rank();
    Numbers last(1);
    const Work ahead = world.recv({as_buffer(last), peer, 9});
    for (int turn = 0; turn < 20; ++turn) {
      if (turn % 2 == world.rank() / 2) {
        send_number(world, turn, peer, 0);
      } else {
        EXPECT(recv_number(world, peer, 0) == turn);
      }
    }
    send_number(world, world.rank(), peer, 9);
    ok(ahead);
    EXPECT(last[0] == peer);
  });
}

TEST_CASE("A receive from any rank takes each message with its tag once", "[host]") {
  constexpr int kEach = 12;
  const bool posted_first = GENERATE(false, true);
  on_ranks(4, [=](const ProcessGroup& world) {
    const auto value = [](int rank, int index) { return 100 * rank + index; };
    std::vector<Numbers> messages;
    std::vector<Work> sent;
    const auto send_all = [&] {
      for (int index = 0; index <= kEach; ++index) {
        messages.push_back({value(world.rank(), index)});
        // The first is for a receive that names its sender.
        sent.push_back(world.send({as_buffer(messages.back()), 1, index == 0 ? 5 : 0}));
      }
    };
    if (!posted_first) send_all();
    std::vector<Numbers> received(world.rank() == 1 ? 4 * kEach : 0, Numbers(1));
    std::vector<std::shared_ptr<Envelope>> envelopes;
    std::vector<Work> works;
    for (Numbers& buffer : received) {
      envelopes.push_back(std::make_shared<Envelope>());
      works.push_back(world.recv(
          {.output = as_buffer(buffer), .source = kAnyRank, .envelope = envelopes.back()}));
    }
    ok(world.barrier());
    if (posted_first) send_all();
    std::vector<int> counts(4);
    for (size_t index = 0; index < works.size(); ++index) {
      ok(works[index]);
      const int source = envelopes[index]->source;
      EXPECT(received[index][0] == value(source, ++counts.at(source)));
    }
    for (int rank = 0; world.rank() == 1 && rank < 4; ++rank) {
      EXPECT(recv_number(world, rank, 5) == value(rank, 0));
    }
    for (const Work& work : sent) ok(work);
  });
}

TEST_CASE("A tensor from any rank comes with its sender, in the ranks of its group", "[host]") {
  const Array message = pattern({GENERATE(3, 300000)}, 0);
  on_ranks(3, [&](const ProcessGroup& world) {
    const ProcessGroup turned = *ok(world.subgroup({2, 0, 1}));
    if (world.rank() == 2) ok(send(borrowed(message), 1, turned, {.tag = 7}));
    if (world.rank() != 0) return;
    const auto envelope = std::make_shared<Envelope>();
    expect_tensor(ok(recv(message.shape, DType::kFloat32, kAnyRank, turned,
                          {.tag = 7, .envelope = envelope})),
                  message);
    EXPECT(envelope->source == 0 && envelope->count == message.shape[0]);
  });
}

TEST_CASE("A receive that names its sender goes before one from any rank", "[host]") {
  on_ranks(2, [](const ProcessGroup& world) {
    Numbers from_any(1);
    Numbers named(1);
    std::vector<Work> works;
    if (world.rank() == 0) {
      works = {world.recv({as_buffer(from_any), kAnyRank}), world.recv({as_buffer(named), 1})};
    }
    ok(world.barrier());
    for (int value = 1; world.rank() == 1 && value <= 2; ++value) send_number(world, value, 0, 0);
    for (const Work& work : works) ok(work);
    EXPECT(world.rank() == 1 || (named[0] == 1 && from_any[0] == 2));
  });
}

TEST_CASE("A shorter message fills the start of a buffer that allows one", "[host]") {
  const int64_t length = GENERATE(0, 2, 100000);
  const int source = GENERATE(0, kAnyRank);
  on_ranks(2, [=](const ProcessGroup& world) {
    Numbers message(length);
    std::iota(message.begin(), message.end(), 1);
    if (world.rank() == 0) return ok(world.send(as_buffer(message), 1));
    Numbers buffer(length + 3, -1);
    const auto envelope = std::make_shared<Envelope>();
    ok(world.recv({as_buffer(buffer), source, 0, true, envelope}));
    message.resize(buffer.size(), -1);
    EXPECT(buffer == message && envelope->count == length && envelope->source == 0);
  });
}

TEST_CASE("Messages with one tag must still fit, and the error shows both ends", "[host]") {
  const int source = GENERATE(0, kAnyRank);
  const int64_t length = GENERATE(2, 4);
  on_failing_ranks(2, [=](const ProcessGroup& world) {
    Numbers buffer(world.rank() == 0 ? 3 : length);
    const Work work = world.rank() == 0 ? world.send({as_buffer(buffer), 1, 4})
                                        : world.recv({as_buffer(buffer), source, 4, length == 2});
    expect_error(work, kDisagreed,
                 {"input buffer int64[3], tag 4",
                  "output buffer int64[" + std::to_string(length) + "], tag 4"});
  });
}

TEST_CASE("Ends whose tags differ never match, and are found to wait for each other", "[host]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    Numbers buffer{world.rank()};
    const BufferOptions soon{.timeout = absl::Milliseconds(400)};
    const Work work = world.rank() == 0 ? world.send({as_buffer(buffer), 1, 1}, soon)
                                        : world.recv({as_buffer(buffer), 0, 2}, soon);
    expect_error(work, kDeadlineExceeded, {"tag 1", "tag 2"});
    EXPECT(buffer[0] == world.rank());
  });
}

TEST_CASE("A receive from any rank outlasts all senders but the last", "[host]") {
  std::atomic<bool> first_has_left = false;
  on_failing_ranks(3, [&](const ProcessGroup& world) {
    std::optional<ProcessGroup> group = ok(world.subgroup({0, 1, 2}));
    if (world.rank() == 1) {
      group.reset();
      first_has_left = true;
    } else if (world.rank() == 2) {
      wait_until([&] { return first_has_left.load(); });
      let_threads_run_for(absl::Milliseconds(50));
      send_number(*group, 8, 0, 0);
    } else {
      EXPECT(recv_number(*group, kAnyRank, 0) == 8);
      Numbers buffer(1);
      expect_error(group->recv({as_buffer(buffer), kAnyRank}), kUnavailable, {"1, 2 left"});
    }
  });
}

TEST_CASE("A receive from any rank is no deadlock while one rank may yet send", "[host]") {
  on_ranks(3, [](const ProcessGroup& world) {
    if (world.rank() == 0) EXPECT(recv_number(world, kAnyRank, 0) == 8);
    if (world.rank() == 2) {
      fast_forward(absl::Seconds(9));
      send_number(world, 8, 0, 0);
    }
    ok(world.barrier());
  });
}

TEST_CASE("With timeout_from_wait, time runs only while a thread waits", "[host]") {
  const int source = GENERATE(1, kAnyRank);
  std::atomic<bool> timed_out = false;
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    if (world.rank() == 1) {
      ok(world.barrier());
      send_number(world, 8, 0, 0);
      return wait_until([&] { return timed_out.load(); });
    }
    const BufferOptions patient{.timeout = absl::Milliseconds(500), .timeout_from_wait = true};
    Numbers buffer(1);
    const Work early = world.recv({as_buffer(buffer), source}, patient);
    fast_forward(absl::Seconds(2));
    ok(world.barrier());
    ok(early);
    EXPECT(buffer[0] == 8);
    const absl::Status late = world.recv({as_buffer(buffer), source}, patient).wait();
    timed_out = true;
    expect_error(late, kDeadlineExceeded, {"rank 1"});
  });
}

TEST_CASE("Destroying a group cancels a receive with timeout_from_wait, and fails nobody",
          "[host]") {
  const int source = GENERATE(1, kAnyRank);
  on_ranks(3, [&](const ProcessGroup& world) {
    std::optional<ProcessGroup> group = ok(world.subgroup({0, 1, 2}));
    if (world.rank() == 0) {
      Numbers buffer(1);
      absl::Status outcome;
      static_cast<void>(group->recv({as_buffer(buffer), source}, {.timeout_from_wait = true})
                            .then([&](const absl::Status& status) {
                              outcome = status;
                              return absl::OkStatus();
                            }));
      group.reset();
      expect_error(outcome, kCancelled, {"destroyed", "ProcessGroup::recv"});
    }
    ok(world.barrier());
    if (world.rank() == 1) send_number(*group, 8, 2, 0);
    if (world.rank() == 2) EXPECT(recv_number(*group, 1, 0) == 8);
  });
}

TEST_CASE("No send finishes into a receive that was cancelled", "[host]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    std::optional<ProcessGroup> group = ok(world.subgroup({0, 1}));
    Numbers buffer{8};
    if (world.rank() == 0) {
      static_cast<void>(group->recv(as_buffer(buffer), 1, {.timeout_from_wait = true})
                            .then([](const absl::Status&) { return absl::OkStatus(); }));
      group.reset();
    }
    ok(world.barrier());
    if (world.rank() == 1) expect_error(group->send(as_buffer(buffer), 0), kUnavailable, {"left"});
  });
}

TEST_CASE("A wait for one tag starts no other tag's time, and is the one that is named", "[host]") {
  std::atomic<bool> timed_out = false;
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    if (world.rank() == 1) {
      fast_forward(absl::Seconds(2));
      send_number(world, 8, 0, 0);
      return wait_until([&] { return timed_out.load(); });
    }
    const BufferOptions patient{.timeout = absl::Milliseconds(300), .timeout_from_wait = true};
    Numbers buffer(1);
    const Work ahead = world.recv({as_buffer(buffer), 1, 9}, patient);
    expect_error(world.recv({{nullptr, 1}, 1, 7}, {.timeout = absl::Milliseconds(300)}), kRefused);
    EXPECT(recv_number(world, 1, 0) == 8);
    const absl::Status late = world.recv({as_buffer(buffer), 1, 4}, patient).wait();
    timed_out = true;
    expect_error(late, kDeadlineExceeded, {"tag 4"});
    expect_error(ahead, kDeadlineExceeded);
  });
}

TEST_CASE("A receiver that is waiting learns why a send was refused, though its sender leaves",
          "[host]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    std::optional<ProcessGroup> group = ok(world.subgroup({0, 1}));
    Numbers buffer(1);
    // Connects the pair, so that the refusal is sure to meet the receive.
    ok(world.rank() == 0 ? group->send(as_buffer(buffer), 1) : group->recv(as_buffer(buffer), 0));
    const Work received = world.rank() == 1 ? group->recv(as_buffer(buffer), 0) : Work();
    ok(world.barrier());
    if (world.rank() == 1) return expect_error(received, kDisagreed, {"which was refused"});
    let_threads_run_for(absl::Milliseconds(20));
    expect_error(group->send({nullptr, 1, DType::kInt64}, 1), kRefused);
    group.reset();
  });
}

TEST_CASE("A GPU refuses tags and receives from any rank", "[ranks2]") {
  const Array message = pattern({4}, 0);
  on_ranks(2, [&](const ProcessGroup& world) {
    const RecvOptions tagged{.device = test_device(), .tag = 3};
    const absl::Status outcome =
        world.rank() == 0 ? status_of(send(owned(message), 1, world, {.tag = 3}))
                          : status_of(recv(message.shape, DType::kFloat32, 0, world, tagged));
    if (test_device().is_cpu()) return ok(outcome);
    expect_error(outcome, kRefused, {"a GPU has no tags"});
    expect_error(recv(message.shape, DType::kFloat32, kAnyRank, world, {.device = test_device()}),
                 kRefused, {"a GPU has no receives from any rank"});
    const int peer = 1 - world.rank();
    expect_error(
        exchange({{owned(message), peer}}, {{message.shape, DType::kFloat32, kAnyRank}}, world),
        kRefused, {"any rank"});
    expect_usable(world);
  });
}

TEST_CASE("Traces compare messages tag by tag", "[host]") {
  const auto trace_of = [](int rank, const std::vector<int>& tags, int source = 0) {
    const ProcessGroup world = ok(init_dry_run(rank, 2));
    const TraceScope scope;
    for (const int tag : tags) {
      if (rank == 0) ok(send(meta({tag}), 1, world, {.tag = tag}));
      if (rank == 1) ok(recv({tag}, DType::kFloat32, source, world, {.tag = tag}));
    }
    return scope.trace();
  };
  CHECK_FALSE(first_difference(trace_of(0, {1, 2}), trace_of(1, {2, 1})));
  CHECK_FALSE(first_difference(trace_of(0, {1, 2}), trace_of(1, {2, 1}, kAnyRank)));
  CHECK(first_difference(trace_of(0, {1, 2}), trace_of(1, {1, 3})));
}

}  // namespace
}  // namespace funcol::test
