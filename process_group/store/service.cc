#include "store/service.h"

#include "base/status.h"

namespace funcol::detail::store {

absl::Status Service::serve(ClientId client, Request request) {
  FUNCOL_ASSIGN_OR_RETURN(const std::string reply, execute(client, request));
  if (!reply.empty()) send_(client, reply);
  return absl::OkStatus();
}

Service::Reply Service::execute(ClientId client, Request& request) {
  Blobs& blobs = request.blobs;
  switch (request.code) {
    case Code::kValidate:
      if (request.number != kValidateMagic) return invalid("VALIDATE had the wrong number");
      break;
    case Code::kSet:
    case Code::kMultiSet:
      for (size_t index = 0; index < blobs.size(); index += 2) {
        FUNCOL_RETURN_IF_ERROR(set(blobs[index], std::move(blobs[index + 1])));
      }
      break;
    case Code::kAppend:
      FUNCOL_RETURN_IF_ERROR(append(blobs[0], blobs[1]));
      break;
    case Code::kCompareSet:
      return compare_set(blobs[0], blobs[1], blobs[2]);
    case Code::kGet:
    case Code::kMultiGet:
      return get_all(blobs);
    case Code::kAdd:
      return add(blobs[0], request.number);
    case Code::kCheck:
      return pack(missing_among(blobs).empty() ? kKeysPresent : kKeysMissing);
    case Code::kWait:
      return begin_wait(client, blobs);
    case Code::kCountKeys:
      return pack<int64_t>(values_.size());
    case Code::kDelete:
      return pack<int64_t>(erase(blobs[0]) ? 1 : 0);
    case Code::kCancelWait:
      cancel_wait(client);
      return pack(kWaitCancelled);
    case Code::kPing:
      return pack<uint32_t>(request.number);
  }
  return "";
}

absl::Status Service::set(const std::string& key, std::string value) {
  const std::optional<std::string_view> old = find(key);
  const size_t released = old ? old->size() : 0;
  const size_t needed = value.size() + (old ? 0 : key.size() + kEntryOverheadBytes);
  if (needed > free_bytes_ + released) return absl::ResourceExhaustedError("the store is full");
  values_[key].swap(value);
  free_bytes_ = free_bytes_ + released - needed;
  wake_waiters(key);
  return absl::OkStatus();
}

std::optional<std::string_view> Service::find(const std::string& key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return std::nullopt;
  return found->second;
}

Service::Reply Service::compare_set(const std::string& key, const std::string& expected,
                                    const std::string& desired) {
  if (find(key).value_or("") == expected) FUNCOL_RETURN_IF_ERROR(set(key, desired));
  return pack_blob(find(key).value_or(expected));
}

Service::Reply Service::get_all(const Blobs& keys) const {
  std::string reply;
  size_t value_bytes = 0;
  for (const std::string& key : keys) {
    const std::string_view value = find(key).value_or("");
    value_bytes += value.size();
    if (value_bytes > kMaxMessageBytes) {
      return invalid("a reply is over the limit of ", kMaxMessageBytes, " bytes");
    }
    reply += pack_blob(value);
  }
  return reply;
}

Service::Reply Service::add(const std::string& key, int64_t amount) {
  FUNCOL_ASSIGN_OR_RETURN(const int64_t total,
                          add_to_counter(std::string(find(key).value_or("0")), amount));
  FUNCOL_RETURN_IF_ERROR(set(key, std::to_string(total)));
  return pack(total);
}

absl::Status Service::append(const std::string& key, const std::string& suffix) {
  const std::string_view value = find(key).value_or("");
  if (value.size() + suffix.size() > kMaxValueBytes) {
    return invalid("an append would pass the limit of ", kMaxValueBytes, " bytes");
  }
  return set(key, std::string(value) + suffix);
}

bool Service::erase(const std::string& key) {
  const auto entry = values_.extract(key);
  if (entry) free_bytes_ += key.size() + entry.mapped().size() + kEntryOverheadBytes;
  return !entry.empty();
}

Service::Reply Service::begin_wait(ClientId client, const Blobs& keys) {
  if (awaited_keys_.contains(client)) return invalid("a WAIT came during another");
  std::set<std::string> missing = missing_among(keys);
  if (missing.empty()) return pack(kKeysPresent);
  const std::set<std::string>& awaited = awaited_keys_[client] = std::move(missing);
  for (const std::string& key : awaited) waiters_[key].insert(client);
  return "";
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
