#include "mutate.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

namespace funcol::fuzz {
namespace {

struct Piece {
  size_t start = 0;
  size_t size = 0;
};

constexpr std::array<std::string_view, 22> kEdgeValues = {"0",
                                                          "1",
                                                          "2",
                                                          "3",
                                                          "-1",
                                                          "255",
                                                          "65535",
                                                          "65536",
                                                          "2147483647",
                                                          "-2147483648",
                                                          "4294967296",
                                                          "4611686018427387903",
                                                          "9223372036854775807",
                                                          "-9223372036854775808",
                                                          "18446744073709551615",
                                                          "0.5",
                                                          "1e308",
                                                          "null",
                                                          "true",
                                                          "[]",
                                                          "{}",
                                                          R"("\u0000\n")"};

// JSON's numbers, and its strings that are not keys.
std::vector<Piece> values_in(std::string_view text) {
  std::vector<Piece> values;
  for (size_t start = 0; (start = text.find_first_of("\"-0123456789", start)) < text.size();) {
    const size_t end = text[start] == '"' ? std::min(text.find('"', start + 1), text.size() - 1) + 1
                                          : text.find_first_not_of("-.0123456789", start);
    if (end >= text.size()) break;
    if (text[end] != ':') values.push_back({start, end - start});
    start = end;
  }
  return values;
}

// From just after one `separator` up to and including the next.
Piece piece_around(std::string_view text, size_t place, char separator) {
  const size_t start = place == 0 ? 0 : text.rfind(separator, place - 1) + 1;
  return {start, std::min(text.find(separator, place), text.size() - 1) + 1 - start};
}

void change_value(std::string& input, const std::vector<Piece>& values, std::mt19937_64& random) {
  const Piece value = values[random() % values.size()];
  std::string other(kEdgeValues[random() % kEdgeValues.size()]);
  if (random() % 2 == 0) {
    // Another value from after the same few characters is likely to be of the same key.
    const auto before = [&](Piece piece) {
      const size_t size = std::min<size_t>(piece.start, 5);
      return std::string_view(input).substr(piece.start - size, size);
    };
    std::vector<Piece> alike = values;
    std::erase_if(alike, [&](Piece piece) { return before(piece) != before(value); });
    const Piece chosen = alike[random() % alike.size()];
    other = input.substr(chosen.start, chosen.size);
  }
  input.replace(value.start, value.size, other);
}

}  // namespace

void mutate(std::string& input, std::mt19937_64& random) {
  if (input.empty()) input.push_back('\n');
  const size_t place = random() % input.size();
  const Piece piece = piece_around(input, place, random() % 2 == 0 ? '\n' : ',');
  const std::vector<Piece> values = values_in(input);
  switch (random() % (values.size() > 4 ? 14 : 7)) {
    case 0:
      input[place] = static_cast<char>(random());
      break;
    case 1:
      input[place] = static_cast<char>(random() % 14);
      break;
    case 2:
      input.resize(place);
      break;
    case 3:
      input.erase(place, 1 + random() % 16);
      break;
    case 4:
      input.insert(place, input.substr(random() % input.size(), 1 + random() % 32));
      break;
    case 5:
      input.erase(piece.start, piece.size);
      break;
    case 6:
      input.insert(piece.start, input.substr(piece.start, piece.size));
      break;
    default:
      change_value(input, values, random);
  }
}

}  // namespace funcol::fuzz
