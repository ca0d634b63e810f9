// A program that uses all of release 0.1's API, as a user would. It never changes: each later
// release must build it and pass it. Run it with `funcol run -n 4`.
#pragma once

#include <funcol/funcol.h>

#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#define CHECK(...) ::user::check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)

namespace user {

using namespace funcol;
using Floats = std::vector<float>;
using Sizes = std::vector<int64_t>;

inline constexpr absl::Duration kMinute = absl::Minutes(1);

inline void check(bool holds, const char* claim, SourceLocation where = SourceLocation::current()) {
  if (holds) return;
  throw std::runtime_error(std::string(where.file()) + ":" + std::to_string(where.line()) + ": " +
                           claim);
}

inline Tensor make(const Floats& values, Dims shape) {
  return Tensor::from_values<float>(values, shape).value();
}
inline Tensor row(const Floats& values) { return make(values, {std::ssize(values)}); }

inline Floats floats(const absl::StatusOr<Tensor>& tensor) {
  return tensor.value().to_vector<float>().value();
}
inline Floats floats(const Future<Tensor>& future) { return floats(future.wait()); }
inline Floats floats(const Future<std::vector<Tensor>>& list) {
  return floats(concatenate(list.wait().value(), 0));
}
inline Floats floats(const absl::StatusOr<DTensor>& tensor) { return floats(full_tensor(tensor)); }
inline Sizes sizes(Dims dims) { return {dims.begin(), dims.end()}; }

template <class T>
bool prints(const T& value) {
  std::ostringstream out;
  out << value;
  return !out.str().empty() && out.str() == to_string(value);
}

void use_types();
void use_stores();
void use_tensors();
void use_futures();
void use_layouts();
// These take a group of two ranks.
void use_buffers(const ProcessGroup& pair);
void use_collectives(const ProcessGroup& pair);
void use_adjoints(const ProcessGroup& pair);
void use_traces(const ProcessGroup& pair);
// These take a world of four, and a mesh of dp=2 and tp=2.
void use_groups(const ProcessGroup& world);
void use_mesh(const DeviceMesh& mesh, int rank);
void use_dtensors(const DeviceMesh& mesh);
void use_products(const DeviceMesh& mesh);

}  // namespace user
