// Times funcol's side of compare.py. Each line of input is
//   TASK WEIGHT DTYPE ROWS OUTPUTS INPUTS CALLS
// and each line of output is the seconds that one call takes. The argument is "cpu" or "cuda".
#include <funcol/funcol.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <random>
#include <string>
#include <vector>

using namespace funcol;

namespace {

Tensor random_matrix(int64_t rows, int64_t columns, DType dtype, Device device) {
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  // Drawing all of a large matrix would take longer than timing it.
  std::vector<float> drawn(100003);
  std::ranges::generate(drawn, [&] { return uniform(random); });
  std::vector<float> values(rows * columns);
  for (size_t at = 0; at < values.size(); ++at) values[at] = drawn[at % drawn.size()];
  return Tensor::from_values<float>(values, {rows, columns})->to(dtype)->to(device).value();
}

Tensor quantized(const Tensor& weight, const std::string& kind) {
  if (kind == "float8") return quantize_float8(weight.wrapped(float8_wrapper())).value();
  if (kind == "mxfp8") return quantize_mxfp8(weight.wrapped(mxfp8_wrapper()), 1).value();
  return weight;
}

struct Request {
  friend bool operator==(const Request&, const Request&) = default;

  std::string task;
  std::string kind;
  std::string dtype;
  int64_t rows = 0;
  int64_t outputs = 0;
  int64_t inputs = 0;
};

struct Operands {
  Request request;
  Tensor input;
  Tensor weight;
};

Operands make_operands(const Request& request, Device device) {
  const DType dtype = request.dtype == "float32" ? DType::kFloat32 : DType::kBFloat16;
  const Tensor weight = random_matrix(request.outputs, request.inputs, dtype, device);
  return {request, random_matrix(request.rows, request.inputs, dtype, device),
          request.task == "linear" ? quantized(weight, request.kind) : weight};
}

Tensor call(const Operands& operands) {
  if (operands.request.task == "linear") return linear(operands.input, operands.weight).value();
  return quantized(operands.weight, operands.request.kind);
}

// Reading from a GPU waits for its work.
double seconds_for(const Operands& operands, int calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int index = 1; index < calls; ++index) call(operands);
  call(operands).narrow(0, 0, 1)->narrow(1, 0, 1)->to(Device::cpu()).value();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

}  // namespace

int main(int argc, char** argv) try {
  const Device device =
      argc > 1 && std::string(argv[1]) == "cuda" ? Device::cuda(0) : Device::cpu();
  // Those of the shape in hand.
  std::vector<Operands> kept;
  Request request;
  int calls = 0;
  while (std::cin >> request.task >> request.kind >> request.dtype >> request.rows >>
         request.outputs >> request.inputs >> calls) {
    std::erase_if(kept, [&](const Operands& old) {
      return old.request.rows != request.rows || old.request.outputs != request.outputs;
    });
    auto found = std::ranges::find(kept, request, &Operands::request);
    if (found == kept.end()) found = kept.insert(found, make_operands(request, device));
    seconds_for(*found, 1 + calls / 4);
    std::cout << seconds_for(*found, calls) << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
