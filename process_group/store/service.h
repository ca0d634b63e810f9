#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "funcol/process_group/detail/unique_function.h"
#include "store/protocol.h"
#include "store/request_parser.h"

namespace funcol::detail::store {

using ClientId = uint64_t;

// What the server's requests mean, apart from sockets and threads.
class Service {
 public:
  // Queues bytes for a client, which need not be the client whose request is being served.
  using Send = UniqueFunction<void(ClientId client, std::string_view bytes)>;

  explicit Service(Send send, size_t capacity_bytes = kMaxStoredBytes)
      : send_(std::move(send)), free_bytes_(capacity_bytes) {}

  // The protocol cannot report an error, so after an error the caller drops the client.
  absl::Status serve(ClientId client, Request request);
  // Call this when a client has gone.
  void cancel_wait(ClientId client);

  absl::Status set(const std::string& key, std::string value);

 private:
  using Blobs = std::vector<std::string>;
  // Empty if no reply is due now.
  using Reply = absl::StatusOr<std::string>;

  Reply execute(ClientId client, Request& request);
  std::optional<std::string_view> find(const std::string& key) const;
  Reply compare_set(const std::string& key, const std::string& expected,
                    const std::string& desired);
  Reply get_all(const Blobs& keys) const;
  Reply add(const std::string& key, int64_t amount);
  absl::Status append(const std::string& key, const std::string& suffix);
  bool erase(const std::string& key);
  Reply begin_wait(ClientId client, const Blobs& keys);
  void wake_waiters(const std::string& key);
  std::set<std::string> missing_among(const Blobs& keys) const;

  Send send_;
  size_t free_bytes_;
  std::map<std::string, std::string> values_;
  // The same waits, by client and by key.
  std::map<ClientId, std::set<std::string>> awaited_keys_;
  std::map<std::string, std::set<ClientId>> waiters_;
};

}  // namespace funcol::detail::store
