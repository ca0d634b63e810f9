#include "net/executor.h"

#include <mutex>
#include <utility>
#include <variant>

#include "base/status.h"

namespace funcol::detail::net {

Executor::Executor(DataPlane& data, uint64_t key, const Topology& topology,
                   std::unique_ptr<Channel> local)
    : data_(data), key_(key), topology_(topology), local_(std::move(local)) {}

void Executor::start(Schedule& schedule) {
  schedule_ = &schedule;
  next_ = 0;
  step_begun_ = disagreed_locally_ = false;
  // All at once, so that the connections' round trips overlap.
  for (const Schedule::Step& step : schedule.steps()) {
    if (const auto* message = std::get_if<Schedule::Message>(&step)) peer(message->peer);
  }
}

Executor::Peer& Executor::peer(int rank) {
  Peer& peer = peers_[rank];
  if (peer.connection == nullptr) {
    const ConnectionKey key{topology_.world_rank(rank), key_};
    const std::lock_guard lock(data_.mutex());
    peer.connection =
        topology_.rank() < rank ? data_.endpoint().dial(key) : data_.endpoint().expect(key);
  }
  return peer;
}

bool Executor::has_message_from(int rank, int64_t capacity) {
  Connection& connection = *peer(rank).connection;
  const std::lock_guard lock(data_.mutex());
  if (connection.peek(capacity)) return true;
  // The next transfer reports a fault of this rank's own. Any other is the peer's going.
  if (connection.closed()) return is_own_fault(connection.error());
  data_.progress_if_due(/*connections=*/!connection.connected());
  return connection.peek(capacity);
}

void Executor::begin() {
  for (; next_ < schedule_->steps().size(); ++next_) {
    const Schedule::Step& step = schedule_->steps()[next_];
    if (const auto* local = std::get_if<Schedule::Local>(&step)) {
      step_begun_ = true;
      local_->start(*local->transfer);
    }
    const auto* message = std::get_if<Schedule::Message>(&step);
    if (message == nullptr) return;
    take(*message);
  }
}

TransferState Executor::advance() {
  // Bounds the time for which the caller is kept.
  constexpr size_t kMostSteps = 8;
  std::vector<Schedule::Step>& steps = schedule_->steps();
  for (size_t taken = 0; next_ < steps.size(); ++taken) {
    if (taken == kMostSteps) return TransferState::kAdvanced;
    const TransferState state = std::visit([&](auto& step) { return take(step); }, steps[next_]);
    if (state == TransferState::kBlocked && taken > 0) return TransferState::kAdvanced;
    if (state != TransferState::kFinished) return state;
    ++next_;
    step_begun_ = false;
  }
  return TransferState::kFinished;
}

TransferState Executor::take(const Schedule::Message& message) {
  Peer& to = peer(message.peer);
  if (!std::exchange(to.active, true)) active_.emplace_back(message.peer, &to);
  const std::lock_guard lock(data_.mutex());
  if (message.outgoing) {
    to.connection->send(message.bytes.data, message.bytes.bytes);
  } else {
    to.connection->receive(message.bytes.data, message.bytes.bytes);
  }
  return TransferState::kFinished;
}

TransferState Executor::take(Schedule::Wait /*wait*/) { return move_messages(); }

TransferState Executor::take(const Schedule::Copy& copy) {
  if (!std::exchange(step_begun_, true)) {
    copies_.clear();
    copies_.add(copy.source, copy.target);
  }
  if (copies_.advance()) return TransferState::kFinished;
  return move_messages() == TransferState::kFailed ? TransferState::kFailed
                                                   : TransferState::kAdvanced;
}

TransferState Executor::take(Schedule::Compute& work) {
  work();
  return TransferState::kFinished;
}

TransferState Executor::take(Schedule::Local local) {
  if (!std::exchange(step_begun_, true)) local_->start(*local.transfer);
  const TransferState state = local_->advance();
  if (state == TransferState::kFailed) error_ = local_->error();
  if (state == TransferState::kDisagreed) {
    disagreed_locally_ = true;
    return TransferState::kFinished;
  }
  if (state != TransferState::kBlocked) return state;
  const TransferState messages = move_messages();
  return messages == TransferState::kFinished ? TransferState::kBlocked : messages;
}

TransferState Executor::move_messages() {
  if (active_.empty()) return TransferState::kFinished;
  const auto is_connecting = [](const auto& entry) {
    return !entry.second->connection->connected() && !entry.second->connection->closed();
  };
  const std::lock_guard lock(data_.mutex());
  if (std::ranges::any_of(active_, is_connecting)) {
    data_.endpoint().progress_connections();
  } else {
    data_.endpoint().progress();
  }
  bool moved = false;
  std::erase_if(active_, [&](const auto& entry) {
    auto& [connection, events, active] = *entry.second;
    active = !connection->flush() || connection->unfinished_receives() > 0;
    moved |= std::exchange(events, connection->events()) != connection->events();
    // If the fault is this rank's own, its error is the explanation that the others wait for.
    if (active && is_own_fault(connection->error())) {
      error_ = describe_breakage(entry.first, *connection);
    }
    return !active;
  });
  if (!error_.ok()) return TransferState::kFailed;
  if (active_.empty()) return TransferState::kFinished;
  return moved ? TransferState::kAdvanced : TransferState::kBlocked;
}

absl::Status Executor::describe_breakage(int rank, const Connection& connection) const {
  const absl::Status& error = connection.error();
  const int peer = topology_.world_rank(rank);
  if (is_own_fault(error)) {
    return with_context(error, text("rank ", topology_.world_rank(topology_.rank()),
                                    " cannot connect to rank ", peer));
  }
  return absl::UnavailableError(text("the connection to rank ", peer, " broke: ", error.message()));
}

Executor::BlockedOn Executor::blocked_on() {
  BlockedOn blocked;
  if (schedule_ == nullptr || next_ >= schedule_->steps().size()) return blocked;
  const Schedule::Step& step = schedule_->steps()[next_];
  if (std::holds_alternative<Schedule::Local>(step) && step_begun_) {
    for (const int rank : local_->missing().ranks) {
      blocked.ranks.push_back(topology_.local_ranks()[rank]);
    }
    blocked.unfinished = blocked.ranks;
  }
  if (!std::holds_alternative<Schedule::Wait>(step)) return blocked;
  const std::lock_guard lock(data_.mutex());
  data_.endpoint().progress_connections();
  for (const auto& [rank, peer] : active_) {
    Connection& connection = *peer->connection;
    const bool sends = !connection.flush();
    if (!sends && connection.unfinished_receives() == 0) continue;
    blocked.ranks.push_back(rank);
    const bool broken =
        connection.closed() || (!connection.error().ok() && connection.unfinished_sends() > 0);
    if (broken) blocked.broken.Update(describe_breakage(rank, connection));
    // A rank that only sends may have answered this rank's dial, sent, and finished.
    const bool may_be_on_its_way =
        connection.connected() || (connection.dialing() && connection.unfinished_sends() == 0);
    if (broken || !may_be_on_its_way) blocked.unfinished.push_back(rank);
  }
  std::ranges::sort(blocked.ranks);
  return blocked;
}

void Executor::stop() {
  schedule_ = nullptr;
  if (local_ != nullptr) local_->stop();
  active_.clear();
  const std::lock_guard lock(data_.mutex());
  peers_.clear();
}

}  // namespace funcol::detail::net
