// A forked child has every tensor as it was at the fork, and neither side's writes reach the other.

#include <algorithm>
#include <csignal>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "forked_child.h"
#include "heap_usage.h"
#include "rank_processes.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/clock.h"
#include "support/exports.h"

namespace funcol::test {
namespace {

Array constant(int64_t length, float value) { return {{length}, std::vector(length, value)}; }

void fill(Tensor& tensor, float value) {
  ok(tensor.write<float>([&](absl::Span<float> values) { std::ranges::fill(values, value); }));
}

// Writes over whatever freed blocks of this size there are.
void reuse_freed_blocks(int64_t length) {
  std::vector<Tensor> tensors(64);
  for (Tensor& tensor : tensors) fill(tensor = ok(Tensor::empty({length}, DType::kFloat32)), -9);
}

TEST_CASE("A child reads what it inherited, whatever its parent writes and frees") {
  const int64_t length = GENERATE(4, 5000, 1 << 20);
  const Array array = pattern({length}, 0);
  Tensor rewritten = owned(array);
  Tensor patched = owned(array);
  Tensor freed = owned(array);
  Tensor spanned = owned(array);
  const absl::Span<float> span = ok(spanned.mutable_values<float>());
  const Tensor exported = owned(array);
  const auto exported_fields = consume(to_dlpack(exported));
  const ForkedChild child([&] {
    for (const Tensor& tensor : {rewritten, patched, freed, spanned, exported}) {
      expect_tensor(tensor, array);
    }
  });
  fill(rewritten, 1);
  ok(patched.copy_from(owned(constant(2, -1)), {1}));
  freed = {};
  std::ranges::fill(span, 2.0F);
  std::fill_n(static_cast<float*>(exported_fields->tensor.data), length, 3.0F);
  reuse_freed_blocks(length);
  expect_tensor(spanned, constant(length, 2));

  const ForkedChild second([&] { expect_tensor(spanned, constant(length, 2)); });
  std::ranges::fill(span, 4.0F);
  spanned = {};
  reuse_freed_blocks(length);
  CHECK(second.passes());
  CHECK(child.passes());
}

TEST_CASE("Nothing that a child writes reaches its parent") {
  const int64_t length = GENERATE(4, 5000);
  const Array array = pattern({length}, 0);
  std::vector<Tensor> tensors = {owned(array), owned(array), owned(array), owned(array)};
  const absl::Span<float> span = ok(tensors[0].mutable_values<float>());
  const ForkedChild child([&] {
    std::ranges::fill(span, 1.0F);
    fill(tensors[1], 1);
    std::fill_n(static_cast<float*>(const_cast<void*>(tensors[2].data())), length, 1.0F);
    for (int index = 0; index < 3; ++index) expect_tensor(tensors[index], constant(length, 1));
    tensors.clear();
    reuse_freed_blocks(length);
  });
  CHECK(child.passes());
  expect_tensors(tensors, std::vector(4, array));
}

TEST_CASE("A fork inside write divides the two processes' writes") {
  const Array array = pattern({5000}, 0);
  Tensor x = owned(array);
  ok(x.write<float>([&](absl::Span<float> values) {
    const ForkedChild child([&] {
      expect_tensor(x, array);
      std::ranges::fill(values, 1.0F);
    });
    std::ranges::fill(values, 2.0F);
    CHECK(child.passes());
  }));
  expect_tensor(x, constant(5000, 2));
}

TEST_CASE("Tens of thousands of spans survive a fork, and leave the parent mappings to spare") {
  constexpr int64_t kLength = 600;
  std::vector<Tensor> tensors(80000);
  std::vector<absl::Span<float>> spans;
  for (Tensor& tensor : tensors) fill(tensor = ok(Tensor::empty({kLength}, DType::kFloat32)), 1);
  for (size_t index = 0; index < tensors.size(); index += 2) {
    spans.push_back(ok(tensors[index].mutable_values<float>()));
  }
  const ForkedChild child([&] {
    for (const absl::Span<float> span : spans) EXPECT(std::exchange(span.back(), 3) == 1);
  });
  for (const absl::Span<float> span : spans) span.back() = 2;
  std::ifstream maps("/proc/self/maps");
  CHECK(std::count(std::istreambuf_iterator(maps), {}, '\n') < 20000);
  CHECK(child.passes());
  CHECK(std::ranges::all_of(spans, [](absl::Span<float> span) { return span.back() == 2; }));
}

TEST_CASE("A fork copies nothing, and what was kept for a child is freed once it has gone") {
  constexpr int64_t kLength = 16 << 20;
  const int64_t in_use_before = host_memory_stats().bytes_in_use;
  Tensor freed = ok(Tensor::zeros({kLength}, DType::kFloat32));
  std::optional<Tensor> kept = ok(Tensor::zeros({kLength}, DType::kFloat32));
  const void* storage = kept->data();
  const int64_t committed = committed_mebibytes();
  const ForkedChild child([&] { EXPECT(ok(freed.values<float>()).back() == 0); });
  CHECK(committed_mebibytes() <= committed);
  freed = {};
  CHECK(host_memory_stats().bytes_in_use >= 8 * kLength);
  CHECK(child.passes());
  fill(*kept, 1);
  CHECK(kept->data() == storage);
  kept.reset();
  wait_until([&] { return host_memory_stats().bytes_in_use <= in_use_before; });
}

TEST_CASE("After a fork, other ranks get what was written through a span") {
  on_processes(2, [](const ProcessGroup& world) {
    constexpr int64_t kLength = 1 << 20;
    Tensor x = ok(Tensor::zeros({kLength}, DType::kFloat32));
    const absl::Span<float> span = ok(x.mutable_values<float>());
    EXPECT(ForkedChild([] {}).passes());
    std::ranges::fill(span, 1.0F);
    expect_tensor(ok(all_reduce(x, ReduceOp::kSum, world)), constant(kLength, 2));
    expect_tensor(ok(broadcast(x, 0, world)), constant(kLength, 1));
    expect_tensor(ok(all_gather_tensor(x, 0, world)), constant(2 * kLength, 1));
    // The block is shared again when it is reused.
    x = {};
    x = owned(constant(kLength, 3));
    expect_tensor(ok(all_reduce(x, ReduceOp::kSum, world)), constant(kLength, 6));
  });
}

TEST_CASE("A child keeps its own and other ranks' blocks after its parent is killed") {
  constexpr int64_t kLength = 1 << 20;
  const Array array = pattern({kLength}, 0);
  const auto parent = [&](const ProcessGroup& world) {
    const Tensor own = owned(array);
    const Tensor received = ok(broadcast(meta({kLength}), 0, world));
    const ForkedChild child([&] {
      // The survivor first frees what the parent made after the fork, and then allocates.
      wait_until([] { return committed_mebibytes() < 100; });
      wait_until([] { return committed_mebibytes() > 200; });
      expect_tensors({own, received}, {array, array});
      std::cout << "the child has its tensors" << std::endl;
    });
    const Tensor later = ok(Tensor::zeros({200 << 20}, DType::kUInt8));
    raise(SIGKILL);
  };
  const auto survivor = [&](const ProcessGroup& world) {
    ok(broadcast(owned(array), 0, world));
    expect_error(barrier(world), absl::StatusCode::kUnavailable);
    wait_until([] { return committed_mebibytes() < 100; });
    let_threads_run_for(absl::Milliseconds(500));
    reuse_freed_blocks(kLength);
    // The child's hold is the last on the block that was broadcast.
    wait_until([&] { return host_memory_stats().bytes_in_use < 4 * kLength; });
  };
  if (as_rank([&](const ProcessGroup& world) {
        world.rank() == 0 ? survivor(world) : parent(world);
      })) {
    return;
  }
  const auto ranks = start_ranks_by_hand(2);
  require_rank_passed(ranks[0]->wait(), 0);
  CHECK(contains(ranks[1]->out(), "the child has its tensors"));
}

}  // namespace
}  // namespace funcol::test
