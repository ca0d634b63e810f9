// Wrappers stay with their tensors, and ranks must agree on them.
#include <string>
#include <utility>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

class Label final : public Wrapper {
 public:
  explicit Label(std::string words) : words_(std::move(words)) {}

  std::string describe() const override { return words_; }
  absl::StatusOr<Tensor> multiply(const Product& /*product*/) const override {
    return absl::UnimplementedError(words_);
  }

 private:
  std::string words_;
};

// Each is an object of its own, as on separate ranks.
std::shared_ptr<const Wrapper> label(const std::string& words = "blue") {
  return std::make_shared<Label>(words);
}

template <class T>
void expect_label(const T& tensor, const std::string& words = "blue",
                  SourceLocation where = SourceLocation::current()) {
  expect(tensor.wrapper() != nullptr && tensor.wrapper()->describe() == words,
         "the wrapper to stay", where);
}

TEST_CASE("A wrapper stays through views, copies, casts and moves", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    const Array values = pattern({4, 6}, 0);
    const Tensor plain = owned(values);
    const Tensor x = plain.wrapped(label());
    EXPECT(plain.wrapper() == nullptr && x.unwrapped().wrapper() == nullptr &&
           x.data() == plain.data());
    const Tensor turned = ok(x.transpose(0, 1));
    expect_label(ok(x.view(DType::kUInt8)));
    for (const absl::StatusOr<Tensor>& made :
         {x.narrow(0, 1, 0), x.slice(1, 0, 6, 2), x.select(0, 1), x.unsqueeze(0), x.permute({1, 0}),
          x.expand({2, 4, 6}), x.reshape({24}), turned.reshape({24}), turned.contiguous(),
          x.clone(), x.to(DType::kBFloat16), turned.to(Device::cpu()),
          ok(x.to(Device::cpu())).to(test_device()), meta({2}).wrapped(label()).to(DType::kFloat16),
          meta({2}).wrapped(label()).to(Device::cuda(1)), concatenate({x, x}, 1)}) {
      expect_label(ok(made));
    }
    expect_error(to_dlpack(x), kRefused, {"blue", "unwrapped()"});
    Tensor written = x;
    ok(written.mutable_data());
    expect_label(written);
    EXPECT(written.data() != plain.data());
    EXPECT(contains(to_string(meta({2}).wrapped(label("a\"\n"))), R"(wrapped as "a\"\n")"));
  });
}

TEST_CASE("Concatenation joins tensors that are alike along any dim", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    for (const int dim : {0, 1, 2}) {
      std::vector<Array> arrays;
      std::vector<Tensor> parts;
      for (const int length : {2, 0, 3}) {
        Shape shape = {3, 4, 5};
        shape[dim] = length;
        parts.push_back(borrowed(arrays.emplace_back(pattern(shape, length))));
      }
      expect_tensor(ok(concatenate(parts, dim - 3)), join(arrays, dim));
    }
    const Tensor x = owned(pattern({2, 3}, 0));
    expect_error(concatenate({}, 0), kRefused, {"no tensors"});
    expect_error(concatenate({x}, 2), kRefused, {"dim 2"});
    expect_error(concatenate({x, ok(x.transpose(0, 1))}, 0), kRefused, {"[2, 3]", "[3, 2]"});
    expect_error(concatenate({x, ok(x.select(0, 0))}, 1), kRefused, {"[2, 3]", "[3]"});
    expect_error(concatenate({x, x.wrapped(label())}, 0), kRefused, {"blue"});
    expect_error(concatenate({x, meta({2, 3})}, 0), kRefused, {"meta"});
  });
}

TEST_CASE("A wrapper stays through every collective", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    using enum ReduceOp;
    const int peer = 1 - world.rank();
    const Tensor x = owned(pattern({4, 6}, world.rank())).wrapped(label());
    const Tensor rooted = world.rank() == 0 ? x : meta({4, 6}).wrapped(label());
    const Future<Tensor> pending = barrier(world).then([&] { return x; });
    for (const Future<Tensor>& result :
         {scatter(rooted, 1, 0, world), scatter(rooted, 0, 0, world, {.sizes = {4, 0}}),
          scatter({rooted, rooted}, 0, world), broadcast(rooted, 0, world), gather(x, 0, 0, world),
          all_gather_tensor(x, 1, world), all_gather_tensor(x, 0, world, {.uneven = true}),
          all_gather_tensor(scatter(rooted, 0, 0, world), 0, world),
          all_gather_tensor(pending, 0, world), all_to_all_single(x, world),
          all_to_all_single(x, world, {.input_splits = {1, 3}}), permute_tensor(x, {1, 0}, world),
          all_reduce(x, kSum, world), reduce(x, kMax, 0, world),
          reduce_scatter_tensor(x, kAvg, 0, world)}) {
      expect_label(ok(result));
    }
    for (const Tensor& part : ok(all_to_all({x, x}, world))) expect_label(part);
    expect_label(
        ok(exchange({{x, peer}}, {{{4, 6}, x.dtype(), peer, x.device(), label()}}, world))[0]);
    if (world.rank() == 0) {
      ok(send(x, 1, world).wait());
    } else {
      expect_label(
          ok(recv({4, 6}, x.dtype(), 0, world, {.device = x.device(), .wrapper = label()})));
    }

    const std::vector<Tensor> each =
        ok(all_gather_tensor_coalesced({x.unwrapped(), x, x.wrapped(label("red"))}, 0, world));
    EXPECT(each[0].wrapper() == nullptr);
    expect_label(each[1]);
    expect_label(each[2], "red");
    expect_error(all_to_all({x, x.wrapped(label("red"))}, world), kRefused, {"blue", "red"});
    expect_error(scatter({x, x.unwrapped()}, 0, world), kRefused, {"mixes", "blue"});
    expect_usable(world);
  });
}

