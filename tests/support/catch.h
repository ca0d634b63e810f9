// Catch2, version 2 or 3. Its assertions are not thread-safe: use them on a test's own thread only.
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_adapters.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/interfaces/catch_interfaces_capture.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <absl/status/status.h>

#include <string>
#include <string_view>

#define REQUIRE_OK(status) REQUIRE((status) == absl::OkStatus())

namespace funcol::test {

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline std::string message_of(const absl::Status& status) { return std::string(status.message()); }

}  // namespace funcol::test
