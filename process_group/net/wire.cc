#include "net/wire.h"

#include <fcntl.h>
#include <gloo/common/error.h>
#include <gloo/transport/context.h>
#include <gloo/transport/device.h>
#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/tcp/pair.h>
#include <sys/epoll.h>

#include <cerrno>
#include <chrono>
#include <exception>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/file_descriptor.h"
#include "base/status.h"
#include "base/thread.h"

namespace funcol::detail::net {
namespace {

// Gloo's ranks never travel, so each end calls itself 0 and the other 1.
constexpr int kOtherEnd = 1;
constexpr uint64_t kTripwireTag = 0;
// Gloo's waits have no "for ever", and it adds this to its clock's nanoseconds.
constexpr std::chrono::milliseconds kCentury = std::chrono::hours(24 * 365 * 100);
constexpr std::chrono::milliseconds kAtOnce{0};

template <class Call>
absl::Status call_gloo(const Call& call) {
  try {
    call();
    return absl::OkStatus();
  } catch (const std::exception& error) {
    std::string_view words = error.what();
    // Its place in Gloo's source comes first.
    if (const size_t end = words.find("] "); words.starts_with('[') && end != words.npos) {
      words.remove_prefix(end + 2);
    }
    // Its exceptions carry only the system's words for an error.
    const auto says = [&](int number) {
      return words.ends_with(std::generic_category().message(number));
    };
    return {says(EMFILE) || says(ENFILE) ? absl::StatusCode::kResourceExhausted
                                         : absl::StatusCode::kUnavailable,
            text("Gloo: ", words)};
  }
}

// Gloo has had a listener since May 2023, and its pairs have not connected by themselves since.
#if __has_include(<gloo/transport/tcp/listener.h>)
void create_pair(gloo::transport::Context& context, const Nic& /*nic*/) {
  context.createPair(kOtherEnd);
}
#else
namespace tcp = gloo::transport::tcp;

// Gloo's own pair throws if the other end resets the connection just as it is made. Nothing on
// Gloo's thread catches that, so the process would end.
class ResetSafePair final : public tcp::Pair {
 public:
  using Pair::Pair;

  // Gloo's thread must have let go before this part of the object is gone.
  ~ResetSafePair() override {
    const std::lock_guard lock(m_);
    if (state_ != CLOSED) Pair::changeState(CLOSED);
  }

  void handleEvents(int events) override {
    // The mutex's holder may be waiting for Gloo's thread, and the event will come again.
    const std::unique_lock lock(m_, std::try_to_lock);
    if (!lock) return;
    if (state_ == CONNECTED) return Pair::handleReadWrite(events);
    try {
      if (state_ == LISTENING) {
        reserve_standard_streams();
        handleListening();
      } else {
        handleConnecting();
      }
    } catch (const std::exception& error) {
      // Closing unregisters the socket, and one that was just accepted is not registered yet.
      device_->registerDescriptor(fd_, EPOLLIN, this);
      signalException(error.what());
    }
  }

 private:
  // The program may close a standard stream while Gloo waits to open the connection's socket.
  void changeState(state next) noexcept override {
    if ((next == CONNECTING || next == CONNECTED) && fd_ <= STDERR_FILENO) {
      move_socket_off_standard_streams(/*registered=*/next == CONNECTED);
    }
    Pair::changeState(next);
  }

