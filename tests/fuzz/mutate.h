#pragma once

#include <random>
#include <string>

namespace funcol::fuzz {

// Makes one random change. Most changes to JSON leave it JSON, and so get past the parser's syntax.
void mutate(std::string& input, std::mt19937_64& random);

}  // namespace funcol::fuzz
