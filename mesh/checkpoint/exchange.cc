#include "checkpoint/exchange.h"

#include <algorithm>

#include "base/status.h"
#include "checkpoint/message.h"
#include "ops/composite.h"

namespace funcol::detail::checkpoint {
namespace {

ConstBuffer bytes_in(const std::string& message) { return {message.data(), std::ssize(message)}; }
Buffer room_in(std::string& message) { return {message.data(), std::ssize(message)}; }

}  // namespace

Exchange::Exchange(const ProcessGroup& group, const Call& call)
    : group_(group), call_(call), options_{call.timeout}, alone_(is_dry_run(group)) {}

absl::StatusOr<std::vector<std::string>> Exchange::gather(const std::string& message) const {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int64_t> lengths, all_lengths(message, {}));
  std::vector<std::string> messages(is_root() ? lengths.size() : 0);
  std::vector<Buffer> rooms;
  for (size_t rank = 0; rank < messages.size(); ++rank) {
    messages[rank].resize(lengths[rank]);
    rooms.push_back(room_in(messages[rank]));
  }
  FUNCOL_RETURN_IF_ERROR(group_.gather(bytes_in(message), rooms, 0, options_, call_.where).wait());
  return messages;
}

absl::StatusOr<std::string> Exchange::scatter(const std::vector<std::string>& messages) const {
  std::vector<int64_t> lengths;
  std::vector<ConstBuffer> parts;
  for (const std::string& message : messages) {
    lengths.push_back(std::ssize(message));
    parts.push_back(bytes_in(message));
  }
  int64_t length = 0;
  FUNCOL_RETURN_IF_ERROR(
      group_.scatter(as_buffer(lengths), {&length, 1, DType::kInt64}, 0, options_, call_.where)
          .wait());
  std::string message(length, '\0');
  FUNCOL_RETURN_IF_ERROR(group_.scatter(parts, room_in(message), 0, options_, call_.where).wait());
  return message;
}

absl::StatusOr<std::string> Exchange::broadcast(std::string message) const {
  if (alone_) return message;
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int64_t> lengths, all_lengths(message, {}));
  FUNCOL_RETURN_IF_ERROR(broadcast_from(0, lengths[0], message));
  return message;
}

absl::Status Exchange::agree(const absl::Status& outcome, const std::string& arguments) const {
  if (alone_) return outcome;
  std::string message = outcome.ok() ? "" : encode<bool>(outcome);
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int64_t> lengths, all_lengths(message, arguments));
  const auto failed = std::ranges::find_if(lengths, [](int64_t length) { return length > 0; });
  if (failed == lengths.end()) return absl::OkStatus();
  const auto rank = static_cast<int>(failed - lengths.begin());
  FUNCOL_RETURN_IF_ERROR(broadcast_from(rank, *failed, message));
  return on_rank(rank, decode<bool>(message).status());
}

absl::Status Exchange::on_rank(int rank, const absl::Status& error) const {
  return error.ok() ? error : with_context(error, text("on rank ", group_.world_ranks()[rank]));
}

absl::StatusOr<std::vector<int64_t>> Exchange::all_lengths(const std::string& message,
                                                           const std::string& arguments) const {
  std::vector<int64_t> lengths(group_.size());
  lengths[group_.rank()] = std::ssize(message);
  Call call = call_;
  call.name.hash = call.hash().add_all(arguments).value();
  FUNCOL_RETURN_IF_ERROR(all_gather_records(group_, call, arguments, lengths.data(),
                                            sizeof(int64_t), absl::OkStatus()));
  return lengths;
}

absl::Status Exchange::broadcast_from(int root, int64_t length, std::string& message) const {
  message.resize(length);
  return group_.broadcast(room_in(message), room_in(message), root, options_, call_.where).wait();
}

}  // namespace funcol::detail::checkpoint
