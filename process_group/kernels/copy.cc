#include "kernels/copy.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "base/prefetch.h"
#include "kernels/conversion.h"

namespace funcol::detail {
namespace {

enum class Direction { kPack, kUnpack };

constexpr int64_t kShortestStreamedRun = 1024;

std::byte* locate(const View& view, std::byte* start, int64_t run_index) {
  for (const View::Axis& axis : view.axes) {
    start += run_index % axis.count * axis.stride;
    run_index /= axis.count;
  }
  return start;
}

// `Size` is an integer, or a constant so that a short run becomes a single move.
template <Direction kDirection, class Size>
void move_runs(std::byte* strided, int64_t stride, std::byte* flat, Size run, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    if constexpr (kDirection == Direction::kPack) {
      if (run >= 256 && count > 1) prefetch_later_run(strided + index * stride, run, stride);
      copy_bytes(flat + index * run, strided + index * stride, run);
    } else {
      copy_bytes(strided + index * stride, flat + index * run, run);
    }
  }
}

template <Direction kDirection>
void move_row(std::byte* strided, int64_t stride, std::byte* flat, int64_t run, int64_t count) {
  const auto with = [&](auto size) { move_runs<kDirection>(strided, stride, flat, size, count); };
  switch (run) {
    case 1:
      return with(std::integral_constant<int64_t, 1>());
    case 2:
      return with(std::integral_constant<int64_t, 2>());
    case 4:
      return with(std::integral_constant<int64_t, 4>());
    case 8:
      return with(std::integral_constant<int64_t, 8>());
    case 16:
      return with(std::integral_constant<int64_t, 16>());
    default:
      return with(run);
  }
}

// Moves `count` runs of `view` past the cache, or returns false if streaming would be no faster.
template <Direction kDirection>
bool stream_row(const View& view, std::byte* strided, std::byte* flat, int64_t count,
                Stores stores) {
  constexpr bool kPacks = kDirection == Direction::kPack;
  const int64_t run = view.run;
  // A smaller copy, or a chunk for a message, is about to be read from the cache.
  const bool large = view.bytes >= (4 << 20) && count * run >= (512 << 10) && run <= 4096;
  if (run < kShortestStreamedRun || (stores != Stores::kStreaming && !(kPacks && large))) {
    return false;
  }
  const int64_t stride = view.axes.front().stride;
  for (int64_t index = 0; index < count; ++index) {
    const std::byte* in = kPacks ? strided + index * stride : flat + index * run;
    stream_bytes(kPacks ? flat + index * run : strided + index * stride, in, run,
                 kPacks ? prefetch_distance(run, stride) : 0);
  }
  end_streaming();
  return true;
}

template <Direction kDirection>
void move_view(const View& view, std::byte* start, int64_t from, int64_t bytes, std::byte* flat,
               Stores stores = Stores::kCached) {
  if (view.axes.empty()) return move_runs<kDirection>(start + from, 0, flat, bytes, 1);
  const View::Axis& inner = view.axes.front();
  while (bytes > 0) {
    const int64_t run_index = from / view.run;
    const int64_t within = from % view.run;
    std::byte* strided = locate(view, start, run_index);
    int64_t moved = 0;
    if (within != 0 || bytes < view.run) {
      moved = std::min(bytes, view.run - within);
      move_runs<kDirection>(strided + within, 0, flat, moved, 1);
    } else {
      const int64_t count = std::min(bytes / view.run, inner.count - run_index % inner.count);
      if (!stream_row<kDirection>(view, strided, flat, count, stores)) {
        move_row<kDirection>(strided, inner.stride, flat, view.run, count);
      }
      moved = count * view.run;
    }
    from += moved;
    flat += moved;
    bytes -= moved;
  }
}

void pack_converted(const View& view, std::byte* start, int64_t from, int64_t bytes,
                    std::byte* flat) {
  const int64_t read_size = element_size(view.conversion.from);
  const int64_t written_size = element_size(view.conversion.to);
  // Shorter runs are collected first, so that the conversion vectorises.
  constexpr int64_t kShortestConvertedRun = 256;
  alignas(64) std::byte collected[4096];
  int64_t at = from / written_size * read_size;
  for (const int64_t end = at + bytes / written_size * read_size; at < end;) {
    const std::byte* in = collected;
    int64_t taken = 0;
    if (view.axes.empty() || view.run >= kShortestConvertedRun) {
      in = locate(view, start, at / view.run) + at % view.run;
      taken = std::min(end - at, view.run - at % view.run);
    } else {
      taken = std::min<int64_t>(end - at, sizeof(collected));
      move_view<Direction::kPack>(view, start, at, taken, collected);
    }
    convert(view.conversion, in, flat, taken / read_size);
    flat += taken / read_size * written_size;
    at += taken;
  }
}

// A position in a piece's stream, before its end.
class Cursor {
 public:
  Cursor(const Piece& piece, int64_t from)
      : piece_(piece), view_(piece.views.data()), from_(from) {}

