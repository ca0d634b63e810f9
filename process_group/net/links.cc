#include "net/links.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <array>
#include <deque>
#include <optional>
#include <utility>

#include "base/status.h"
#include "base/thread.h"
#include "net/addresses.h"
#include "net/bytes.h"

namespace funcol::detail::net {
namespace {

constexpr uint64_t kMessageTag = 1;
constexpr size_t kFrameBytes = Links::kLongestMessage + 64;
// This many messages leave at once, and so arrive even if their sender exits next.
constexpr size_t kFramesAwaited = 8;
constexpr size_t kMostUnreadHeartbeats = 32;
constexpr int kHeartbeatsInLimit = 10;
constexpr absl::Duration kLongestTick = absl::Milliseconds(100);
constexpr absl::Duration kAnswerLimit = absl::Milliseconds(250);
constexpr absl::Duration kKnockLimit = absl::Milliseconds(1500);
constexpr absl::Duration kHangUpLimit = absl::Milliseconds(500);

}  // namespace

struct Links::Link {
  struct Frame {
    std::string bytes;
    std::optional<Parcel> parcel;
  };

  int rank = 0;
  std::shared_ptr<Wire> wire;
  std::string peer_address;
  bool connected = false;
  bool ended = false;
  // Why, unless it was dropped.
  absl::Status error;
  bool error_untold = false;

  std::vector<std::string> backlog;
  // Gloo cannot be asked whether a send is complete, so each frame says how many have been read.
  std::deque<Frame> unread;
  uint64_t read_there = 0;
  uint64_t read_here = 0;

  absl::Duration heard;
  absl::Duration spoke;
  absl::Duration answer_due = absl::InfiniteDuration();
  absl::Duration next_knock;
  // It grows, since knocks fill a paused rank's listen queue.
  absl::Duration knock_gap;
  bool knocking = false;
  absl::Status last_knock;
};

Links::Links(Setup setup, Workers& workers, Listener& listener)
    : setup_(std::move(setup)),
      workers_(workers),
      listener_(listener),
      pauses_(heartbeat_limit() / 2) {}

Links::~Links() = default;

absl::Status Links::start() {
  const std::lock_guard lock(mutex_);
  pauses_.note_running();
  return workers_.run([this] { keep(); });
}

void Links::send(int rank, const std::string& message, bool expects_answer) {
  const std::lock_guard lock(mutex_);
  Link& link = link_to(rank);
  post(link, message);
  if (expects_answer) link.answer_due = std::min(link.answer_due, monotonic_now() + kAnswerLimit);
}

void Links::send_to_all(const std::string& message) {
  const std::lock_guard lock(mutex_);
  for (const auto& [rank, link] : links_) post(*link, message);
}

absl::Status Links::await(const std::vector<int>& ranks, const Deadline& deadline) {
  std::unique_lock lock(mutex_);
  for (const int rank : ranks) link_to(rank);
  for (const int rank : ranks) {
    const Link& link = link_to(rank);
    while (link.read_here == 0 && !link.ended && !deadline.passed()) {
      changed_.wait_for(lock, absl::ToChronoMilliseconds(kLongestTick));
    }
    if (link.read_here > 0) continue;
    absl::Status error = link.error;
    error.Update(link.last_knock);
    error.Update(absl::DeadlineExceededError("it did not answer in time"));
    const SocketAddress door = door_of(rank);
    return with_context(absl::IsNotFound(error) ? absl::UnavailableError(error.message()) : error,
                        text("rank ", rank, " died or cannot be reached at ",
                             endpoint_text(numeric_text(door), door.port())));
  }
  return absl::OkStatus();
}

void Links::drop(int rank) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Link>& link = links_[rank];
  if (link == nullptr) link = std::make_unique<Link>();
  end(*link);
}

void Links::close() {
  std::unique_lock lock(mutex_);
  const auto all_ended = [&] {
    return std::ranges::all_of(links_, [](const auto& entry) { return entry.second->ended; });
  };
  changed_.wait_for(lock, absl::ToChronoMilliseconds(kHangUpLimit), all_ended);
  closing_ = true;
  for (const auto& [rank, link] : links_) end(*link);
  setup_.door->wake();
}

