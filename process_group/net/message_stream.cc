#include "net/message_stream.h"

#include <cstdint>
#include <utility>

#include "net/bytes.h"
#include "net/endpoint.h"

namespace funcol::detail::net {
namespace {

constexpr size_t kFrameBytes = 4096;

}  // namespace

MessageStream::MessageStream(std::unique_ptr<Connection> connection)
    : frame_(kFrameBytes), connection_(std::move(connection)) {
  connection_->receive(frame_.data(), kFrameBytes);
}

void MessageStream::send(const std::string& message) {
  // A send to a peer that has gone draws a reset, on which libfabric 2.2 drops what is unread.
  drain();
  if (!connection_->error().ok()) return;
  const std::string bytes = Writer().put(message).bytes();
  for (size_t from = 0; from < bytes.size(); from += kFrameBytes) {
    const std::string& frame = unsent_frames_.emplace_back(bytes, from, kFrameBytes);
    connection_->send(reinterpret_cast<const std::byte*>(frame.data()), std::ssize(frame));
  }
}

bool MessageStream::flush() {
  const bool flushed = connection_->flush();
  while (unsent_frames_.size() > connection_->unfinished_sends()) unsent_frames_.pop_front();
  return flushed;
}

void MessageStream::drain() {
  while (true) {
    if (connection_->unfinished_receives() > 0) connection_->endpoint().progress();
    if (connection_->unfinished_receives() > 0) return;
    received_.append(reinterpret_cast<const char*>(frame_.data()),
                     connection_->last_received_bytes());
    connection_->receive(frame_.data(), kFrameBytes);
  }
}

void MessageStream::take_received(std::vector<std::string>& messages) {
  if (connection_->unfinished_receives() == 0) drain();
  Reader reader(received_);
  while (reader.rest().size() >= sizeof(uint32_t) + Reader(reader).get<uint32_t>()) {
    messages.push_back(reader.get_string());
  }
  received_.erase(0, received_.size() - reader.rest().size());
}

}  // namespace funcol::detail::net
