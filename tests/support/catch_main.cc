#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include <iostream>
#include <string>
#include <vector>

#include "support/platform.h"

int main(int argc, char** argv) {
  const auto arguments = funcol::test::select_tests({argv, argv + argc});
  if (!arguments.ok()) {
    const std::string reason(arguments.status().message());
    if (absl::IsNotFound(arguments.status())) funcol::test::skip(reason);
    std::cout << "Failed: " << reason << '\n';
    return 1;
  }
  std::vector<const char*> words;
  for (const std::string& argument : *arguments) words.push_back(argument.c_str());
  // Catch2's own status counts the failures, which might come to the status for a skip.
  return Catch::Session().run(static_cast<int>(words.size()), words.data()) == 0 ? 0 : 1;
}
