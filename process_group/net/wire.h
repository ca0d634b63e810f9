// Gloo's TCP transport, behind statuses. No other file of the library includes Gloo.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

namespace gloo::transport {
class Context;
class Device;
class UnboundBuffer;
}  // namespace gloo::transport

namespace funcol::detail::net {

// One address of this host, and Gloo's thread that serves all the wires there.
using Nic = std::shared_ptr<gloo::transport::Device>;
absl::StatusOr<Nic> open_nic(const std::string& numeric_address);

// A message on its way in or out. Once it is destroyed Gloo leaves its memory alone, but if it had
// not arrived, nothing more can pass over its wire.
class Parcel {
 public:
  Parcel(std::unique_ptr<gloo::transport::UnboundBuffer> buffer, bool outgoing);
  Parcel(Parcel&&) noexcept;
  ~Parcel();

 private:
  friend class Wire;

  absl::Status wait();
  // Ends `wait`, which then closes the connection unless the message is complete.
  void give_up();

  std::unique_ptr<gloo::transport::UnboundBuffer> buffer_;
  bool outgoing_;
};

// A connection between two ranks. Each is a Gloo context of its own, since Gloo can end a wait only
// by closing a whole context. Any thread may call it, but Gloo's writes raise SIGPIPE. Connecting,
// cutting and destroying it each wait for a turn of Gloo's thread, which takes up to 10 ms.
class Wire {
 public:
  static absl::StatusOr<std::shared_ptr<Wire>> listen(const Nic& nic);
  ~Wire();

  // For the other end's `connect`.
  const std::string& address() const { return address_; }
  // Both ends call it. Only the other end or `cut` ends the wait.
  absl::Status connect(const std::string& address);
  void cut();
  // Ends a wait for what can no longer come. Gloo does that itself unless the connection closes in
  // the middle of a message.
  void check();

  // Messages with one tag, which is not 0, match in order. None is sent before its `recv`, and one
  // that is longer than that makes Gloo end the process.
  absl::StatusOr<Parcel> send(uint64_t tag, const std::byte* data, int64_t bytes);
  absl::StatusOr<Parcel> recv(uint64_t tag, std::byte* data, int64_t bytes);
  // One thread at a time.
  absl::Status wait(Parcel& parcel);

 private:
  Wire();

  std::shared_ptr<gloo::transport::Context> context_;
  std::string address_;
  // Awaits a message that never comes, and so hears when the connection closes.
  std::unique_ptr<gloo::transport::UnboundBuffer> tripwire_;
  std::mutex mutex_;
  Parcel* awaited_ = nullptr;
  bool cut_ = false;
};

}  // namespace funcol::detail::net
