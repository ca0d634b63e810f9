#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/status.h"
#include "bootstrap/restart_rounds.h"
#include "bootstrap/settings.h"
#include "bootstrap/store_all_gather.h"

namespace funcol::detail {

// The store's part in one attempt to join. Rank 0 publishes a unique id, as in NCCL, which tells
// the other ranks how to reach the backend. A rank of another job, or a second process with the
// same rank, is refused before it can disturb the job.
class Bootstrap {
 public:
  // With no `store`, uses the TCP store in `settings`, and serves that store if the settings say
  // so. On every rank but 0, blocks until the unique id has come.
  static absl::StatusOr<Bootstrap> start(const Settings& settings, std::shared_ptr<Store> store,
                                         const Deadline& deadline);

  // For rank 0, which calls again with an error if start-up fails, for ranks that have yet to come.
  // Where ranks are restartable, the first call returns only once all ranks are waiting for the id.
  absl::Status publish_id(const ValueOrError& id);
  // Empty on rank 0.
  const std::string& received_id() const { return received_id_; }

  // For the backend's waits, where single ranks are restarted, and otherwise null. It refers to
  // this object.
  Interruption interruption() const;
  // Set in the same case, once the id has passed.
  const std::optional<RoundProgress>& progress() const { return progress_; }
  // Takes the outcome of the backend's start-up, and returns it or an earlier cause of its failure.
  absl::Status finish(const absl::Status& outcome) const;

  const Settings& settings() const { return settings_; }
  const Deadline& deadline() const { return deadline_; }
  // Valid from when the id has passed until `disconnect`.
  Store& store() const { return given_store_ != nullptr ? *given_store_ : *client_; }
  // For a start-up that needs no more of the store, and may need the connection's descriptor.
  void disconnect() {
    if (!progress_) client_ = nullptr;
  }
  // Null unless this rank serves the store.
  const std::shared_ptr<TcpStoreServer>& server() const { return server_; }

 private:
  Bootstrap(const Settings& settings, std::shared_ptr<Store> store, const Deadline& deadline)
      : settings_(settings), deadline_(deadline), given_store_(std::move(store)) {}

  absl::StatusOr<std::shared_ptr<Store>> reach_store(const Deadline& deadline) const;
  absl::Status connect(const Deadline& deadline);
  absl::Status check_in();
  bool uses_rounds() const { return settings_.restarts != Restarts::kNone; }
  std::string id_key(int64_t world) const;
  ValueOrError try_to_receive_id();
  ValueOrError receive_id();

  Settings settings_;
  Deadline deadline_;
  std::shared_ptr<Store> given_store_;
  std::shared_ptr<TcpStoreServer> server_;
  std::shared_ptr<Store> client_;
  std::optional<std::string> process_name_;
  // Which of this rank's calls to `init` on the store this is, from 1. Restartable ranks have 0.
  int64_t world_ = 0;
  std::optional<RoundProgress> progress_;
  std::string received_id_;
  bool tried_to_publish_ = false;
  std::string published_key_;
};

inline absl::Status check_same_size(int root_size, int rank, int size) {
  if (size == root_size) return absl::OkStatus();
  return absl::FailedPreconditionError(text("ranks disagree on the world's size: rank 0 has ",
                                            root_size, " and rank ", rank, " has ", size));
}

// Names `rank` in the error of a step that fails through no other rank's fault.
template <class T>
absl::StatusOr<T> own_step(int rank, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return cannot_start(rank, result.status());
}

}  // namespace funcol::detail