Links::Link& Links::link_to(int rank) {
  std::unique_ptr<Link>& known = links_[rank];
  if (known != nullptr) return *known;
  Link& link = *(known = std::make_unique<Link>());
  link.rank = rank;
  link.heard = monotonic_now();
  link.ended = closing_;
  if (link.ended) return link;
  link.error = workers_.run([this, &link] { serve(link); });
  link.ended = link.error_untold = !link.error.ok();
  return link;
}

void Links::post(Link& link, const std::string& message) {
  if (link.ended) return;
  if (!link.connected) return link.backlog.push_back(message);
  Link::Frame& frame = link.unread.emplace_back();
  frame.bytes = Writer().put(link.read_here).put(message).bytes();
  const BrokenPipeIgnored guard;
  absl::StatusOr<Parcel> parcel = link.wire->send(
      kMessageTag, reinterpret_cast<std::byte*>(frame.bytes.data()), std::ssize(frame.bytes));
  // The link's reader reports a broken wire, after all that came before.
  if (parcel.ok()) frame.parcel.emplace(*std::move(parcel));
  link.spoke = monotonic_now();
}

void Links::end(Link& link) {
  if (std::exchange(link.ended, true)) return;
  changed_.notify_all();
  if (link.wire == nullptr) return;
  // A cut takes a while, and links end together.
  const auto cut = [wire = link.wire] { wire->cut(); };
  if (!workers_.run(cut).ok()) cut();
}

void Links::knock(Link& link, absl::Duration now) {
  link.knock_gap = std::min(std::max(kAnswerLimit, 2 * link.knock_gap), heartbeat_limit() / 4);
  link.next_knock = now + link.knock_gap;
  const auto visit = [this, &link, address = link.wire->address()] {
    const absl::Status outcome =
        setup_.door->knock(door_of(link.rank), setup_.rank, address, Deadline(kKnockLimit));
    std::unique_lock lock(mutex_);
    link.knocking = false;
    link.last_knock = outcome;
    if (outcome.ok()) link.heard = monotonic_now();
    if (link.ended || !absl::IsNotFound(outcome)) return;
    // A link that works may yet have its goodbye to be read.
    if (link.read_here == 0) end(link);
    lock.unlock();
    listener_.on_loss(link.rank, Loss::kRefused, outcome);
  };
  link.knocking = workers_.run(visit).ok();
}

void Links::keep() {
  const absl::Duration tick = std::min(kLongestTick, heartbeat_limit() / (2 * kHeartbeatsInLimit));
  absl::Duration due = monotonic_now() + tick;
  while (true) {
    setup_.door->answer(due - monotonic_now(),
                        [&](int rank, const std::string& address) { take_note(rank, address); });
    if (const std::lock_guard lock(mutex_); closing_) return;
    const absl::Duration now = monotonic_now();
    if (now < due) continue;
    look_after_links(now, std::max(now - due - tick, absl::ZeroDuration()));
    due = now + tick;
  }
}

void Links::look_after_links(absl::Duration now, absl::Duration overslept) {
  const absl::Duration period = heartbeat_limit() / kHeartbeatsInLimit;
  const std::string heartbeat = listener_.heartbeat();
  std::vector<std::tuple<int, Loss, absl::Status>> losses;
  {
    const std::lock_guard lock(mutex_);
    pauses_.note_running();
    for (const auto& [rank, known] : links_) {
      Link& link = *known;
      if (std::exchange(link.error_untold, false))
        losses.emplace_back(rank, Loss::kOwn, link.error);
      if (link.ended) continue;
      // Time for which this rank was paused is nobody else's silence.
      link.heard = std::min(now, link.heard + overslept);
      const absl::Duration silence = now - link.heard;
      // A period early, so that calls have failed by the limit.
      if (silence >= heartbeat_limit() - period) {
        link.error = link.last_knock;
        link.error.Update(absl::UnavailableError(text("no answer within ", heartbeat_limit())));
        losses.emplace_back(
            rank, absl::IsResourceExhausted(link.error) ? Loss::kOwn : Loss::kSilent, link.error);
        continue;
      }
      if (link.connected && now - link.spoke >= period &&
          link.unread.size() < kMostUnreadHeartbeats) {
        post(link, heartbeat);
      }
      const bool doubtful = link.read_here == 0 || silence > 2 * period || now > link.answer_due;
      if (doubtful && link.wire != nullptr && !link.knocking && now >= link.next_knock) {
        knock(link, now);
      }
    }
  }
  for (const auto& [rank, loss, error] : losses) {
    listener_.on_loss(rank, loss, error);
    drop(rank);
  }
}