  // Moves to the view that holds the next byte, and returns the bytes left in that view.
  int64_t settle() {
    while (from_ >= view_->bytes) from_ -= (view_++)->bytes;
    return view_->bytes - from_;
  }
  const View& view() const { return *view_; }
  // take_run, move and take_next_run may consume no more bytes than `settle` returned. take_run
  // needs a flat view.
  std::byte* take_run(int64_t bytes) {
    return piece_.start(*view_) + std::exchange(from_, from_ + bytes);
  }
  template <Direction kDirection>
  void move(std::byte* flat, int64_t bytes, Stores stores = Stores::kCached) {
    if (view_->conversion.changes()) [[unlikely]] {
      pack_converted(*view_, piece_.start(*view_), from_, bytes, flat);
    } else {
      move_view<kDirection>(*view_, piece_.start(*view_), from_, bytes, flat, stores);
    }
    from_ += bytes;
  }
  absl::Span<std::byte> take_next_run(int64_t most) {
    const int64_t within = from_ % view_->run;
    const int64_t bytes = std::min(most, view_->run - within);
    std::byte* start = locate(*view_, piece_.start(*view_), from_ / view_->run) + within;
    from_ += bytes;
    return {start, static_cast<size_t>(bytes)};
  }

 private:
  const Piece& piece_;
  const View* view_;
  int64_t from_;
};

template <Direction kDirection>
void move_piece(const Piece& piece, int64_t from, int64_t bytes, std::byte* flat) {
  for (Cursor cursor(piece, from); bytes > 0;) {
    const int64_t moved = std::min(bytes, cursor.settle());
    if (cursor.view().is_flat()) {
      move_runs<kDirection>(cursor.take_run(moved), 0, flat, moved, 1);
    } else {
      cursor.move<kDirection>(flat, moved);
    }
    flat += moved;
    bytes -= moved;
  }
}

void copy_flat(std::byte* out, const std::byte* in, int64_t bytes, Stores stores) {
  if (stores == Stores::kStreaming && bytes >= kShortestStreamedRun) {
    stream_bytes(out, in, bytes);
  } else {
    copy_bytes(out, in, bytes);
  }
}

// Copies up to `most` bytes between two strided views, and returns the bytes copied.
int64_t copy_runs(Cursor& source, Cursor& target, int64_t most) {
  // Locating shorter runs one by one costs more than passing them through a buffer.
  constexpr int64_t kLongRun = 512;
  const int64_t source_run = source.view().conversion.changes() ? 0 : source.view().run;
  if (std::max(source_run, target.view().run) < kLongRun) {
    alignas(64) std::byte bounce[8192];
    const int64_t bytes = std::min<int64_t>(most, sizeof(bounce));
    source.move<Direction::kPack>(bounce, bytes);
    target.move<Direction::kUnpack>(bounce, bytes);
    return bytes;
  }
  const bool by_source = source_run > target.view().run;
  const absl::Span<std::byte> run = (by_source ? source : target).take_next_run(most);
  const auto bytes = static_cast<int64_t>(run.size());
  if (by_source) {
    target.move<Direction::kUnpack>(run.data(), bytes);
  } else {
    source.move<Direction::kPack>(run.data(), bytes);
  }
  return bytes;
}

}  // namespace

void pack_strided(const Piece& source, int64_t from, int64_t bytes, std::byte* flat) {
  move_piece<Direction::kPack>(source, from, bytes, flat);
}

void unpack_strided(const std::byte* flat, const Piece& target, int64_t from, int64_t bytes) {
  move_piece<Direction::kUnpack>(target, from, bytes, const_cast<std::byte*>(flat));
}

void copy_strided(const Piece& source, const Piece& target, int64_t from, int64_t bytes,
                  Stores stores) {
  Cursor reader(source, from);
  Cursor writer(target, from);
  while (bytes > 0) {
    int64_t moved = std::min({bytes, reader.settle(), writer.settle()});
    const bool flat_source = reader.view().is_flat();
    const bool flat_target = writer.view().axes.empty();
    if (flat_source && flat_target) {
      const std::byte* in = reader.take_run(moved);
      if (std::byte* out = writer.take_run(moved); out != in) copy_flat(out, in, moved, stores);
    } else if (flat_source) {
      writer.move<Direction::kUnpack>(reader.take_run(moved), moved, stores);
    } else if (flat_target) {
      reader.move<Direction::kPack>(writer.take_run(moved), moved, stores);
    } else {
      moved = copy_runs(reader, writer, moved);
    }
    bytes -= moved;
  }
  if (stores == Stores::kStreaming) end_streaming();
}

absl::Span<const std::byte> run_at(const Piece& piece, int64_t from) {
  const View& view = piece.views.front();
  if (view.axes.empty()) return {piece.start(view) + from, static_cast<size_t>(view.bytes - from)};
  const int64_t within = from % view.run;
  const int64_t stride = view.axes.front().stride;
  std::byte* run = view.axes.size() == 1 ? piece.start(view) + from / view.run * stride
                                         : locate(view, piece.start(view), from / view.run);
  if (within == 0) prefetch_later_run(run, view.run, stride);
  return {run + within, static_cast<size_t>(view.run - within)};
}

}  // namespace funcol::detail
