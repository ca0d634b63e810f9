#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <system_error>

#include "base/arithmetic.h"
#include "base/file_descriptor.h"
#include "base/random.h"
#include "base/status.h"
#include "bench/modes.h"
#include "bench/values.h"
#include "common/output.h"
#include "funcol/mesh/checkpoint.h"
#include "funcol/process_group/allocator.h"
#include "workload/program/fill.h"

namespace funcol::tools::bench {
namespace {

constexpr double kMostFileTimeRatio = 1.25;

constexpr Column kCheckpointColumns[] = {
    {"task", -14}, {"size", 11, "(B)"},   {"time", 9, "(ms)"},  {"plain", 9, "(ms)"},
    {"ratio", 7},  {"target", 6, "1.25"}, {"peak", 9, "(MiB)"}, {"#wrong", 7}};

struct FileTask {
  const char* name;
  bool saves = false;
  // The dim by which a load shards the matrices, which were saved by rows.
  int dim = 0;
  // Whether the files are first dropped from the page cache.
  bool cold = false;
};

constexpr FileTask kFileTasks[] = {{.name = "save", .saves = true},
                                   {.name = "load"},
                                   {.name = "reshard", .dim = 1},
                                   {.name = "load_cold", .cold = true},
                                   {.name = "reshard_cold", .dim = 1, .cold = true}};

// The state: `count` matrices of float32, whose rows and columns divide among the ranks.
struct Matrices {
  Matrices(int64_t bytes, int ranks) : columns(detail::round_up(4096, ranks)) {
    const int64_t all_rows = bytes / kElementBytes / columns;
    count = detail::divide_up(all_rows, std::max<int64_t>(1024, 2 * ranks));
    if (count > 0) rows = all_rows / count / ranks * ranks;
  }

  int64_t bytes() const { return count * rows * columns * kElementBytes; }

  static constexpr int64_t kElementBytes = sizeof(uint32_t);
  int64_t columns;
  int64_t rows = 0;
  int64_t count = 0;
};

// Repeats a call such as pread or pwrite until it has moved all of `bytes`.
template <class Byte, class SystemCall>
bool move_all(SystemCall system_call, int descriptor, absl::Span<Byte> bytes, int64_t offset) {
  while (!bytes.empty()) {
    const ssize_t count = system_call(descriptor, bytes.data(), bytes.size(), offset);
    if (count == 0) errno = ENODATA;
    if (count <= 0 && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
    offset += std::max<ssize_t>(count, 0);
  }
  return true;
}

detail::FileDescriptor open_path(const std::string& path, int flags) {
  return detail::open_descriptor([&] { return open(path.c_str(), flags | O_CLOEXEC, 0666); });
}

// A line of /proc/self/status, such as "VmRSS:", in bytes.
absl::StatusOr<int64_t> process_memory(std::string_view label) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label)) return std::stoll(line.substr(label.size())) << 10;
  }
  return absl::UnavailableError(detail::text("/proc/self/status has no ", label));
}

// One rank's side of the tasks. It keeps its files in `folder`.
class CheckpointTimer {
 public:
  CheckpointTimer(const DeviceMesh& mesh, const ProcessGroup& world, const std::string& folder,
                  int64_t bytes)
      : world_(world),
        mesh_(mesh),
        matrices_(bytes, world_.size()),
        folder_(folder),
        checkpoint_(folder + "/checkpoint"),
        plain_file_(plain_file_of(world_.rank())) {}

  int64_t bytes() const { return matrices_.bytes(); }

  // funcol's way, and then the plain one.
  std::array<Candidate, 2> candidates(const FileTask& task) {
    return {candidate(task, /*plain=*/false), candidate(task, /*plain=*/true)};
  }

  // How far one call raises the ranks' resident memory, in all. Empty if the kernel does not say.
  absl::StatusOr<std::optional<int64_t>> peak(const Candidate& candidate) {
    candidate.prepare();
    const int64_t cache_limit = host_memory_stats().cache_limit;
    set_host_cache_limit(0);
    set_host_cache_limit(cache_limit);
    malloc_trim(0);
    FUNCOL_RETURN_IF_ERROR(world_.barrier().wait());
    // Resets VmHWM, the peak of VmRSS.
    const bool was_reset = (std::ofstream("/proc/self/clear_refs") << "5" << std::flush).good();
    const absl::StatusOr<int64_t> before = process_memory("VmRSS:");
    FUNCOL_RETURN_IF_ERROR(candidate.call());
    const absl::StatusOr<int64_t> highest = process_memory("VmHWM:");
    const bool known = was_reset && before.ok() && highest.ok();
    std::array<int64_t, 2> totals = {known ? *highest - *before : 0, known ? 0 : 1};
    FUNCOL_RETURN_IF_ERROR(
        world_.all_reduce(as_buffer(totals), as_buffer(totals), ReduceOp::kSum).wait());
    const auto [growth, unknown_ranks] = totals;
    return unknown_ranks == 0 ? std::optional(growth) : std::nullopt;
  }