void Links::take_note(int rank, const std::string& wire_address) {
  if (rank < 0 || rank >= setup_.size || rank == setup_.rank) return;
  const std::lock_guard lock(mutex_);
  Link& link = link_to(rank);
  link.heard = monotonic_now();
  if (!link.peer_address.empty()) return;
  link.peer_address = wire_address;
  changed_.notify_all();
}

// A link's thread.
void Links::serve(Link& link) {
  const absl::StatusOr<std::shared_ptr<Wire>> wire = Wire::listen(nic());
  absl::Status error = wire.ok() ? connect(link, *wire) : wire.status();
  if (error.ok()) error = read(link, **wire);

  std::unique_lock lock(mutex_);
  Loss loss = link.read_here > 0 ? Loss::kClosed : Loss::kOwn;
  if (wire.ok() && !link.ended && (loss == Loss::kOwn || pauses_.just_resumed())) {
    // Either end may have lacked a descriptor, or the other has given this one up, and neither is a
    // death. A process that is dying may close its door last.
    lock.unlock();
    absl::SleepFor(kLongestTick);
    const absl::Status answer =
        setup_.door->knock(door_of(link.rank), setup_.rank, "", Deadline(kKnockLimit));
    if (loss == Loss::kOwn && absl::IsNotFound(answer)) loss = Loss::kRefused;
    if (loss == Loss::kClosed && answer.ok()) loss = Loss::kHungUp;
    lock.lock();
  }
  const bool dropped = std::exchange(link.ended, true);
  if (!dropped) link.error = error;
  link.unread.clear();
  link.backlog.clear();
  link.wire = nullptr;
  changed_.notify_all();
  lock.unlock();
  if (!dropped) listener_.on_loss(link.rank, loss, error);
}

absl::Status Links::connect(Link& link, const std::shared_ptr<Wire>& wire) {
  std::unique_lock lock(mutex_);
  link.wire = wire;
  if (!link.ended) knock(link, monotonic_now());
  changed_.wait(lock, [&] { return link.ended || !link.peer_address.empty(); });
  if (link.ended) return absl::CancelledError();
  const std::string address = link.peer_address;
  lock.unlock();
  return wire->connect(address);
}

absl::Status Links::read(Link& link, Wire& wire) {
  using Frames = std::array<std::array<char, kFrameBytes>, kFramesAwaited>;
  const auto frames = std::make_unique_for_overwrite<Frames>();
  std::deque<Parcel> awaited;
  absl::Status error;
  const auto await_frame = [&](size_t number) {
    auto* frame = reinterpret_cast<std::byte*>((*frames)[number % kFramesAwaited].data());
    absl::StatusOr<Parcel> parcel = wire.recv(kMessageTag, frame, kFrameBytes);
    error.Update(parcel.status());
    if (parcel.ok()) awaited.push_back(*std::move(parcel));
  };
  for (size_t number = 0; number < kFramesAwaited; ++number) await_frame(number);
  {
    const std::string heartbeat = listener_.heartbeat();
    const std::lock_guard lock(mutex_);
    link.connected = true;
    for (const std::string& message : std::exchange(link.backlog, {})) post(link, message);
    post(link, heartbeat);
  }
  for (size_t number = 0; !awaited.empty(); ++number) {
    FUNCOL_RETURN_IF_ERROR(wire.wait(awaited.front()));
    awaited.pop_front();
    Reader reader({(*frames)[number % kFramesAwaited].data(), kFrameBytes});
    const auto read_there = reader.get<uint64_t>();
    const std::string message = reader.get_string();
    await_frame(number);
    {
      const std::lock_guard lock(mutex_);
      for (; link.read_there < read_there && !link.unread.empty(); ++link.read_there) {
        link.unread.pop_front();
      }
      if (link.read_here++ == 0) changed_.notify_all();
      link.heard = monotonic_now();
      link.answer_due = absl::InfiniteDuration();
      link.next_knock = link.heard;
      link.knock_gap = absl::ZeroDuration();
    }
    listener_.on_message(link.rank, message);
  }
  return error;
}

SocketAddress Links::door_of(int rank) const {
  const size_t bytes = setup_.doors.size() / setup_.size;
  return unpack_address(std::string_view(setup_.doors).substr(rank * bytes, bytes));
}

}  // namespace funcol::detail::net