TEST_CASE("A wrapper stays through every layout", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    const Array values = pattern({5, 6}, 0);
    const Tensor whole = (world.rank() == 0 ? owned(values) : meta({5, 6})).wrapped(label());
    DTensor x = ok(distribute_tensor(whole, mesh, {StridedShard(0, 2), Shard(0)}));
    expect_label(x);
    expect_label(ok(unshard(x, "tp", {.dtype = DType::kBFloat16})));
    const DTensor turned = ok(x.transpose(0, -1));
    expect_label(turned);
    expect_tensor(ok(full_tensor(turned)), as_strided(values, {6, 5}, {1, 6}));
    using Layouts = std::vector<std::vector<Placement>>;
    for (const auto& placements : Layouts{{Shard(1), Shard(0)},
                                          {Partial(), Shard(1)},
                                          {Replicate(), Replicate()},
                                          {Replicate(), Replicate()}}) {
      x = ok(redistribute(x, placements));
      expect_label(x);
    }
    expect_label(ok(full_tensor(x)));
    expect_error(
        DTensor::from_local(owned(values).wrapped(world.rank() == 2 ? label("red") : label()), mesh,
                            {Replicate(), Replicate()}),
        kRefused, {"ranks 0 and 2 have different wrappers"});
  });
}

TEST_CASE("Ranks that disagree about a wrapper fail the call, and are shown both", "[ranks2]") {
  const int call = GENERATE(0, 1, 2, 3);
  const bool has_one = GENERATE(false, true);
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const auto own = world.rank() == 0 ? label() : has_one ? label("red") : nullptr;
    const Tensor x = owned(pattern({4}, 0)).wrapped(own);
    const auto outcome = [&] {
      if (call == 0) return status_of(scatter(x, 0, 0, world));
      if (call == 1) return status_of(all_gather_tensor(x, 0, world, {.uneven = true}));
      if (call == 2) {
        return status_of(
            distribute_tensor(x, ok(DeviceMesh::create(world, {{"tp", 2}})), {Shard(0)}));
      }
      if (world.rank() == 0) return status_of(send(x, 1, world));
      return status_of(recv({4}, x.dtype(), 0, world, {.device = x.device(), .wrapper = own}));
    };
    expect_error(outcome(), kDisagreed,
                 {"wrapped as \"blue\"", has_one ? "wrapped as \"red\"" : "rank 1"});
  });
}

TEST_CASE("A function of a Partial sees the whole value", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}));
    const auto terms = [&](float first, float second) {
      return ok(DTensor::from_local(tensor_of<float>({world.rank() == 0 ? first : second}), mesh,
                                    {Partial()}));
    };
    const auto value_after = [](const DTensor& x, float (*function)(float)) {
      const auto apply = [&](absl::Span<const Tensor> pieces) {
        return tensor_of<float>({function(values_of<float>(pieces[0])[0])});
      };
      return values_of<float>(ok(full_tensor(elementwise({x}, apply))))[0];
    };
    EXPECT(value_after(terms(3, 4), [](float x) { return x + 10; }) == 17);
    EXPECT(value_after(terms(3, -4), [](float x) { return std::abs(x); }) == 1);
    EXPECT(value_after(terms(3, 4), [](float x) { return std::min(x, 5.0F); }) == 5);

    const Array values = pattern({3, 4}, 0);
    const DTensor rows = ok(distribute_tensor(owned(values).wrapped(label()), mesh, {Shard(0)}));
    const Future<DTensor> columns = distribute_tensor(owned(values), mesh, {Shard(1)});
    const auto last = [](absl::Span<const Tensor> pieces) { return pieces.back(); };
    const DTensor aligned = ok(elementwise({rows, columns}, last));
    EXPECT(aligned.layout() == rows.layout());
    expect_label(aligned);
    expect_tensor(ok(full_tensor(aligned)), values);
    expect_error(elementwise({rows, terms(1, 2)}, last), kRefused, {"[3, 4]", "[1]"});
    expect_error(elementwise({rows}, [](auto pieces) { return pieces[0].reshape({-1}); }), kRefused,
                 {"the function made a piece of shape"});
  });
}

TEST_CASE("copy_from keeps the target's wrapper", "[host]") {
  const Tensor original = owned(pattern({4}, 0)).wrapped(label());
  Tensor x = original;
  for (const char* words : {"into a copy", "in place"}) {
    ok(x.copy_from(owned(pattern({2}, 1)).wrapped(label(words))));
    expect_label(x);
  }
  CHECK(x.data() != original.data());
}

TEST_CASE("A rank that is told a shape still names the wrapper", "[ranks2]") {
  const bool by_message = GENERATE(false, true);
  on_failing_ranks(2, [=](const ProcessGroup& world) {
    const Tensor x = owned(pattern({4}, 0)).wrapped(label());
    const auto call = [&](const std::shared_ptr<const Wrapper>& expected) {
      if (by_message) {
        return world.rank() == 0 ? send(x, 1, world).then([&] { return x; })
                                 : recv(0, world, {.device = test_device(), .wrapper = expected});
      }
      const std::vector<Tensor> list =
          world.rank() == 0 ? std::vector{x, x} : std::vector{meta({}).wrapped(expected)};
      return scatter(list, 0, world, {.shape_from_root = true});
    };
    expect_label(ok(call(label())));
    expect_error(call(label("red")), kDisagreed, {"blue", "red"});
  });
}

}  // namespace
}  // namespace funcol::test
