#include <ATen/DLConvertor.h>
#include <ATen/ops/_make_dual.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/forward_grad.h>

#include <complex>
#include <utility>
#include <vector>

#include "support.h"

namespace funcol::test {
namespace {

using libtorch::from_torch;
using libtorch::to_torch;

TEST_CASE("Torch's own DLPack converter and the adapter agree with funcol on every dtype",
          "[any-device]") {
  for (const auto& [dtype, scalar_type] : libtorch::detail::kScalarTypes) {
    CAPTURE(dtype);
    const at::Tensor x = counting({3, 4}).to(scalar_type).t().narrow(0, 1, 2);
    const Tensor imported = ok(from_dlpack(at::toDLPackVersioned(x)));
    for (const Tensor& ours : {imported, ok(from_dlpack(at::toDLPack(x))), from_torch(x)}) {
      CHECK((ours.dtype() == dtype && ours.data() == x.const_data_ptr()));
      CHECK(shape_of(ours.strides()) == x.strides().vec());
    }
    const at::Tensor view = at::fromDLPackVersioned(ok(to_dlpack(imported)));
    CHECK(view.const_data_ptr() == x.const_data_ptr());
    for (const at::Tensor& theirs :
         {view, at::fromDLPack(ok(to_dlpack_unversioned(imported))), to_torch(imported)}) {
      CHECK(theirs.scalar_type() == scalar_type);
      CHECK(theirs.to(at::kComplexDouble).equal(x.to(at::kComplexDouble)));
    }
  }
}

TEST_CASE("from_torch holds the storage for as long as it needs it") {
  at::Tensor x = counting({4});
  const c10::Storage storage = x.storage();
  Tensor ours = from_torch(std::exchange(x, {}));
  CHECK(storage.use_count() == 2);
  CHECK(values_of<double>(ours) == std::vector<double>{0, 1, 2, 3});
  ours = {};
  CHECK(storage.use_count() == 1);
}

TEST_CASE("to_torch takes storage that is moved in, and copies what is shared") {
  Tensor x = tensor_of<double>({0, 1, 2});
  const void* storage = x.data();
  to_torch(x).add_(5);
  CHECK(values_of<double>(x) == std::vector<double>{0, 1, 2});
  const at::Tensor taken = to_torch(std::move(x));
  CHECK(taken.const_data_ptr() == storage);
  to_torch(from_torch(taken)).add_(5);
  CHECK(taken.equal(counting({3})));
}

TEST_CASE("0-d, empty, expanded and lazy torch tensors keep their values", "[any-device]") {
  for (const at::Tensor& x : {counting({}, 7), counting({2, 0}), counting({3}).expand({2, 3}),
                              counting({3})._neg_view(), at::_efficientzerotensor({3})}) {
    CHECK(to_torch(from_torch(x)).equal(x.clone()));
  }
}

TEST_CASE("A lazily conjugated tensor keeps its values", "[any-device]") {
  const at::Tensor x = counting({2, 2}, 1).view(at::kComplexDouble).conj();
  REQUIRE(x.is_conj());
  using Z = std::complex<double>;
  CHECK(values_of<Z>(from_torch(x)) == std::vector<Z>{{1, -2}, {3, -4}});
}

TEST_CASE("from_torch refuses a tensor whose gradient it would cut, and no other") {
  const auto refusal = [](const at::Tensor& x) { return thrown_by([&] { from_torch(x); }); };
  const at::Tensor leaf = counting({2, 2}).requires_grad_();
  for (const at::Tensor& x : {leaf, leaf.mul(2), leaf.t(), leaf.to(at::kBFloat16)}) {
    expect_error(refusal(x), kRefused, {"gradient", "detach()"});
    CHECK(from_torch(x.detach()).data() == x.const_data_ptr());
    {
      const c10::InferenceMode inference;
      CHECK(refusal(x).ok());
    }
    const c10::NoGradGuard no_grad;
    CHECK(refusal(x).ok());
  }

  // Grad mode does not turn forward-mode differentiation off.
  const c10::NoGradGuard no_grad;
  const uint64_t level = torch::autograd::ForwardADLevel::get_next_idx();
  const at::Tensor dual = at::_make_dual(counting({2}), counting({2}), level);
  expect_error(refusal(dual), kRefused, {"gradient"});
  CHECK(refusal(dual.detach()).ok());
  torch::autograd::ForwardADLevel::release_idx(level);
}

TEST_CASE("What cannot be converted throws, with the cause") {
  const auto refusal = [](const at::Tensor& x) { return thrown_by([&] { from_torch(x); }); };
  CHECK(contains(message_of(refusal({})), "undefined"));
  expect_error(refusal(counting({2}).to(at::kComplexHalf)), kRefused, {"no dtype", "ComplexHalf"});
  expect_error(refusal(counting({2}).to_sparse()), kRefused, {"sparse"});
  expect_error(refusal(at::empty({2}, at::kMeta)), kRefused, {"on meta"});
  expect_error(thrown_by([] { to_torch(meta({2})); }), kRefused, {"meta tensor"});
}

}  // namespace
}  // namespace funcol::test