 private:
  Candidate candidate(const FileTask& task, bool plain) {
    const auto fill = [this, &task, plain](int round) {
      FUNCOL_RETURN_IF_ERROR(make_state(round));
      if (task.saves || written_[plain] == round) return absl::OkStatus();
      // Ranks read each other's plain files.
      FUNCOL_RETURN_IF_ERROR(world_.barrier().wait());
      FUNCOL_RETURN_IF_ERROR(save(plain));
      return world_.barrier().wait();
    };
    const auto prepare = [this, &task, plain] {
      loaded_.clear();
      if (task.saves) remove_files(plain);
      if (task.cold) drop_cached_pages();
    };
    const int dim = task.dim;
    const auto result = [this, &task, plain]() -> absl::StatusOr<Bytes> {
      if (task.saves) FUNCOL_RETURN_IF_ERROR(load(plain, 0));
      Bytes all;
      all.reserve(bytes() / world_.size());
      for (const Tensor& piece : std::exchange(loaded_, {})) {
        FUNCOL_ASSIGN_OR_RETURN(const absl::Span<const std::byte> part, piece.bytes());
        all.insert(all.end(), part.begin(), part.end());
      }
      return all;
    };
    return {
        .fill = fill,
        .prepare = prepare,
        .call = [this, &task, plain, dim] { return task.saves ? save(plain) : load(plain, dim); },
        .result = result,
        .count_wrong = [this, dim](const Bytes& found,
                                   int round) { return count_wrong(found, round, dim); }};
  }

  Shape piece_shape(int dim) const {
    Shape shape = {matrices_.rows, matrices_.columns};
    shape[dim] /= world_.size();
    return shape;
  }

  // Writes this rank's piece of a matrix that is sharded by `dim`. The bits differ with `round`.
  void make_piece(int round, int64_t matrix, int dim, absl::Span<std::byte> out) const {
    const Shape shape = piece_shape(dim);
    std::array<int64_t, 2> first = {};
    first[dim] = world_.rank() * shape[dim];
    std::vector<uint32_t> values(shape[1]);
    const size_t row_bytes = values.size() * Matrices::kElementBytes;
    for (int64_t row = 0; row < shape[0]; ++row) {
      const uint64_t seed = split_mix(round, matrix * matrices_.rows + first[0] + row);
      for (int64_t column = 0; column < shape[1]; ++column) {
        values[column] = static_cast<uint32_t>(split_mix(seed, first[1] + column));
      }
      std::memcpy(&out[row * row_bytes], values.data(), row_bytes);
    }
  }

  int64_t count_wrong(const Bytes& found, int round, int dim) const {
    const int64_t own_bytes = bytes() / world_.size();
    if (std::ssize(found) != own_bytes) return own_bytes / Matrices::kElementBytes;
    Bytes expected(own_bytes / matrices_.count);
    int64_t wrong = 0;
    for (int64_t matrix = 0; matrix < matrices_.count; ++matrix) {
      make_piece(round, matrix, dim, absl::MakeSpan(expected));
      wrong += count_differing({&found[matrix * expected.size()], expected.size()}, expected,
                               DType::kFloat32);
    }
    return wrong;
  }

  absl::Status make_state(int round) {
    if (std::exchange(round_, round) == round) return absl::OkStatus();
    state_.clear();
    for (int64_t matrix = 0; matrix < matrices_.count; ++matrix) {
      FUNCOL_ASSIGN_OR_RETURN(Tensor piece, Tensor::empty(piece_shape(0), DType::kFloat32));
      FUNCOL_RETURN_IF_ERROR(
          piece.write_bytes([&](absl::Span<std::byte> out) { make_piece(round, matrix, 0, out); }));
      FUNCOL_ASSIGN_OR_RETURN(DTensor tensor, DTensor::from_local(piece, mesh_, {Shard(0)}));
      state_.emplace(std::to_string(matrix), std::move(tensor));
    }
    return absl::OkStatus();
  }

