#include <array>
#include <atomic>
#include <cstring>
#include <utility>
#include <vector>

#include "base/dtype_dispatch.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/exports.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

namespace dl = detail::dlpack;

// Another library's tensor: 0 to 11 in three rows.
template <class Fields>
struct Producer {
  using Public = typename Fields::Public;

  Producer() {
    if constexpr (std::is_same_v<Fields, dl::Versioned>) fields.major_version = 1;
    fields.tensor = {values.data(), dl::kHostDevice, 0, 2, dl::kFloatCode, 32, 1,
                     shape.data(),  nullptr,         0};
    fields.owner = this;
    fields.deleter = [](Public* self) {
      auto* producer = static_cast<Producer*>(dl::fields_of(self)->owner);
      producer->values.fill(-1);
      ++producer->deletions;
    };
  }

  absl::StatusOr<Tensor> lend() { return from_dlpack(reinterpret_cast<Public*>(&fields)); }

  std::array<float, 12> values = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  std::array<int64_t, 2> shape = {3, 4};
  Fields fields{};
  std::atomic<int> deletions = 0;
};

// A view of a float32 export that holds nothing.
Tensor seen_through(const dl::Description& given) {
  const Device device =
      given.device_type == dl::kHostDevice ? Device::cpu() : Device::cuda(given.device_index);
  return ok(Tensor::from_blob(
      given.data, Dims(given.shape, given.ndim), DType::kFloat32,
      {.strides = {given.strides, given.strides + given.ndim}, .device = device}));
}

template <class Fields>
void expect_import_borrows() {
  Producer<Fields> producer;
  Tensor x = ok(producer.lend());
  EXPECT(x.data() == producer.values.data() && x.is_borrowed() && x.is_contiguous());
  expect_error(x.mutable_data(), kRefused, {"borrows"});
  Tensor row = ok(x.select(0, 1));
  x = {};
  expect_tensor(row, {{4}, {4, 5, 6, 7}});
  auto passed_on = consume(to_dlpack(std::exchange(row, {})));
  EXPECT(producer.deletions == 0 && passed_on->tensor.data == &producer.values[4]);
  passed_on.reset();
  EXPECT(producer.deletions == 1);
}

TEST_CASE("A DLPack import borrows, and its deleter runs once, after the last holder", "[host]") {
  CHECK_NOTHROW(expect_import_borrows<dl::Versioned>());
  CHECK_NOTHROW(expect_import_borrows<dl::Unversioned>());
}

TEST_CASE("A DLPack import follows strides and offsets, and may be 0-d or empty", "[host]") {
  Producer<dl::Versioned> producer;
  producer.fields.deleter = nullptr;
  producer.fields.minor_version = 99;
  dl::Description& given = producer.fields.tensor;
  int64_t strides[] = {-4, 2};
  producer.shape = {3, 2};
  given.strides = strides;
  given.byte_offset = 9 * sizeof(float);
  CHECK(values_of<float>(ok(producer.lend())) == std::vector<float>{9, 11, 5, 7, 1, 3});

  const dl::Description matrix = given;
  given.ndim = 0;
  given.shape = given.strides = nullptr;
  expect_tensor(ok(producer.lend()), {{}, {9}});

  given = matrix;
  given.data = nullptr;
  producer.shape = {0, 2};
  expect_tensor(ok(producer.lend()), {{0, 2}, {}});
}

TEST_CASE("A refused DLPack import names the cause, and stays the caller's", "[host]") {
  const auto expect_refused = [](const char* cause, auto spoil) {
    Producer<dl::Versioned> producer;
    spoil(producer.fields);
    expect_error(producer.lend(), kRefused, {"DLPack", cause});
    CHECK(producer.deletions == 0);
  };
  expect_refused("major version is 2", [](auto& given) { given.major_version = 2; });
  expect_refused("device type is 10", [](auto& given) { given.tensor.device_type = 10; });
  expect_refused("device id, -1", [](auto& given) {
    given.tensor.device_type = dl::kCudaDevice;
    given.tensor.device_index = -1;
  });
  expect_refused("4 lanes", [](auto& given) { given.tensor.lanes = 4; });
  expect_refused("code 5 with 32 bits", [](auto& given) { given.tensor.type_code = 5; });
  expect_refused("code 2 with 8 bits", [](auto& given) { given.tensor.bits = 8; });
  expect_refused("ndim is -1", [](auto& given) { given.tensor.ndim = -1; });
  expect_refused("ndim is 33", [](auto& given) { given.tensor.ndim = 33; });
  expect_refused("shape is null", [](auto& given) { given.tensor.shape = nullptr; });
  expect_refused("negative length", [](auto& given) { given.tensor.shape[1] = -4; });
  expect_refused("pointer is null", [](auto& given) { given.tensor.data = nullptr; });
  expect_refused("not aligned", [](auto& given) { given.tensor.byte_offset = 2; });
  expect_refused("byte_offset", [](auto& given) { given.tensor.byte_offset = UINT64_MAX - 3; });
  expect_error(from_dlpack(static_cast<DLManagedTensor*>(nullptr)), kRefused, {"null"});
  expect_error(from_dlpack(static_cast<DLManagedTensorVersioned*>(nullptr)), kRefused, {"null"});
}

