#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/deadline.h"
#include "bootstrap/environment.h"
#include "funcol/process_group/store.h"

namespace funcol::detail {

// The store's part in one `init`: it carries rank 0's invitation to the other ranks of its job.
// Another job's rank, or a second process with the same rank, is refused before it can disturb it.
class InvitationPost {
 public:
  // With no `store`, it uses the TCP store in `settings`, which it serves if they say so.
  static absl::StatusOr<InvitationPost> open(const Settings& settings, std::shared_ptr<Store> store,
                                             const Deadline& deadline);

  // Gives rank 0's `invitation` on every rank. Rank 0 may call it again to replace what it said.
  // Where ranks are restartable, the first call returns only once every rank has made its own.
  absl::StatusOr<std::string> pass(const std::string& invitation);
  // For a start-up that needs no more of the store, and may need the descriptor.
  void disconnect() { client_ = nullptr; }

  // The store that carried the invitation, still connected.
  Store& store() const { return store_ != nullptr ? *store_ : *client_; }

  // Null unless this rank serves the store.
  const std::shared_ptr<TcpStoreServer>& server() const { return server_; }

 private:
  InvitationPost(Settings settings, std::shared_ptr<Store> store, const Deadline& deadline)
      : settings_(std::move(settings)), store_(std::move(store)), deadline_(deadline) {}

  absl::StatusOr<std::string> pass_over_tcp(const std::string& invitation);
  absl::StatusOr<std::shared_ptr<Store>> reach_store() const;
  absl::Status connect_to_own_job();
  absl::StatusOr<std::string> pass_through(Store& store, const std::string& invitation);
  absl::StatusOr<std::string> pass_afresh(Store& store, const std::string& invitation);

  Settings settings_;
  std::shared_ptr<Store> store_;
  Deadline deadline_;
  std::shared_ptr<TcpStoreServer> server_;
  std::shared_ptr<Store> client_;
  std::optional<std::string> process_name_;
  // Which of this rank's worlds, or rank 0's rounds, this is, from 1; 0 until the store has said.
  int64_t world_ = 0;
};

}  // namespace funcol::detail
