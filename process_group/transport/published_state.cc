#include "transport/published_state.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace funcol::detail {

void PublishedState::note_call(const char* name, uint64_t group_key, std::string_view group_name,
                               SourceLocation where) {
  if (std::exchange(written_name_, name) != name) name_.write(name);
  if (std::exchange(written_file_, where.file()) != where.file()) file_.write(where.file());
  if (std::exchange(written_group_, group_key) != group_key) group_.write(group_name);
  line_.store(where.line(), std::memory_order_relaxed);
}

void PublishedState::post_error(const absl::Status& error, absl::Duration since) {
  DatedError dated{{}, since};
  dated.error.assign(error);
  error_.post(dated);
}

RankState PublishedState::read() const {
  // The waits are read first, since a rank that gives up a wait posts its error before it takes the
  // wait down.
  const WaitReport report = report_.read();
  const DatedError dated = error_.read();
  return {.last_call = last_call(),
          .report = report,
          .error = dated.error.unpack(),
          .error_since = dated.since};
}

LastCall PublishedState::last_call() const {
  const int line = line_.load(std::memory_order_relaxed);
  return {name_.read(), group_.read(), file_.read(), line};
}

void PublishedState::Text::write(std::string_view text) {
  text.remove_prefix(text.size() - std::min(text.size(), sizeof(words_)));
  for (std::atomic<uint64_t>& word : words_) {
    uint64_t packed = 0;
    const size_t copied = text.copy(reinterpret_cast<char*>(&packed), sizeof(packed));
    word.store(packed, std::memory_order_relaxed);
    if (copied < sizeof(packed)) break;
    text.remove_prefix(copied);
  }
}

LastCall::Text PublishedState::Text::read() const {
  std::array<uint64_t, sizeof(LastCall::Text) / sizeof(uint64_t)> packed{};
  for (size_t word = 0; word < packed.size(); ++word) {
    packed[word] = words_[word].load(std::memory_order_relaxed);
  }
  return std::bit_cast<LastCall::Text>(packed);
}

}  // namespace funcol::detail