  absl::Status save(bool plain) {
    written_[plain] = round_;
    return plain ? write_plain() : save_checkpoint(checkpoint_, state_, world_).wait();
  }

  absl::Status load(bool plain, int dim) {
    loaded_.clear();
    if (plain) return read_plain(dim);
    FUNCOL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::open(checkpoint_, world_));
    for (int64_t matrix = 0; matrix < matrices_.count; ++matrix) {
      FUNCOL_ASSIGN_OR_RETURN(const DTensor tensor,
                              checkpoint.load(std::to_string(matrix), mesh_, {Shard(dim)}));
      loaded_.push_back(tensor.to_local());
    }
    return absl::OkStatus();
  }

  absl::Status write_plain() const {
    const detail::FileDescriptor file = open_path(plain_file_, O_WRONLY | O_CREAT | O_TRUNC);
    if (!file.valid()) return plain_error("cannot create ");
    for (int64_t matrix = 0; matrix < matrices_.count; ++matrix) {
      const Tensor piece = state_.at(std::to_string(matrix)).to_local();
      FUNCOL_ASSIGN_OR_RETURN(const absl::Span<const std::byte> bytes, piece.bytes());
      if (!move_all(pwrite, file.get(), bytes, matrix * std::ssize(bytes)))
        return plain_error("cannot write ");
    }
    return fsync(file.get()) == 0 ? absl::OkStatus() : plain_error("cannot write ");
  }

  // This rank's own file for dim 0, and else its part of each row of every rank's file.
  absl::Status read_plain(int dim) {
    std::vector<detail::FileDescriptor> files;
    for (int rank = 0; rank < world_.size(); ++rank) {
      if (dim == 0 && rank != world_.rank()) continue;
      files.push_back(open_path(plain_file_of(rank), O_RDONLY));
      if (!files.back().valid()) return plain_error("cannot open ");
    }
    const int64_t saved_bytes = bytes() / world_.size() / matrices_.count;
    // A saved piece is `runs` stretches of `stride` bytes, and this rank wants one part of each.
    const int64_t runs = dim == 0 ? 1 : piece_shape(0)[0];
    const int64_t stride = saved_bytes / runs;
    const int64_t run_bytes = stride / std::ssize(files);
    const int64_t first = dim == 0 ? 0 : world_.rank() * run_bytes;
    for (int64_t matrix = 0; matrix < matrices_.count; ++matrix) {
      FUNCOL_ASSIGN_OR_RETURN(Tensor piece, Tensor::empty(piece_shape(dim), DType::kFloat32));
      FUNCOL_ASSIGN_OR_RETURN(absl::Span<std::byte> left, piece.mutable_bytes());
      for (const detail::FileDescriptor& file : files) {
        for (int64_t run = 0; run < runs; ++run, left.remove_prefix(run_bytes)) {
          const int64_t offset = matrix * saved_bytes + run * stride + first;
          if (!move_all(pread, file.get(), left.first(run_bytes), offset)) {
            return plain_error("cannot read ");
          }
        }
      }
      loaded_.push_back(std::move(piece));
    }
    return absl::OkStatus();
  }

  std::string plain_file_of(int rank) const { return detail::text(folder_, "/plain-", rank); }

  absl::Status plain_error(const char* action) const {
    const int error_number = errno;
    return detail::system_error(action + detail::quote_name(plain_file_), error_number);
  }

  // Also syncs, so that the next sample does not pay for the removal.
  void remove_files(bool plain) {
    written_[plain].reset();
    if (!plain && world_.rank() != 0) return;
    std::error_code ignored;
    std::filesystem::remove_all(plain ? plain_file_ : checkpoint_, ignored);
    fsync(open_path(folder_, O_RDONLY).get());
  }

  void drop_cached_pages() const {
    std::error_code error;
    for (std::filesystem::recursive_directory_iterator entry(folder_, error), end;
         !error && entry != end; entry.increment(error)) {
      posix_fadvise(open_path(entry->path(), O_RDONLY).get(), 0, 0, POSIX_FADV_DONTNEED);
    }
  }

  const ProcessGroup& world_;
  DeviceMesh mesh_;
  Matrices matrices_;
  std::string folder_;
  std::string checkpoint_;
  std::string plain_file_;
  StateDict state_;
  // The round of `state_`, and the rounds that the checkpoint and the plain file hold.
  std::optional<int> round_;
  std::array<std::optional<int>, 2> written_;
  std::vector<Tensor> loaded_;
};

struct FileFigures {
  // funcol's, and then the plain way's.
  std::vector<double> seconds;
  std::optional<int64_t> peak;
  WrongCount wrong;

