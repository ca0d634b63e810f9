#include "net/links.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <list>
#include <utility>

#include "base/status.h"
#include "base/thread.h"
#include "bootstrap/bootstrap.h"
#include "net/addresses.h"
#include "net/message_stream.h"
#include "net/port_ping.h"

namespace funcol::detail::net {
namespace {

constexpr int kHeartbeatsInLimit = 10;
constexpr absl::Duration kLongestTick = absl::Milliseconds(100);
constexpr absl::Duration kAnswerLimit = absl::Milliseconds(250);
constexpr absl::Duration kHangUpLimit = absl::Milliseconds(500);

}  // namespace

struct Links::Link {
  int rank = 0;
  // Two if both ranks dialed at once. Each rank sends only on its first.
  std::list<MessageStream> streams;
  bool accepted = false;
  bool has_worked = false;
  bool greeted = false;
  bool ended = false;
  // It was ended from this side, so the listener hears no more of it.
  bool dropped = false;
  absl::Status error;
  // It has closed, and a ping is to show whether the rank lives.
  bool closure_in_doubt = false;

  absl::Duration heard;
  absl::Duration spoke;
  absl::Duration answer_due = absl::InfiniteDuration();
  std::optional<PortPing> ping;
  absl::Duration next_ping;
  // It grows, since pings fill a paused rank's listen queue.
  absl::Duration ping_gap;
  absl::Status last_ping;
};

Links::Links(Setup setup, Listener& listener)
    : endpoint_(std::move(setup.endpoint)),
      heartbeat_limit_(setup.heartbeat_limit),
      tick_(std::min(kLongestTick, heartbeat_limit_ / (2 * kHeartbeatsInLimit))),
      listener_(listener),
      served_at_(monotonic_now()),
      pauses_(heartbeat_limit_ / 2) {}

Links::~Links() { close(); }

absl::Status Links::start() {
  waker_ = open_descriptor([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  if (!waker_.valid()) return cannot_start(endpoint_->rank(), system_error("eventfd", errno));
  FUNCOL_ASSIGN_OR_RETURN(
      thread_,
      own_step(endpoint_->rank(), start_background_thread("funcol-links", [this] { run(); })));
  return absl::OkStatus();
}

void Links::send(int rank, const std::string& message, bool expects_answer) {
  const std::lock_guard lock(mutex_);
  Link& link = link_to(rank);
  post(link, message);
  if (expects_answer) link.answer_due = std::min(link.answer_due, monotonic_now() + kAnswerLimit);
  wake();
}

void Links::send_to_all(const std::string& message) {
  const std::lock_guard lock(mutex_);
  for (const auto& [rank, link] : links_) post(*link, message);
  wake();
}

absl::Status Links::await(const std::vector<int>& ranks, const Deadline& deadline) {
  std::unique_lock lock(mutex_);
  for (const int rank : ranks) {
    Link& link = link_to(rank);
    if (rank > endpoint_->rank() && !link.ended && link.streams.empty()) {
      link.streams.emplace_back(endpoint_->dial({.peer = rank}));
    }
  }
  wake();
  for (const int rank : ranks) {
    const Link& link = link_to(rank);
    while (!link.has_worked && !link.ended && !deadline.passed() && endpoint_->shortage().ok()) {
      changed_.wait_for(lock, absl::ToChronoMilliseconds(kLongestTick));
    }
    if (link.has_worked) continue;
    absl::Status error = endpoint_->shortage();
    error.Update(link.error);
    error.Update(link.last_ping);
    error.Update(absl::DeadlineExceededError("it did not answer in time"));
    if (is_own_fault(error)) return cannot_start(endpoint_->rank(), error);
    const SocketAddress address = endpoint_->address_of(rank);
    return with_context(absl::IsNotFound(error) ? absl::UnavailableError(error.message()) : error,
                        text("rank ", rank,
                             absl::IsPermissionDenied(error) ? " cannot be used at "
                                                             : " died or cannot be reached at ",
                             endpoint_text(numeric_text(address), address.port())));
  }
  return absl::OkStatus();
}

void Links::drop(int rank) {
  const std::lock_guard lock(mutex_);
  Link& link = link_to(rank);
  link.dropped = true;
  end(link);
}

void Links::close() {
  if (!thread_.joinable()) return;
  {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, absl::ToChronoMilliseconds(kHangUpLimit), [&] {
      return std::ranges::all_of(links_, [](const auto& entry) { return entry.second->ended; });
    });
    closing_ = true;
    for (const auto& [rank, link] : links_) end(*link);
  }
  wake();
  thread_.join();
}

void Links::wake() const { eventfd_write(waker_.get(), 1); }

Links::Link& Links::link_to(int rank) {
  std::unique_ptr<Link>& link = links_[rank];
  if (link != nullptr) return *link;
  link = std::make_unique<Link>();
  link->rank = rank;
  link->heard = monotonic_now();
  link->next_ping = link->heard + std::min(kAnswerLimit, heartbeat_limit_ / 4);
  link->ended = closing_;
  return *link;
}

void Links::post(Link& link, const std::string& message) {
  if (link.ended) return;
  if (link.streams.empty()) link.streams.emplace_back(endpoint_->dial({.peer = link.rank}));
  link.streams.front().send(message);
  link.spoke = monotonic_now();
}

void Links::end(Link& link) {
  link.ended = true;
  link.streams.clear();
  link.ping.reset();
  changed_.notify_all();
}

void Links::run() {
  std::vector<pollfd> awaited;
  while (true) {
    const std::string heartbeat = listener_.heartbeat();
    std::unique_lock lock(mutex_);
    if (closing_) return;
    const std::vector<News> news = serve(heartbeat);
    awaited.assign({{waker_.get(), POLLIN, 0}});
    const bool idle = endpoint_->prepare_to_wait(/*listens=*/true, awaited);
    for (const auto& [rank, link] : links_) {
      if (link->ping) link->ping->add_to(awaited);
    }
    lock.unlock();
    report(news);
    poll(awaited.data(), awaited.size(), idle ? Deadline(tick_).poll_milliseconds() : 0);
    eventfd_t ignored = 0;
    eventfd_read(waker_.get(), &ignored);
  }
}

void Links::report(const std::vector<News>& news) {
  for (const auto& [rank, messages, loss, error] : news) {
    // The listener may drop a link on hearing any message.
    const auto dropped = [this, of = rank] {
      const std::lock_guard lock(mutex_);
      return link_to(of).dropped;
    };
    for (const std::string& message : messages) {
      if (!dropped()) listener_.on_message(rank, message);
    }
    if (loss && !dropped()) listener_.on_loss(rank, *loss, error);
    if (loss == Loss::kSilent) drop(rank);
  }
}

std::vector<Links::News> Links::serve(const std::string& heartbeat) {
  const absl::Duration now = monotonic_now();
  const absl::Duration overslept =
      std::max(now - std::exchange(served_at_, now) - 2 * tick_, absl::ZeroDuration());
  pauses_.note_running();
  endpoint_->progress_connections();
  for (std::unique_ptr<Connection>& connection : endpoint_->take_unexpected()) {
    Link& link = link_to(connection->key().peer);
    // A rank dials once, so a second request is a recording of the first.
    if (link.ended || std::exchange(link.accepted, true)) continue;
    link.streams.emplace_back(std::move(connection));
  }
  std::vector<News> all;
  for (const auto& [rank, known] : links_) {
    Link& link = *known;
    if (link.ended) continue;
    // Time for which this rank was paused is nobody else's silence.
    link.heard = std::min(now, link.heard + overslept);
    News news{rank};
    read(link, news);
    news.loss = judge_closure(link);
    if (!news.loss) news.loss = judge_ping(link);
    if (!news.loss) news.loss = keep_alive(link, heartbeat);
    // Only the rank's listener has gone, and a link that works may yet have a goodbye to be read.
    const bool lingers = news.loss == Loss::kRefused && link.has_worked;
    // `report` ends a silent link.
    if (news.loss && !lingers && news.loss != Loss::kSilent) end(link);
    news.error = lingers ? link.last_ping : link.error;
    if (news.loss || !news.messages.empty()) all.push_back(std::move(news));
  }
  return all;
}

void Links::read(Link& link, News& news) {
  for (MessageStream& stream : link.streams) {
    stream.flush();
    stream.take_received(news.messages);
  }
  if (news.messages.empty()) return;
  if (!std::exchange(link.has_worked, true)) changed_.notify_all();
  link.next_ping = link.heard = monotonic_now();
  link.answer_due = absl::InfiniteDuration();
  link.ping_gap = absl::ZeroDuration();
}

std::optional<Loss> Links::judge_closure(Link& link) {
  const auto is_closed = [](const MessageStream& stream) { return stream.connection().closed(); };
  if (link.streams.empty() || link.closure_in_doubt) return std::nullopt;
  link.error = link.streams.front().connection().error();
  if (is_own_fault(link.error)) return Loss::kOwn;
  if (!std::ranges::all_of(link.streams, is_closed)) return std::nullopt;
  if (!link.has_worked && !absl::IsUnavailable(link.error)) return Loss::kRefused;
  if (link.has_worked && !pauses_.just_resumed()) return Loss::kClosed;
  // The rank may have given this one up, which is no death. A dying process may close its
  // listener last.
  link.closure_in_doubt = true;
  link.ping.reset();
  link.next_ping = monotonic_now() + kLongestTick;
  return std::nullopt;
}

std::optional<Loss> Links::judge_ping(Link& link) {
  const std::optional<absl::Status> outcome = link.ping ? link.ping->outcome() : std::nullopt;
  if (!outcome) return std::nullopt;
  link.ping.reset();
  link.last_ping = *outcome;
  if (link.closure_in_doubt && link.has_worked)
    return outcome->ok() ? Loss::kHungUp : Loss::kClosed;
  if (absl::IsNotFound(*outcome)) return Loss::kRefused;
  if (link.closure_in_doubt) return Loss::kOwn;
  if (outcome->ok()) link.heard = monotonic_now();
  return std::nullopt;
}

std::optional<Loss> Links::keep_alive(Link& link, const std::string& heartbeat) {
  const absl::Duration now = monotonic_now();
  const absl::Duration period = heartbeat_limit_ / kHeartbeatsInLimit;
  const absl::Duration silence = now - link.heard;
  // A period early, so that calls have failed by the limit.
  if (silence >= heartbeat_limit_ - period) {
    link.error = link.last_ping;
    link.error.Update(absl::UnavailableError(text("no answer within ", heartbeat_limit_)));
    return absl::IsResourceExhausted(link.error) ? Loss::kOwn : Loss::kSilent;
  }
  // Heartbeats do not pile up for a rank that reads none.
  if (!link.streams.empty() && (!std::exchange(link.greeted, true) ||
                                (now - link.spoke >= period && link.streams.front().flush()))) {
    post(link, heartbeat);
  }
  const bool doubtful =
      !link.has_worked || link.closure_in_doubt || silence > 2 * period || now > link.answer_due;
  if (doubtful && !link.ping && now >= link.next_ping) {
    link.ping_gap = std::min(std::max(kAnswerLimit, 2 * link.ping_gap), heartbeat_limit_ / 4);
    link.next_ping = now + link.ping_gap;
    link.ping.emplace(endpoint_->address_of(link.rank));
  }
  return std::nullopt;
}

}  // namespace funcol::detail::net
