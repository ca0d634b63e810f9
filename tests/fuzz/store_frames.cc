#include <array>
#include <map>
#include <set>

#include "store/request_parser.h"
#include "store/secret.h"
#include "store/service.h"
#include "targets.h"

namespace funcol::fuzz::store_frames {
namespace {

namespace store = detail::store;
using store::ClientId;
using store::Code;
using store::Request;

// Small, so that inputs can fill the store.
constexpr size_t kCapacity = 1024;
constexpr ClientId kSender = 1;
constexpr ClientId kBystander = 2;

std::string encode(const Request& request) {
  std::string bytes;
  bytes += store::pack(request.code);
  if (request.code == Code::kCheck || request.code == Code::kWait ||
      request.code == Code::kMultiGet) {
    bytes += store::pack<uint64_t>(request.blobs.size());
  }
  if (request.code == Code::kMultiSet) bytes += store::pack<uint64_t>(request.blobs.size() / 2);
  for (const std::string& blob : request.blobs) bytes += store::pack_blob(blob);
  if (request.code == Code::kAdd) bytes += store::pack(request.number);
  if (request.code == Code::kValidate || request.code == Code::kPing) {
    bytes += store::pack<uint32_t>(request.number);
  }
  return bytes;
}

struct Frames {
  std::vector<Request> requests;
  absl::Status status;

  friend bool operator==(const Frames&, const Frames&) = default;
};

Frames parse_in_pieces(std::string_view input, size_t piece_size) {
  store::RequestParser parser;
  Frames frames;
  while (!input.empty()) {
    std::string_view piece = input.substr(0, piece_size);
    input.remove_prefix(piece.size());
    while (!piece.empty()) {
      const auto request = parser.parse(piece);
      frames.status = request.status();
      if (!request.ok()) {
        require(parser.parse(input).status() == frames.status, "an error is final");
        return frames;
      }
      if (request->has_value()) frames.requests.push_back(**request);
      require(request->has_value() || piece.empty(), "short of a request, all bytes are taken");
    }
  }
  return frames;
}

// A service with a second, well-behaved client, which waits for the key "awaited".
class WatchedService {
 public:
  WatchedService()
      : service_([this](ClientId client, std::string_view bytes) { replies_[client] += bytes; },
                 kCapacity) {
    ask({.code = Code::kValidate, .number = store::kValidateMagic});
    ask({Code::kWait, {"awaited"}});
  }

  // Whether the sender is still connected.
  bool serve(const Request& request) {
    const absl::Status status = service_.serve(kSender, request);
    const std::string reply = std::exchange(replies_[kSender], {});
    wakings_ += std::exchange(replies_[kBystander], {}).size();
    keys_.insert(request.blobs.begin(), request.blobs.end());
    require(wakings_ <= 1, "a waiter is woken at most once");
    require(wakings_ == 1 || !has("awaited"), "a waiter is woken when its key is set");
    if (!status.ok()) {
      require(!status.message().empty(), "a refusal has a cause");
      return false;
    }
    if (request.code == Code::kSet) {
      require(get(request.blobs[0]) == request.blobs[1], "a value that was set is read back");
    }
    if (request.code == Code::kDelete) require(!has(request.blobs[0]), "a deleted key is gone");
    if (request.code == Code::kPing) require(reply == encode(request).substr(1), "PING echoes");
    return true;
  }

  void check_accounts() {
    service_.cancel_wait(kSender);
    size_t held = 0;
    for (const std::string& key : keys_) {
      if (has(key)) held += key.size() + get(key).size() + store::kEntryOverheadBytes;
      ask({Code::kDelete, {key}});
    }
    require(held <= kCapacity, "the store holds no more than its capacity");
    std::string all(kCapacity - store::kEntryOverheadBytes, 'x');
    require(!service_.serve(kBystander, {Code::kSet, {"k", all}}).ok(), "no room was gained");
    require(service_.serve(kBystander, {Code::kSet, {"", all}}).ok(), "no room was lost");
    for (const std::string& key : keys_) {
      ask({Code::kDelete, {""}});
      if (key.size() > all.size()) continue;
      ask({Code::kSet, {key, ""}});
      ask({Code::kDelete, {key}});
    }
    require(replies_[kSender].empty(), "a client that has gone is sent nothing");
  }

 private:
  std::string ask(const Request& request) {
    require(service_.serve(kBystander, request).ok(), "the other client is still served");
    return std::exchange(replies_[kBystander], {});
  }
  bool has(const std::string& key) { return ask({Code::kCheck, {key}})[0] == store::kKeysPresent; }
  std::string get(const std::string& key) {
    return ask({Code::kGet, {key}}).substr(sizeof(uint64_t));
  }

