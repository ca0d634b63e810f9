// The stored sample of format 1, which every later release must load.
#include <algorithm>
#include <map>

#include "states.h"

namespace funcol::test {

TEST_CASE("the stored sample of format 1 loads whole", "[host]") {
  std::map<std::string, std::pair<DType, Shape>> stored = {{"bias", {DType::kFloat32, {7}}},
                                                           {"empty", {DType::kFloat32, {0, 3}}},
                                                           {"scalar", {DType::kFloat64, {}}},
                                                           {"weight", {DType::kFloat32, {24, 30}}}};
  for (const DType dtype :
       {DType::kBool, DType::kUInt8, DType::kInt8, DType::kUInt16, DType::kInt16, DType::kUInt32,
        DType::kInt32, DType::kUInt64, DType::kInt64, DType::kFloat16, DType::kBFloat16,
        DType::kFloat32, DType::kFloat64, DType::kFloat8E4M3, DType::kFloat8E5M2,
        DType::kComplex64}) {
    stored[text(dtype)] = {dtype, {2, 6}};
  }
  on_ranks(1, [&](const ProcessGroup& world) {
    const Checkpoint checkpoint = ok(Checkpoint::open(FORMAT_1_SAMPLE, world));
    EXPECT(checkpoint.names().size() == stored.size());
    EXPECT(checkpoint.metadata().size() == stored.size());
    for (const auto& [name, description] : stored) {
      const auto& [dtype, shape] = description;
      const Tensor tensor = ok(checkpoint.load(name, line_of(world), {Replicate()})).to_local();
      EXPECT(tensor.dtype() == dtype && tensor.shape() == Dims(shape));
      EXPECT(checkpoint.metadata().at(name) == text(dtype));
      std::vector<std::byte> expected(tensor.nbytes());
      for (size_t place = 0; place < expected.size(); ++place) {
        expected[place] =
            static_cast<std::byte>((7 * place + name.size()) % (dtype == DType::kBool ? 2 : 251));
      }
      EXPECT(std::ranges::equal(ok(tensor.bytes()), expected));
    }
  });
}

}  // namespace funcol::test
