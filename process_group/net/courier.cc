#include "net/courier.h"

#include <iterator>
#include <utility>

#include "base/backoff.h"
#include "base/status.h"
#include "shm/copy_list.h"

namespace funcol::detail::net {
namespace {

constexpr uint64_t kVerdictTag = 1;
// Data is tagged with its fingerprint, so it may set out before the ranks have compared them.
constexpr uint64_t kDataTagBit = uint64_t{1} << 63;
// A timeout runs while nothing arrives, and Gloo shows only whole messages.
constexpr int64_t kLongestParcel = int64_t{4} << 20;

absl::Status interruption() { return absl::CancelledError("the transfer was given up"); }

}  // namespace

Courier::Courier(NetControlPlane& control, NetControlPlane::GroupState& group, uint64_t key,
                 Crew crew, std::unique_ptr<Channel> local, Backend& host)
    : control_(control),
      group_(group),
      key_(key),
      crew_(std::move(crew)),
      host_(host),
      local_(std::move(local)) {}

void Courier::begin(uint64_t fingerprint) {
  fingerprint_ = fingerprint;
  disagreed_ = false;
  const std::lock_guard lock(mutex_);
  holdup_ = {};
}

absl::Status Courier::agree() {
  if (holdup_.stage == Stage::kAgreed) return absl::OkStatus();
  own_verdict_ = {fingerprint_, 1};
  if (local_ != nullptr) {
    check_.reset(Pattern::kBarrier);
    check_.fingerprint = fingerprint_;
    FUNCOL_ASSIGN_OR_RETURN(own_verdict_.agreed, run_locally(check_));
  }
  reach(Stage::kMeetingHosts);
  const bool speaks = crew_.place_of(crew_.rank()) == 0;
  if (speaks) FUNCOL_RETURN_IF_ERROR(compare_between_hosts());
  if (local_ != nullptr) {
    const View agreed = View::contiguous(&own_verdict_.agreed, sizeof(own_verdict_.agreed));
    check_.reset(Pattern::kBroadcast);
    check_.fingerprint = 0;
    if (speaks) check_.input.add(agreed);
    check_.output.add(agreed);
    FUNCOL_RETURN_IF_ERROR(run_locally(check_).status());
  }
  disagreed_ = own_verdict_.agreed == 0;
  if (disagreed_) return absl::FailedPreconditionError("the ranks disagree");
  reach(Stage::kAgreed);
  return absl::OkStatus();
}

void Courier::reach(Stage stage) {
  const std::lock_guard lock(mutex_);
  holdup_.stage = stage;
}

// Up a tree of hosts and down again, which takes fewer messages than any other way. The first two
// hosts are its joint root, so that two hosts need only one exchange.
absl::Status Courier::compare_between_hosts() {
  const int own = crew_.own_host();
  const int above = crew_.on_host(own < 2 ? 1 - own : own / kBranches).front();
  std::vector<int> below;
  for (int host = std::max(2, own * kBranches);
       host < std::min(crew_.hosts(), (own + 1) * kBranches); ++host) {
    below.push_back(crew_.on_host(host).front());
  }
  const auto pass = [&](int peer, bool outgoing, Verdict& verdict) {
    FUNCOL_RETURN_IF_ERROR(connect(peer));
    const Stretch bytes{reinterpret_cast<std::byte*>(&verdict), sizeof(verdict)};
    return post(kVerdictTag, {peer, outgoing, bytes}, verdicts_);
  };
  const auto await_and_weigh = [&](size_t heard) {
    FUNCOL_RETURN_IF_ERROR(wait_for(verdicts_));
    for (const Verdict& verdict : absl::MakeSpan(their_verdicts_).first(heard)) {
      if (verdict.agreed == 0 || verdict.fingerprint != fingerprint_) own_verdict_.agreed = 0;
    }
    return absl::OkStatus();
  };
  for (size_t index = 0; index < below.size(); ++index) {
    FUNCOL_RETURN_IF_ERROR(pass(below[index], false, their_verdicts_[index]));
  }
  FUNCOL_RETURN_IF_ERROR(await_and_weigh(below.size()));
  FUNCOL_RETURN_IF_ERROR(pass(above, false, their_verdicts_[0]));
  FUNCOL_RETURN_IF_ERROR(pass(above, true, own_verdict_));
  FUNCOL_RETURN_IF_ERROR(await_and_weigh(1));
  for (const int peer : below) FUNCOL_RETURN_IF_ERROR(pass(peer, true, own_verdict_));
  return wait_for(verdicts_);
}

void Courier::send(int peer, Stretch bytes) {
  if (bytes.bytes > 0) orders_.push_back({peer, true, bytes});
}

void Courier::recv(int peer, Stretch bytes) {
  if (bytes.bytes > 0) orders_.push_back({peer, false, bytes});
}

absl::Status Courier::dispatch() {
  std::vector<int> strangers;
  int64_t bytes = 0;
  bool writes_to_caller = false;
  for (const Order& order : orders_) {
    if (!wires_.contains(order.peer)) strangers.push_back(order.peer);
    bytes += order.bytes.bytes;
    writes_to_caller |= !order.outgoing && order.bytes.memory == nullptr;
  }
  // A rank that disagrees may never ask for the same wire. And a verdict that queued behind much
  // data would look like a standstill.
  if (!strangers.empty() || writes_to_caller || bytes > kLongestParcel) {
    FUNCOL_RETURN_IF_ERROR(agree());
  }
  // With every rank going upwards, no two wait for each other.
  std::ranges::sort(strangers);
  for (const int peer : strangers) FUNCOL_RETURN_IF_ERROR(connect(peer));

  // Receives go first, since each tells a sender to begin.
  for (const bool outgoing : {false, true}) {
    for (const Order& order : orders_) {
      for (int64_t from = 0; order.outgoing == outgoing && from < order.bytes.bytes;
           from += kLongestParcel) {
        FUNCOL_RETURN_IF_ERROR(post(fingerprint_ | kDataTagBit,
                                    {order.peer, outgoing, order.bytes.slice(from, kLongestParcel)},
                                    posted_));
      }
    }
  }
  orders_.clear();
  return absl::OkStatus();
}

absl::Status Courier::deliver() {
  FUNCOL_RETURN_IF_ERROR(dispatch());
  FUNCOL_RETURN_IF_ERROR(agree());
  return wait_for(posted_);
}

absl::Status Courier::connect(int peer) {
  if (wires_.contains(peer)) return absl::OkStatus();
  FUNCOL_ASSIGN_OR_RETURN(std::shared_ptr<Wire> wire, Wire::listen(control_.links().nic()));
  FUNCOL_RETURN_IF_ERROR(hold({peer}, wire, true, false));
  const std::string address =
      control_.swap_addresses(group_, key_, crew_.world_rank(peer), wire->address(), interrupted_);
  if (address.empty()) return interruption();
  if (const absl::Status error = wire->connect(address); !error.ok()) return lose_wire(peer, error);
  wires_[peer] = std::move(wire);
  note_progress();
  return absl::OkStatus();
}

absl::Status Courier::post(uint64_t tag, const Order& order, std::vector<Posted>& list) {
  const std::shared_ptr<Wire>& wire = wires_.at(order.peer);
  absl::StatusOr<Parcel> parcel = order.outgoing
                                      ? wire->send(tag, order.bytes.data, order.bytes.bytes)
                                      : wire->recv(tag, order.bytes.data, order.bytes.bytes);
  if (!parcel.ok()) return lose_wire(order.peer, parcel.status());
  list.push_back({order.peer, wire, *std::move(parcel)});
  return absl::OkStatus();
}

absl::Status Courier::wait_for(std::vector<Posted>& list) {
  for (Posted& posted : list) {
    FUNCOL_RETURN_IF_ERROR(hold({posted.peer}, posted.wire, false, false));
    const absl::Status arrived = posted.wire->wait(posted.parcel);
    if (!arrived.ok()) return lose_wire(posted.peer, arrived);
    note_progress();
  }
  list.clear();
  return absl::OkStatus();
}

Transfer& Courier::draft(Pattern pattern) {
  draft_.reset(pattern);
  return draft_;
}

absl::Status Courier::run_draft() {
  FUNCOL_RETURN_IF_ERROR(agree());
  return run_locally(draft_).status();
}

// False if this host's ranks disagree.
absl::StatusOr<bool> Courier::run_locally(Transfer& transfer) {
  constexpr absl::Duration kLongestSleep = absl::Milliseconds(10);
  Doorbell& bell = host_.doorbell();
  Backoff patience(/*oversubscribed=*/true);
  std::optional<uint32_t> ticket;
  local_->start(transfer);
  while (!interrupted_.load()) {
    const TransferState step = local_->advance();
    if (step == TransferState::kFailed) return local_->error();
    if (step != TransferState::kBlocked) {
      note_progress();
      if (step != TransferState::kAdvanced) return step == TransferState::kFinished;
      patience.reset();
      ticket.reset();
    } else if (ticket) {
      FUNCOL_RETURN_IF_ERROR(hold({}, nullptr, false, true));
      bell.sleep(*std::exchange(ticket, std::nullopt), kLongestSleep);
      const std::lock_guard lock(mutex_);
      look_at_neighbours();
      holdup_.local = false;
    } else if (!patience.linger()) {
      ticket = bell.arm();
    }
  }
  return interruption();
}

absl::Status Courier::copy(const Piece& source, const Piece& target) {
  // A call on which the ranks disagree leaves the caller's memory alone.
  if (target.bytes > 0 && target.views[0].memory == nullptr) FUNCOL_RETURN_IF_ERROR(agree());
  shm::CopyList copies;
  copies.add(source, target);
  while (!copies.advance()) {
    if (interrupted_.load()) return interruption();
    note_progress();
  }
  return absl::OkStatus();
}

absl::Status Courier::copy(Stretch source, Stretch target) {
  return copy(Piece::of(source.view()), Piece::of(target.view()));
}

absl::StatusOr<Stretch> Courier::scratch(int64_t bytes) {
  FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> memory, allocate_memory(bytes));
  const Stretch stretch{memory->data(), bytes, memory.get()};
  scratch_.push_back(std::move(memory));
  return stretch;
}