  void move_socket_off_standard_streams(bool registered) {
    const int moved = fcntl(fd_, F_DUPFD, STDERR_FILENO + 1);
    if (moved < 0) return;
    if (registered) device_->unregisterDescriptor(fd_, this);
    ::close(std::exchange(fd_, moved));
    reserve_standard_streams();
    if (registered) device_->registerDescriptor(fd_, EPOLLIN, this);
  }
};

void create_pair(gloo::transport::Context& context, const Nic& nic) {
  context.getPair(kOtherEnd) = std::make_unique<ResetSafePair>(static_cast<tcp::Context*>(&context),
                                                               static_cast<tcp::Device*>(nic.get()),
                                                               kOtherEnd, context.getTimeout());
}
#endif

}  // namespace

absl::StatusOr<Nic> open_nic(const std::string& numeric_address) {
  const SignalsBlocked inherited_by_gloos_thread;
  Nic nic;
  FUNCOL_RETURN_IF_ERROR(
      call_gloo([&] { nic = gloo::transport::tcp::CreateDevice(numeric_address.c_str()); }));
  return nic;
}

Parcel::Parcel(std::unique_ptr<gloo::transport::UnboundBuffer> buffer, bool outgoing)
    : buffer_(std::move(buffer)), outgoing_(outgoing) {}
Parcel::Parcel(Parcel&&) noexcept = default;
Parcel::~Parcel() = default;

absl::Status Parcel::wait() {
  const auto arrives_within = [&](std::chrono::milliseconds limit) {
    return outgoing_ ? buffer_->waitSend(limit) : buffer_->waitRecv(limit);
  };
  return call_gloo([&] {
    // A wait that was ended says false even if the message is complete; one that runs out throws.
    for (auto limit = kCentury; !arrives_within(limit);) limit = kAtOnce;
  });
}

void Parcel::give_up() {
  if (outgoing_) {
    buffer_->abortWaitSend();
  } else {
    buffer_->abortWaitRecv();
  }
}

Wire::Wire() = default;
Wire::~Wire() = default;

absl::StatusOr<std::shared_ptr<Wire>> Wire::listen(const Nic& nic) {
  reserve_standard_streams();
  std::shared_ptr<Wire> wire(new Wire);
  FUNCOL_RETURN_IF_ERROR(call_gloo([&] {
    wire->context_ = nic->createContext(0, 2);
    wire->context_->setTimeout(gloo::kNoTimeout);
    create_pair(*wire->context_, nic);
    const std::vector<char> address = wire->context_->getPair(kOtherEnd)->address().bytes();
    wire->address_.assign(address.begin(), address.end());
    wire->tripwire_ = wire->context_->createUnboundBuffer(nullptr, 0);
  }));
  return wire;
}

absl::Status Wire::connect(const std::string& address) {
  reserve_standard_streams();
  return call_gloo([&] {
    context_->getPair(kOtherEnd)->connect({address.begin(), address.end()});
    tripwire_->recv(kOtherEnd, kTripwireTag, 0, 0);
  });
}

// By a wait that runs out. Pair::close would reset the connection instead, and the other end could
// lose what it has not read yet.
void Wire::cut() {
  call_gloo([&] { context_->createUnboundBuffer(nullptr, 0)->waitRecv(kAtOnce); }).IgnoreError();
  const std::lock_guard lock(mutex_);
  cut_ = true;
  if (awaited_ != nullptr) awaited_->give_up();
}

void Wire::check() {
  const std::lock_guard lock(mutex_);
  if (awaited_ == nullptr) return;
  tripwire_->abortWaitRecv();
  if (!call_gloo([&] { tripwire_->waitRecv(kCentury); }).ok()) awaited_->give_up();
}

absl::Status Wire::wait(Parcel& parcel) {
  std::unique_lock lock(mutex_);
  awaited_ = &parcel;
  if (cut_) parcel.give_up();
  lock.unlock();
  absl::Status outcome = parcel.wait();
  lock.lock();
  awaited_ = nullptr;
  return outcome;
}

absl::StatusOr<Parcel> Wire::send(uint64_t tag, const std::byte* data, int64_t bytes) {
  auto buffer = context_->createUnboundBuffer(const_cast<std::byte*>(data), bytes);
  FUNCOL_RETURN_IF_ERROR(call_gloo([&] { buffer->send(kOtherEnd, tag); }));
  return Parcel(std::move(buffer), true);
}

absl::StatusOr<Parcel> Wire::recv(uint64_t tag, std::byte* data, int64_t bytes) {
  auto buffer = context_->createUnboundBuffer(data, bytes);
  FUNCOL_RETURN_IF_ERROR(call_gloo([&] { buffer->recv(kOtherEnd, tag); }));
  return Parcel(std::move(buffer), false);
}

}  // namespace funcol::detail::net
