#include "workload/values_json.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "base/hex.h"
#include "base/status.h"
#include "workload/float_format.h"

namespace funcol::tools {
namespace {

using detail::text;

int hex_digits(DType dtype) { return static_cast<int>(2 * element_size(dtype)); }

uint64_t read_bit_pattern(const Field& element, DType dtype) {
  const std::string hex = element.string();
  uint64_t bits = 0;
  if (!hex.starts_with("0x") || std::ssize(hex) != 2 + hex_digits(dtype) ||
      !detail::parse_hex(hex.substr(2), bits)) {
    element.refuse(text("a string here must be \"0x\" and the ", hex_digits(dtype),
                        " hex digits of a ", dtype));
  }
  return bits;
}

uint64_t read_real(const Field& element, DType dtype) {
  const FloatFormat format = float_format(dtype);
  const double value = element.number();
  const uint64_t bits = encode_float(value, format);
  if (format.magnitude(bits) == format.infinity() || (format.magnitude(bits) == 0 && value != 0)) {
    element.refuse(text(value, " is outside the range of ", dtype));
  }
  return bits;
}

uint64_t read_element(const Field& element, DType dtype) {
  return detail::visit_dtype(dtype, [&]<class T>(T) -> uint64_t {
    if constexpr (std::is_integral_v<T>) {
      return element.integer<T>();  // NOLINT(bugprone-signed-char-misuse)
    } else {
      return element.is_string() || is_float8(dtype) ? read_bit_pattern(element, dtype)
                                                     : read_real(element, dtype);
    }
  });
}

Json element_json(uint64_t bits, DType dtype) {
  if (!is_floating_point(dtype)) {
    const absl::int128 value = integer_value(bits, dtype);
    return value < 0 ? Json(static_cast<int64_t>(value)) : Json(bits);
  }
  if (is_real(dtype)) {
    const double value = decode_float(bits, float_format(dtype));
    if (std::isfinite(value)) return value;
  }
  return absl::StrFormat("0x%0*x", hex_digits(dtype), bits);
}

}  // namespace

DType read_dtype(const Field& name) { return name.require(parse_dtype(name.string())); }

ReduceOp read_reduce_op(const Field& name) { return name.require(parse_reduce_op(name.string())); }

Shape read_shape(const Field& lengths) {
  Shape shape = lengths.integers<int64_t>();
  lengths.require(checked_count(shape));
  return shape;
}

Array read_elements(const Field& data, DType dtype, const Shape& shape) {
  if (std::cmp_not_equal(data.size(), product(shape))) {
    data.refuse(text("has ", data.size(), " values, but shape ", bracketed(shape), " holds ",
                     product(shape)));
  }
  Array array = Array::zeros(dtype, shape);
  for (int64_t index = 0; index < array.count(); ++index) {
    const Field element = data.at(index);
    if (!is_complex(dtype)) {
      array.set_bits(index, read_element(element, dtype));
      continue;
    }
    if (element.size() != 2) element.refuse(text("a ", dtype, " must be [real, imaginary]"));
    for (const int part : {0, 1}) {
      array.set_bits(2 * index + part, read_element(element.at(part), scalar_dtype(dtype)));
    }
  }
  return array;
}

Json elements_json(const Array& array) {
  std::vector<Json> elements;
  elements.reserve(array.count());
  const auto scalar = [&](int64_t index) {
    return element_json(array.bits(index), scalar_dtype(array.dtype));
  };
  for (int64_t index = 0; index < array.count(); ++index) {
    elements.push_back(is_complex(array.dtype)
                           ? Json(std::vector<Json>{scalar(2 * index), scalar(2 * index + 1)})
                           : scalar(index));
  }
  return elements;
}

std::vector<std::vector<Array>> read_tensor_lists(const Field& lists, DType dtype, int ranks) {
  const auto read_tensor = [dtype](const Field& tensor) {
    return read_elements(tensor["data"], dtype, read_shape(tensor["shape"]));
  };
  return lists.for_each_of(ranks).list([&](const Field& list) { return list.list(read_tensor); });
}

std::vector<std::vector<Array>> read_inputs(const Field& line, int ranks, bool one_each) {
  auto inputs = read_tensor_lists(line["inputs"], read_dtype(line["dtype"]), ranks);
  for (int rank = 0; one_each && rank < ranks; ++rank) {
    if (inputs[rank].size() == 1) continue;
    line["inputs"].at(rank).refuse(
        text("has ", inputs[rank].size(), " tensors, but this op takes one"));
  }
  return inputs;
}

std::vector<Placement> read_placements(const Field& list) {
  return list.list([](const Field& name) { return name.require(parse_placement(name.string())); });
}

MeshSpec read_mesh(const Field& mesh, std::optional<int> world) {
  const std::optional<Field> listed = mesh.find("ranks");
  if (listed && listed->size() == 0) listed->refuse("is empty");
  const std::vector<std::string> names = mesh["names"].strings();
  const std::vector<int> shape = mesh["shape"].integers();
  const std::vector<int> ranks = listed ? listed->integers() : std::vector<int>();
  return mesh.require(world ? MeshSpec::make_within(*world, names, shape, ranks)
                            : MeshSpec::make(names, shape, ranks));
}

Json mesh_json(const MeshSpec& mesh) {
  Json json = Json::object({{"shape", mesh.shape}, {"names", mesh.names}});
  if (!std::ranges::is_sorted(mesh.ranks) || mesh.ranks.back() >= mesh.size()) {
    json.set("ranks", mesh.ranks);
  }
  return json;
}

Json case_json(std::string_view id, const MeshSpec& mesh, std::string_view op) {
  return Json::object({{"format", kCaseFormat}, {"id", id}, {"mesh", mesh_json(mesh)}, {"op", op}});
}

}  // namespace funcol::tools
