#include "store/service.h"

#include "base/status.h"

namespace funcol::detail::store {

absl::Status Service::serve(ClientId client, Request request) {
  if (request.code != Code::kValidate && !validated_.contains(client)) {
    return invalid("the first request was not VALIDATE");
  }
  std::string reply;
  FUNCOL_RETURN_IF_ERROR(execute(client, request, reply));
  if (!reply.empty()) send_(client, reply);
  return absl::OkStatus();
}

void Service::forget(ClientId client) {
  cancel_wait(client);
  validated_.erase(client);
}

absl::Status Service::execute(ClientId client, Request& request, std::string& reply) {
  Blobs& blobs = request.blobs;
  switch (request.code) {
    case Code::kValidate:
      if (request.number != kValidateMagic) return invalid("VALIDATE had the wrong number");
      validated_.insert(client);
      break;
    case Code::kSet:
    case Code::kMultiSet:
      return set_all(blobs);
    case Code::kCompareSet:
      return compare_set(blobs, reply);
    case Code::kGet:
    case Code::kMultiGet:
      return get_all(blobs, reply);
    case Code::kAdd:
      return add(blobs[0], request.number, reply);
    case Code::kCheck:
      reply = pack(missing_among(blobs).empty() ? kKeysPresent : kKeysMissing);
      break;
    case Code::kWait:
      return begin_wait(client, blobs, reply);
    case Code::kCountKeys:
      reply = pack<int64_t>(values_.size());
      break;
    case Code::kDelete:
      reply = pack<int64_t>(erase(blobs[0]) ? 1 : 0);
      break;
    case Code::kAppend:
      return append(blobs[0], blobs[1]);
    case Code::kCancelWait:
      cancel_wait(client);
      reply = pack(kWaitCancelled);
      break;
    case Code::kPing:
      reply = pack<uint32_t>(request.number);
      break;
  }
  return absl::OkStatus();
}

absl::Status Service::set_all(Blobs& keys_and_values) {
  for (size_t index = 0; index < keys_and_values.size(); index += 2) {
    FUNCOL_RETURN_IF_ERROR(set(keys_and_values[index], std::move(keys_and_values[index + 1])));
  }
  return absl::OkStatus();
}

absl::Status Service::set(const std::string& key, std::string value) {
  const auto found = values_.find(key);
  const bool is_new = found == values_.end();
  const size_t released = is_new ? 0 : found->second.size();
  const size_t needed = value.size() + (is_new ? key.size() + kEntryOverheadBytes : 0);
  if (needed > free_bytes_ + released) return absl::ResourceExhaustedError("the store is full");
  values_[key].swap(value);
  free_bytes_ = free_bytes_ + released - needed;
  wake_waiters(key);
  return absl::OkStatus();
}

absl::Status Service::compare_set(const Blobs& key_expected_desired, std::string& reply) {
  const std::string& key = key_expected_desired[0];
  const std::string& expected = key_expected_desired[1];
  const std::string& desired = key_expected_desired[2];
  const auto found = values_.find(key);
  const bool exists = found != values_.end();
  if (exists ? found->second == expected : expected.empty()) {
    put_blob(reply, desired);
    return set(key, desired);
  }
  put_blob(reply, exists ? found->second : expected);
  return absl::OkStatus();
}

absl::Status Service::get_all(const Blobs& keys, std::string& reply) const {
  size_t value_bytes = 0;
  for (const std::string& key : keys) {
    const auto found = values_.find(key);
    const std::string_view value = found == values_.end() ? std::string_view() : found->second;
    value_bytes += value.size();
    if (value_bytes > kMaxMessageBytes) {
      return invalid("a reply is over the limit of ", kMaxMessageBytes, " bytes");
    }
    put_blob(reply, value);
  }
  return absl::OkStatus();
}

absl::Status Service::add(const std::string& key, int64_t amount, std::string& reply) {
  int64_t total = amount;
  if (const auto found = values_.find(key); found != values_.end()) {
    FUNCOL_ASSIGN_OR_RETURN(total, add_to_counter(found->second, amount));
  }
  reply = pack(total);
  return set(key, std::to_string(total));
}

absl::Status Service::append(const std::string& key, const std::string& suffix) {
  const auto found = values_.find(key);
  if (found == values_.end()) return set(key, suffix);
  if (found->second.size() + suffix.size() > kMaxValueBytes) {
    return invalid("an append would pass the limit of ", kMaxValueBytes, " bytes");
  }
  return set(key, found->second + suffix);
}

bool Service::erase(const std::string& key) {
  const auto entry = values_.extract(key);
  if (entry) free_bytes_ += key.size() + entry.mapped().size() + kEntryOverheadBytes;
  return !entry.empty();
}

absl::Status Service::begin_wait(ClientId client, const Blobs& keys, std::string& reply) {
  if (awaited_keys_.contains(client)) return invalid("a WAIT came during another");
  std::set<std::string> missing = missing_among(keys);
  if (missing.empty()) {
    reply = pack(kKeysPresent);
    return absl::OkStatus();
  }
  const std::set<std::string>& awaited = awaited_keys_[client] = std::move(missing);
  for (const std::string& key : awaited) waiters_[key].insert(client);
  return absl::OkStatus();
}

void Service::cancel_wait(ClientId client) {
  const auto wait = awaited_keys_.extract(client);
  if (!wait) return;
  for (const std::string& key : wait.mapped()) {
    std::set<ClientId>& waiters = waiters_[key];
    waiters.erase(client);
    if (waiters.empty()) waiters_.erase(key);
  }
}

void Service::wake_waiters(const std::string& key) {
  const auto waiters = waiters_.extract(key);
  if (!waiters) return;
  for (const ClientId client : waiters.mapped()) {
    std::set<std::string>& awaited = awaited_keys_[client];
    awaited.erase(key);
    if (!awaited.empty()) continue;
    awaited_keys_.erase(client);
    send_(client, pack(kKeysPresent));
  }
}

std::set<std::string> Service::missing_among(const Blobs& keys) const {
  std::set<std::string> missing;
  for (const std::string& key : keys) {
    if (!values_.contains(key)) missing.insert(key);
  }
  return missing;
}

}  // namespace funcol::detail::store
