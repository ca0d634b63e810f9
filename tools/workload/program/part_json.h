// The parts of the format that programs and layout programs share. Readers throw FormatError.
#pragma once

#include <string_view>
#include <vector>

#include "common/json.h"
#include "workload/program/program.h"

namespace funcol::tools {

// False and stream 0 if the key is absent.
bool read_flag(const Field& object, std::string_view key);
int read_stream(const Field& object, std::string_view key);

// A line's `steps`, within the limit. Refuses a line that gives results.
Field steps_in(const Field& line);

Part read_part(const Field& field);
Json part_json(const Part& part);

template <class Names, class Enum>
std::string_view name_in(const Names& names, Enum value) {
  return names.at(static_cast<size_t>(value));
}

template <class T>
Json list_json(const std::vector<T>& values, Json (*write)(const T&)) {
  std::vector<Json> items;
  items.reserve(values.size());
  for (const T& value : values) items.push_back(write(value));
  return items;
}

}  // namespace funcol::tools