void Courier::end(Transfer& transfer) {
  if (!posted_.empty()) {
    std::ranges::move(posted_, std::back_inserter(stranded_));
    std::ranges::move(scratch_, std::back_inserter(stranded_memory_));
    stranded_memory_.push_back(transfer.result);
  }
  posted_.clear();
  orders_.clear();
  scratch_.clear();
}

void Courier::close() {
  for (std::vector<Posted>* list : {&posted_, &verdicts_, &stranded_}) list->clear();
  if (local_ != nullptr) local_->stop();
  scratch_.clear();
  stranded_memory_.clear();
  // Each takes a while to close.
  const auto retire = [&](std::shared_ptr<Wire> wire) {
    if (wire != nullptr) control_.workers().run([last = std::move(wire)] {}).IgnoreError();
  };
  const std::lock_guard lock(mutex_);
  retire(std::move(awaited_wire_));
  for (auto& [peer, wire] : std::exchange(wires_, {})) retire(std::move(wire));
}

absl::Status Courier::hold(std::vector<int> ranks, std::shared_ptr<Wire> wire, bool unwired,
                           bool local) {
  const std::lock_guard lock(mutex_);
  holdup_ = {std::move(ranks), unwired, local, holdup_.stage};
  awaited_wire_ = std::move(wire);
  return interrupted_.load() ? interruption() : absl::OkStatus();
}

absl::Status Courier::lose_wire(int peer, const absl::Status& error) {
  const std::lock_guard lock(mutex_);
  holdup_ = {{peer}, true, false, holdup_.stage};
  return with_context(error, text("the connection to rank ", crew_.world_rank(peer), " broke"));
}

void Courier::note_progress() {
  progress_.fetch_add(1, std::memory_order_relaxed);
  const std::lock_guard lock(mutex_);
  holdup_.ranks.clear();
  holdup_.unwired = holdup_.local = false;
}

void Courier::interrupt() {
  interrupted_.store(true);
  control_.wake();
  host_.doorbell().ring();
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Wire> wire = awaited_wire_;
  lock.unlock();
  if (wire != nullptr) wire->cut();
}

Courier::Holdup Courier::holdup() {
  const std::lock_guard lock(mutex_);
  if (awaited_wire_ != nullptr) awaited_wire_->check();
  if (holdup_.local) look_at_neighbours();
  return holdup_;
}

void Courier::look_at_neighbours() {
  holdup_.ranks = local_->missing().ranks;
  for (int& rank : holdup_.ranks) rank = crew_.neighbours()[rank];
}

}  // namespace funcol::detail::net