TEST_CASE("Every dtype goes through DLPack and back, 0-d and empty too", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup&) {
    for (const DType dtype : detail::kAllDTypes) {
      for (const Shape& shape : {Shape{}, Shape{2, 0}, Shape{1, 2, 1, 3, 2}}) {
        const Tensor x = ok(Tensor::zeros(shape, dtype, {.device = test_device()}));
        const Tensor view = ok(from_dlpack(ok(to_dlpack(x))));
        EXPECT(view.data() == (x.numel() > 0 ? x.data() : nullptr));
        for (const Tensor& back : {view, ok(from_dlpack(ok(to_dlpack_writable(view)))),
                                   ok(from_dlpack(ok(to_dlpack_unversioned(x))))}) {
          EXPECT(back.dtype() == dtype && back.device() == x.device() && back.shape() == x.shape());
        }
      }
    }
    expect_error(to_dlpack(meta({2})), kRefused, {"meta tensor"});
    expect_error(to_dlpack_writable(meta({2})), kRefused, {"meta tensor"});
    expect_error(to_dlpack_unversioned(meta({2})), kRefused, {"meta tensor"});
  });
}

TEST_CASE("A read-only export outlives its tensor, and sees no later write", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup&) {
    const Array values = pattern({40, 30}, 1);
    Tensor x = owned(values);
    const void* storage = x.data();
    consume(to_dlpack(x));
    EXPECT(ok(x.mutable_data()) == storage);

    const auto view = consume(to_dlpack(ok(x.transpose(0, 1))));
    EXPECT(view->major_version == 1 && view->flags == dl::kReadOnlyFlag);
    EXPECT(view->tensor.data == storage && ok(x.mutable_data()) != storage);
    x = {};
    const Tensor in_a_freed_block = owned(pattern({40, 30}, 2));
    expect_tensor(ok(seen_through(view->tensor).contiguous()),
                  as_strided(values, {30, 40}, {1, 30}));
  });
}

TEST_CASE("A writable export copies unless it is the only holder", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup&) {
    const Array values = pattern({4, 3}, 1);
    const auto expect_copied = [](Tensor tensor, const Array& expected) {
      const void* storage = tensor.data();
      const auto copy = consume(to_dlpack_writable(std::move(tensor)));
      EXPECT(copy->flags == dl::kCopiedFlag && copy->tensor.data != storage);
      expect_tensor(seen_through(copy->tensor), expected);
    };
    Tensor x = owned(values);
    const void* storage = x.data();
    expect_copied(x, values);
    expect_copied(ok(x.narrow(0, 1, 2)), narrow(values, 0, 1, 2));
    expect_copied(borrowed(values), values);
    Tensor repeated = ok(owned({{1}, {5}}).expand({3}));
    expect_copied(std::move(repeated), {{3}, {5, 5, 5}});
    EXPECT(consume(to_dlpack_unversioned(x))->tensor.data != storage);

    const auto taken = consume(to_dlpack_writable(std::move(x)));
    EXPECT(taken->flags == 0 && taken->tensor.data == storage);
    expect_tensor(seen_through(taken->tensor), values);
  });
}

TEST_CASE("Writing an exported result changes no other rank's", "[host]") {
  const std::vector<Array> inputs = patterns(3, {1 << 18});
  on_ranks(3, [&](const ProcessGroup& world) {
    Tensor total = ok(all_reduce(owned(inputs[world.rank()]), ReduceOp::kSum, world));
    if (world.rank() == 0) {
      const int64_t bytes = total.nbytes();
      std::memset(consume(to_dlpack_writable(std::exchange(total, {})))->tensor.data, 0, bytes);
    }
    ok(barrier(world));
    if (world.rank() != 0) expect_tensor(total, sum(inputs));
  });
}

TEST_CASE("A call in flight keeps a DLPack import alive", "[host]") {
  std::array<Producer<dl::Versioned>, 2> producers;
  with_peer_held([&](const ProcessGroup& world, absl::FunctionRef<void()> release_peer) {
    Producer<dl::Versioned>& producer = producers[world.rank()];
    Future<Tensor> total = all_reduce(producer.lend(), ReduceOp::kSum, world);
    release_peer();
    EXPECT(values_of<float>(ok(std::move(total))).back() == 22);
  });
  CHECK((producers[0].deletions == 1 && producers[1].deletions == 1));
}

}  // namespace
}  // namespace funcol::test
