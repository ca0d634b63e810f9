// Programs in case files, and the parts of that format that layout programs share. Readers throw
// FormatError.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"
#include "workload/program/program.h"
#include "workload/values_json.h"

namespace funcol::tools {

// A line of a case file, without its end.
std::string program_line(const Program& program, std::string_view id);
// Whether the steps make sense is for Plan to say.
Program read_program(const Field& line, const MeshSpec& mesh);

// False and stream 0 if the key is absent.
bool read_flag(const Field& object, std::string_view key);
int read_stream(const Field& object, std::string_view key);

// A line's `steps`, within the limit. Refuses a line that gives results.
Field steps_in(const Field& line);

Part read_part(const Field& field);
Json part_json(const Part& part);

// For an Input or a LayoutProgram: reads `data`, or else `fill` and `seed`, and adds the keys that
// were read to `keys`.
template <class Target>
void read_values(const Field& object, const Shape& stored_shape, Target& target,
                 std::vector<std::string_view>& keys) {
  if (object.find("data")) {
    target.data = read_elements(object[keys.emplace_back("data")], target.dtype, stored_shape);
  } else {
    target.fill = object[keys.emplace_back("fill")].choice<Fill>(kFillNames);
    target.seed = object[keys.emplace_back("seed")].integer<uint32_t>();
  }
}

template <class Source>
Json& set_values(Json& object, const Source& source) {
  if (source.corrupt) object.set("corrupt", *source.corrupt);
  if (source.data) return object.set("data", elements_json(*source.data));
  return object.set("fill", kFillNames[static_cast<size_t>(source.fill)]).set("seed", source.seed);
}

// Leaves out an enum's first value, which is its default.
template <class Names, class Enum>
void set_name(Json& object, std::string_view key, const Names& names, Enum value) {
  if (value != Enum{}) object.set(key, names.at(static_cast<size_t>(value)));
}

template <class T>
Json list_json(const std::vector<T>& values, Json (*write)(const T&)) {
  std::vector<Json> items;
  items.reserve(values.size());
  for (const T& value : values) items.push_back(write(value));
  return items;
}

}  // namespace funcol::tools
