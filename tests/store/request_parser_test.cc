#include "store/request_parser.h"

#include <random>
#include <vector>

#include "store/service.h"
#include "wire.h"

namespace funcol::test {
namespace {

using detail::store::Code;
using detail::store::Request;
using detail::store::RequestParser;

struct Stream {
  std::string bytes;
  std::vector<Request> requests;
};

std::string random_bytes(std::mt19937_64& random, size_t size) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

void add_random_request(std::mt19937_64& random, Stream& stream) {
  // For each code: b is a blob, 4 and 8 are numbers, and * is a count of the blobs that follow.
  static const std::vector<std::string> kFields = {"4", "bb", "bbb", "b",  "b8",  "*b", "*b",
                                                   "",  "b",  "bb",  "*b", "*bb", "",   "4"};
  const auto code = static_cast<uint8_t>(random() % kFields.size());
  Request& request = stream.requests.emplace_back(Request{.code = static_cast<Code>(code)});
  stream.bytes += u8(code);
  std::string fields = kFields[code];
  if (fields.starts_with('*')) {
    const size_t count = random() % 4;
    stream.bytes += u64(count);
    fields.assign(count * (fields.size() - 1), 'b');
  }
  for (const char field : fields) {
    if (field == 'b') {
      stream.bytes += blob(request.blobs.emplace_back(random_bytes(random, random() % 12)));
    } else {
      request.number = static_cast<int64_t>(field == '4' ? random() >> 32 : random());
      stream.bytes += field == '4' ? u32(request.number) : u64(request.number);
    }
  }
}

Stream random_stream(std::mt19937_64& random) {
  Stream stream;
  for (int count = 0; count < 20; ++count) add_random_request(random, stream);
  return stream;
}

struct Parsed {
  std::vector<Request> requests;
  absl::Status status;

  friend bool operator==(const Parsed&, const Parsed&) = default;
};

Parsed parse_in_pieces(std::string_view bytes, size_t longest, std::mt19937_64& random) {
  RequestParser parser;
  Parsed parsed;
  while (!bytes.empty() && parsed.status.ok()) {
    std::string_view piece = bytes.substr(0, 1 + random() % longest);
    bytes.remove_prefix(piece.size());
    while (!piece.empty() && parsed.status.ok()) {
      const auto request = parser.parse(piece);
      parsed.status = request.status();
      if (request.ok() && request->has_value()) parsed.requests.push_back(**request);
    }
  }
  return parsed;
}

absl::Status status_after(std::string_view bytes) { return RequestParser().parse(bytes).status(); }

TEST_CASE("requests read the same however their bytes are split") {
  const uint64_t seed = GENERATE(1, 2, 3, 4);
  std::mt19937_64 random(seed);
  for (int round = 0; round < 50; ++round) {
    CAPTURE(seed, round);
    Stream stream = random_stream(random);
    for (const size_t longest : {1, 7, 100000}) {
      REQUIRE(parse_in_pieces(stream.bytes, longest, random) == Parsed{stream.requests, {}});
    }
    stream.bytes.pop_back();
    stream.requests.pop_back();
    REQUIRE(parse_in_pieces(stream.bytes, 7, random) == Parsed{stream.requests, {}});
  }
}

TEST_CASE("damaged bytes give one verdict however they are split, and requests safe to serve") {
  std::mt19937_64 random(5);
  int refused = 0;
  size_t replies = 0;
  detail::store::Service service([&](auto /*client*/, auto /*bytes*/) { ++replies; });
  for (int round = 0; round < 600; ++round) {
    CAPTURE(round);
    std::string bytes = round % 4 == 0 ? random_bytes(random, 64) : random_stream(random).bytes;
    for (int hit = 0; hit < 2; ++hit) bytes[random() % bytes.size()] = char(random() % 16);
    const Parsed parsed = parse_in_pieces(bytes, 100000, random);
    REQUIRE(parse_in_pieces(bytes, 5, random) == parsed);
    refused += absl::IsInvalidArgument(parsed.status) ? 1 : 0;
    REQUIRE_OK(service.serve(round, {.code = Code::kValidate, .number = 0x3C85F7CE}));
    for (const Request& request : parsed.requests) service.serve(round, request).IgnoreError();
    service.cancel_wait(round);
  }
  CHECK(refused > 150);
  CHECK(refused < 600);
  CHECK(replies > 600);
}

TEST_CASE("a size over a limit is refused before its bytes arrive") {
  CHECK(status_after(u8(3) + u64(8192)).ok());
  CHECK(contains(message_of(status_after(u8(3) + u64(8193))), "a key of 8193 bytes"));
  CHECK(status_after(u8(1) + blob("k") + u64(8 << 20)).ok());
  CHECK(contains(message_of(status_after(u8(1) + blob("k") + u64(-1))), "a value of"));
  CHECK(status_after(u8(11) + u64(65536)).ok());
  CHECK(contains(message_of(status_after(u8(11) + u64(uint64_t{1} << 63))), "keys is over"));

  const std::string pair = blob("k") + blob(std::string(8 << 20, 'v'));
  const std::string three_pairs = u8(11) + u64(4) + pair + pair + pair;
  CHECK(status_after(three_pairs).ok());
  CHECK(contains(message_of(status_after(three_pairs + blob("k") + u64(8 << 20))),
                 "a request is over"));
}

TEST_CASE("a parser that has refused a request reads no more") {
  RequestParser parser;
  const std::string bytes = u8(14) + u8(7);
  std::string_view input = bytes;
  CHECK(contains(message_of(parser.parse(input).status()), "unknown request code 14"));
  CHECK_FALSE(parser.parse(input).ok());
}

}  // namespace
}  // namespace funcol::test