  double ratio() const { return quotient(seconds[0], seconds[1]); }
};

// In the order of kFileTasks. The checks come last, since they write files of their own.
absl::StatusOr<std::vector<FileFigures>> measure_files(const Harness& harness,
                                                       CheckpointTimer& timer) {
  std::vector<FileFigures> all;
  for (const FileTask& task : kFileTasks) {
    const std::array<Candidate, 2> candidates = timer.candidates(task);
    FileFigures& figures = all.emplace_back();
    FUNCOL_ASSIGN_OR_RETURN(figures.seconds, harness.medians(candidates));
    FUNCOL_ASSIGN_OR_RETURN(figures.peak, timer.peak(candidates[0]));
  }
  for (size_t task = 0; task < all.size(); ++task) {
    const std::array<Candidate, 2> candidates = timer.candidates(kFileTasks[task]);
    FUNCOL_ASSIGN_OR_RETURN(const WrongCount own, harness.check(candidates[0]));
    FUNCOL_ASSIGN_OR_RETURN(const WrongCount plain, harness.check(candidates[1]));
    all[task].wrong = add(own, plain);
  }
  return all;
}

std::string file_line(const FileTask& task, int64_t bytes, const FileFigures& figures) {
  return table_line(
      kCheckpointColumns,
      {task.name, std::to_string(bytes), decimal(figures.seconds[0] * 1e3, 1),
       decimal(figures.seconds[1] * 1e3, 1), decimal(figures.ratio(), 3),
       figures.ratio() <= kMostFileTimeRatio ? "met" : "MISSED",
       figures.peak ? decimal(*figures.peak / 0x1p20, 1) : "N/A", wrong_cell(figures.wrong)});
}

Json file_json(const FileTask& task, int64_t bytes, const FileFigures& figures) {
  Json json = Json::object({{"task", task.name},
                            {"size", bytes},
                            {"time_us", figures.seconds[0] * 1e6},
                            {"plain_time_us", figures.seconds[1] * 1e6},
                            {"time_ratio", figures.ratio()}});
  if (figures.peak) json.set("peak_bytes", *figures.peak);
  if (figures.wrong) json.set("wrong", *figures.wrong);
  return json;
}

absl::StatusOr<Report> report_on_files(const Harness& harness, int64_t bytes,
                                       const std::string& folder) {
  const ProcessGroup& world = *harness.world;
  FUNCOL_ASSIGN_OR_RETURN(const Platform platform, platform_of(world));
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, DeviceMesh::create(world, {{"x", world.size()}}));
  Report report{detail::text(
      "# Checkpoints on ", world.size(), " ranks, ", printable(describe(platform)),
      "\n# Times are medians of ", harness.repeats.iterations,
      " calls. Sizes and memory are summed over the ranks.\n", heading(kCheckpointColumns))};
  std::vector<Json> results;
  CheckpointTimer timer(mesh, world, folder, bytes);
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<FileFigures> all, measure_files(harness, timer));
  for (size_t task = 0; task < all.size(); ++task) {
    report.wrong += all[task].wrong.value_or(0);
    report.text += file_line(kFileTasks[task], timer.bytes(), all[task]);
    results.push_back(file_json(kFileTasks[task], timer.bytes(), all[task]));
  }
  report.json.set("ranks", world.size());
  report.finish_json(platform, harness.repeats, results);
  return report;
}

}  // namespace

absl::Status check_checkpoint_size(int64_t bytes, int ranks) {
  const Matrices matrices(bytes, ranks);
  if (matrices.rows > 0) return absl::OkStatus();
  return detail::invalid("--checkpoints on ", ranks, " ranks needs -b of at least ",
                         ranks * matrices.columns * Matrices::kElementBytes);
}

absl::StatusOr<Report> run_checkpoints(const Harness& harness, int64_t bytes) {
  const ProcessGroup& world = *harness.world;
  std::array<uint64_t, 1> id = {detail::random_id()};
  FUNCOL_RETURN_IF_ERROR(world.broadcast(as_buffer(id), as_buffer(id), 0).wait());
  const std::string folder = detail::text(harness.folder, "/funcol-bench-", id[0]);
  std::error_code error;
  std::filesystem::create_directory(folder, error);
  if (error) {
    return detail::system_error("cannot create " + detail::quote_name(folder), error.value());
  }
  absl::StatusOr<Report> report = report_on_files(harness, bytes, folder);
  std::filesystem::remove_all(folder, error);
  return report;
}

}  // namespace funcol::tools::bench
