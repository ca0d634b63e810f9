#include <tuple>
#include <utility>

#include "check.h"

namespace user {

void use_tensors() {
  Tensor x =
      Tensor::empty({2, 3}, DType::kFloat32, {.device = {}, .stream = {}, .allocator = nullptr})
          .value();
  float next = 0;
  const absl::Span<float> writable = x.mutable_values<float>().value();
  for (float& value : writable) value = next++;
  CHECK(sizes(x.shape()) == Sizes{2, 3} && sizes(x.strides()) == Sizes{3, 1} &&
        x.ndim() <= kMaxDims);
  CHECK(x.numel() == 6 && x.nbytes() == 24 && x.dtype() == DType::kFloat32 && x.device().is_cpu());
  CHECK(x.is_contiguous() && !x.is_meta() && !x.is_borrowed() && prints(x));
  CHECK(x.values<float>().value()[5] == 5 && x.bytes().value().data() == x.data());
  CHECK(x.mutable_bytes().value().size() == 24 && x.mutable_data().value() == x.data());
  x.use_on(Stream());

  CHECK(floats(x.narrow(1, 1, 1)) == Floats{1, 4} &&
        floats(x.slice(1, 0, 3, 2)) == Floats{0, 2, 3, 5});
  CHECK(floats(x.select(0, 1)) == Floats{3, 4, 5} && x.unsqueeze(0).value().ndim() == 3);
  CHECK(floats(x.transpose(0, 1)) == Floats{0, 3, 1, 4, 2, 5} && floats(x.permute({1, 0}))[1] == 3);
  CHECK(floats(row({7}).expand({2})) == Floats{7, 7} && x.reshape({-1}).value().ndim() == 1);
  CHECK(x.contiguous().value().data() == x.data() && x.clone().value().data() != x.data());
  CHECK(floats(x.to(Device::cpu(), Stream())) == floats(x) &&
        x.to(DType::kBFloat16).value().nbytes() == 12);
  CHECK(floats(concatenate({row({1}), row({2})}, 0, Stream())) == Floats{1, 2});
  CHECK(floats(Tensor::zeros({2}, DType::kFloat32)) == Floats{0, 0} && Tensor().is_meta());
  CHECK(Tensor::meta({4}, DType::kInt8, Device::cuda(0)).value().is_meta());
  CHECK(x.wrapped(nullptr).unwrapped().wrapper() == nullptr);

  const Floats memory = {1, 2, 3};
  bool deleted = false;
  CHECK(floats(Tensor::from_blob(
            memory.data(), {2}, DType::kFloat32,
            {.strides = {2}, .device = {}, .deleter = [&] { deleted = true; }})) == Floats{1, 3});
  CHECK(deleted);

  CHECK(from_dlpack(to_dlpack(x, Stream()).value(), Stream()).value().data() == x.data());
  CHECK(floats(from_dlpack(to_dlpack_writable(x).value())) == floats(x));
  CHECK(floats(from_dlpack(to_dlpack_unversioned(x).value())) == floats(x));
}

void use_futures() {
  Future<int> two(2);
  const Future<int>::Outcome outcome = two.wait_for(kMinute);
  CHECK(two.ready() && outcome.value() == 2 && two.wait_on(Stream()).value() == 2);
  const Future<int> four = two.then([](int value) { return 2 * value; });
  const Future<int> same = two.then([](int value) { return Future<int>(value); });
  const Future<void> nothing = two.then([](int /*value*/) {});
  const Future<void> failed = nothing.then([] { return absl::DataLossError("lost"); });
  const Future<int> passed_on = failed.then([]() -> absl::StatusOr<int> { return 1; });
  CHECK(when_all({four, same}).wait().value() == std::vector{4, 2});
  CHECK(std::get<1>(when_all(nothing, four).wait().value()) == 4);
  CHECK(when_all(std::vector{nothing}).wait().ok() && absl::IsDataLoss(passed_on.wait().status()));
  CHECK(std::move(two).wait().value() == 2 && absl::IsFailedPrecondition(Future<void>().wait()));
}

}  // namespace user