  std::map<ClientId, std::string> replies_;
  store::Service service_;
  // Every key that the sender used, among other blobs.
  std::set<std::string> keys_;
  size_t wakings_ = 0;
};

constexpr std::string_view kSecret = "secret";

// The bytes that open a gate whose challenge is all "s", given the client's number and challenge.
std::string handshake(std::string_view number, std::string_view challenge) {
  std::string bytes = encode({Code::kValidate, {}, store::kValidateMagic});
  bytes += store::pack(Code::kPing);
  const std::string challenges = std::string(store::kChallengeBytes, 's').append(challenge);
  return bytes.append(number).append(challenge).append(
      store::make_proof(store::Prover::kClient, kSecret, challenges).value());
}

struct Passage {
  bool open = false;
  size_t taken = 0;
  std::string output;

  friend bool operator==(const Passage&, const Passage&) = default;
};

Passage pass_in_pieces(std::string_view secret, std::string_view input, size_t piece_size) {
  store::HandshakeGate gate(secret, std::string(store::kChallengeBytes, 's'));
  Passage passage;
  while (passage.taken < input.size() && !passage.open) {
    std::string_view piece = input.substr(passage.taken, piece_size);
    passage.taken += piece.size();
    const absl::StatusOr<bool> admitted = gate.advance(piece, passage.output);
    passage.taken -= piece.size();
    passage.open = admitted.value_or(false);
    if (admitted.ok()) continue;
    std::string_view rest = input;
    require(!gate.advance(rest, passage.output).ok(), "a refusal is final");
    break;
  }
  return passage;
}

// Gives how many bytes a store with a secret takes as a good handshake, or 0.
size_t check_gate(std::string_view input) {
  const Passage passage = pass_in_pieces(kSecret, input, input.size());
  require(pass_in_pieces(kSecret, input, 1 + input.size() % 7) == passage,
          "how bytes are split changes nothing");
  constexpr size_t kNumberAt = 6;
  constexpr size_t kChallengeAt = 10;
  const std::string due = input.size() < kChallengeAt + store::kChallengeBytes
                              ? ""
                              : handshake(input.substr(kNumberAt, sizeof(uint32_t)),
                                          input.substr(kChallengeAt, store::kChallengeBytes));
  require(passage.open == (!due.empty() && input.starts_with(due)),
          "only the proof opens the gate");
  require(!passage.open || passage.taken == due.size(), "the gate takes no request's bytes");
  return passage.open ? passage.taken : 0;
}

// Gives whether a store with no secret would serve the requests.
bool check_gate_without_secret(std::string_view input) {
  const Passage passage = pass_in_pieces("", input, input.size());
  require(pass_in_pieces("", input, 1) == passage, "how bytes are split changes nothing");
  const std::string due = encode({Code::kValidate, {}, store::kValidateMagic});
  require(passage.open == input.starts_with(due), "nothing is served before VALIDATE");
  require(!passage.open || passage.taken == due.size(), "the gate takes no request's bytes");
  return passage.open;
}

}  // namespace

std::vector<std::string> seeds() {
  const std::vector<std::vector<Request>> sessions = {
      {{Code::kSet, {"a", "1"}},
       {Code::kAdd, {"a"}, 41},
       {Code::kGet, {"a"}},
       {Code::kCompareSet, {"a", "42", "9223372036854775806"}},
       {Code::kAdd, {"a"}, 1},
       {Code::kPing, {}, 7}},
      {{Code::kWait, {"a", "b"}},
       {Code::kMultiSet, {"a", "x", "b", std::string(300, 'y')}},
       {Code::kAppend, {"b", std::string(300, 'z')}},
       {Code::kMultiGet, {"a", "b", "c"}},
       {Code::kDelete, {"b"}},
       {Code::kCountKeys}},
      {{Code::kWait, {"c"}},
       {Code::kCancelWait},
       {Code::kCheck, {"c", "awaited"}},
       {Code::kSet, {"awaited", ""}},
       {Code::kWait, {"d"}}}};
  std::vector<std::string> inputs;
  for (const std::vector<Request>& session : sessions) {
    std::string& bytes = inputs.emplace_back(encode({Code::kValidate, {}, store::kValidateMagic}));
    for (const Request& request : session) bytes += encode(request);
  }
  inputs.push_back(handshake("ping", std::string(store::kChallengeBytes, 'c')) + inputs.front());
  return inputs;
}

bool check(std::string_view input) {
  input.remove_prefix(check_gate(input));
  const Frames frames = parse_in_pieces(input, input.size());
  for (const size_t piece_size : std::array<size_t, 2>{1, 2 + input.size() % 23}) {
    require(parse_in_pieces(input, piece_size) == frames, "how bytes are split changes nothing");
  }
  require(frames.status.ok() || absl::IsInvalidArgument(frames.status), "bad bytes are invalid");
  std::string encoded;
  for (const Request& request : frames.requests) encoded += encode(request);
  require(input.starts_with(encoded), "the requests encode back to the bytes");

  WatchedService service;
  bool connected = check_gate_without_secret(input);
  for (const Request& request : frames.requests) connected = connected && service.serve(request);
  service.check_accounts();
  return connected && encoded.size() == input.size();
}

}  // namespace funcol::fuzz::store_frames
