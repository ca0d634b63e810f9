// `funcol bench --meshes`. The upper half of the ranks holds a matrix by rows, and the lower half
// receives it.
#include <algorithm>
#include <numeric>
#include <optional>

#include "base/status.h"
#include "bench/modes.h"
#include "bench/values.h"
#include "bench/window.h"
#include "common/output.h"
#include "funcol/mesh/dtensor.h"
#include "funcol/point_to_point.h"

namespace funcol::tools::bench {
namespace {

constexpr double kMostOverSends = 1.25;

constexpr Column kMeshColumns[] = {
    {"move", -9}, {"size", 11, "(B)"},   {"time", 10, "(us)"},    {"buffers", 10, "(us)"},
    {"ratio", 7}, {"target", 6, "1.25"}, {"tensors", 10, "(us)"}, {"ratio", 9},
    {"#wrong", 7}};

struct MeshMove {
  const char* name;
  Placement to;
};

// Times one move three ways: by `redistribute`, and by messages of buffers and of tensors. A
// message is a block of whole rows with as many bytes as the move takes between the same two ranks.
class MeshMoveTimer {
 public:
  MeshMoveTimer(const Harness& harness, const DeviceMesh& source, const DeviceMesh& target,
                Placement to, int64_t bytes)
      : harness_(harness),
        world_(*harness.world),
        source_(source),
        target_(target),
        to_(std::move(to)),
        half_(world_.size() / 2),
        own_(world_.rank() % half_),
        sends_(source.contains_this_rank()),
        shard_rows_(rows_for(bytes, world_.size()) / half_),
        columns_(columns_for(world_.size())) {
    // Columns divide evenly only if the rows of a shard do too.
    shard_rows_ -= shard_rows_ % half_;
  }

  int64_t bytes() const { return shard(0).bytes() * half_; }

  std::vector<Candidate> candidates() {
    const auto checked = [this](auto call, const auto& windows) {
      Candidate candidate = {.fill = [this](int round) { return fill(round); },
                             .prepare = [this] { results_.clear(); },
                             .call = call};
      if (sends_) return candidate;
      candidate.result = [this] { return read_joined(results_); };
      candidate.count_wrong = [windows](const Bytes& found, int round) {
        Bytes expected;
        for (const Window& window : windows) {
          const Bytes values = window.values(round);
          expected.insert(expected.end(), values.begin(), values.end());
        }
        return count_differing(found, expected, kMatrixDType);
      };
      return candidate;
    };
    std::vector<Window> messages;
    for (const int peer : peers()) messages.push_back(message(peer, own_));
    return {checked([this] { return move(); }, std::vector{moved()}),
            checked([this] { return send_buffers(); }, messages),
            checked([this] { return send_tensors(); }, messages)};
  }

 private:
  Stream stream() const { return harness_.device_stream.stream; }
  Window shard(int index) const { return {index * shard_rows_, shard_rows_, 0, columns_}; }

  Window moved() const {
    if (to_ == Shard(0)) return shard(own_);
    if (to_ == Shard(1))
      return {0, shard_rows_ * half_, own_ * (columns_ / half_), columns_ / half_};
    return {0, shard_rows_ * half_, 0, columns_};
  }

  Window message(int sender, int receiver) const {
    if (to_ != Shard(1)) return shard(sender);
    return {sender * shard_rows_ + receiver * (shard_rows_ / half_), shard_rows_ / half_, 0,
            columns_};
  }

  // The places in the other mesh that this rank exchanges messages with.
  std::vector<int> peers() const {
    std::vector<int> all(half_);
    std::iota(all.begin(), all.end(), 0);
    return to_ == Shard(0) ? std::vector{own_} : all;
  }

  absl::Status fill(int round) {
    results_.clear();
    if (round == filled_round_) return absl::OkStatus();
    input_.reset();
    messages_.clear();
    const Window window = sends_ ? shard(own_) : Window();
    FUNCOL_ASSIGN_OR_RETURN(const Tensor local, make_tensor(window.values(round), window.shape(),
                                                            kMatrixDType, harness_.device_stream));
    FUNCOL_ASSIGN_OR_RETURN(
        input_,
        DTensor::from_local(local, source_, {Shard(0)},
                            {.shape = Shape{shard_rows_ * half_, columns_}, .agree = false}));
    for (const int peer : peers()) {
      const Window part = message(own_, peer);
      FUNCOL_ASSIGN_OR_RETURN(
          messages_.emplace_back(),
          sends_ ? local.narrow(0, part.first_row - window.first_row, part.rows)
                 : Tensor::empty(part.shape(), kMatrixDType, {world_.device(), stream()}));
    }
    filled_round_ = round;
    return absl::OkStatus();
  }

  absl::Status move() {
    FUNCOL_ASSIGN_OR_RETURN(const DTensor result,
                            redistribute(*input_, target_, {to_}, {.stream = stream()}).wait());
    results_ = {result.to_local()};
    return absl::OkStatus();
  }

  absl::Status send_buffers() {
    std::vector<BufferSend> sends;
    std::vector<BufferRecv> recvs;
    auto tensor = messages_.begin();
    for (const int peer : peers()) {
      if (sends_) {
        sends.push_back({{tensor->data(), tensor->numel(), kMatrixDType, world_.device()}, peer});
      } else {
        FUNCOL_ASSIGN_OR_RETURN(void* data, tensor->mutable_data());
        recvs.push_back({{data, tensor->numel(), kMatrixDType, world_.device()}, half_ + peer});
      }
      ++tensor;
    }
    FUNCOL_RETURN_IF_ERROR(world_.exchange(sends, recvs, {.stream = stream()}).wait());
    results_ = messages_;
    return absl::OkStatus();
  }

  absl::Status send_tensors() {
    std::vector<Send> sends;
    std::vector<Recv> recvs;
    auto tensor = messages_.begin();
    for (const int peer : peers()) {
      if (sends_) {
        sends.push_back({*tensor++, peer});
      } else {
        recvs.push_back({message(peer, own_).shape(), kMatrixDType, half_ + peer, world_.device()});
      }
    }
    FUNCOL_ASSIGN_OR_RETURN(results_,
                            exchange(std::move(sends), recvs, world_, {.stream = stream()}).wait());
    return absl::OkStatus();
  }

  const Harness& harness_;
  const ProcessGroup& world_;
  DeviceMesh source_;
  DeviceMesh target_;
  Placement to_;
  int half_;
  // This rank's place in its mesh.
  int own_;
  bool sends_;
  int64_t shard_rows_;
  int64_t columns_;
  int filled_round_ = -1;
  std::optional<DTensor> input_;
  // For each peer, what this rank sends, or the buffer that it receives into.
  std::vector<Tensor> messages_;
  std::vector<Tensor> results_;
};

absl::StatusOr<DeviceMesh> half_of(const ProcessGroup& world, int first) {
  std::vector<int> ranks(world.size() / 2);
  std::iota(ranks.begin(), ranks.end(), first);
  return DeviceMesh::create(world, {{"half", world.size() / 2}}, {.ranks = ranks});
}

}  // namespace

absl::Status check_meshes_size(int64_t bytes, int ranks) {
  if (ranks % 2 != 0) return detail::invalid("--meshes needs an even number of ranks");
  const int64_t least = least_matrix_bytes(ranks) * ((ranks + 3) / 4);
  if (bytes >= least) return absl::OkStatus();
  return detail::invalid("--meshes on ", ranks, " ranks needs -b of at least ", least);
}

absl::StatusOr<Report> run_meshes(const Harness& harness, int64_t bytes) {
  const ProcessGroup& world = *harness.world;
  FUNCOL_ASSIGN_OR_RETURN(const Platform platform, platform_of(world));
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh target, half_of(world, 0));
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh source, half_of(world, world.size() / 2));
  Report report{detail::text("# Moves between two meshes of ", world.size() / 2, " ranks, ",
                             printable(describe(platform)), "\n# Times are medians of ",
                             harness.repeats.iterations, " calls.\n", heading(kMeshColumns))};
  std::vector<Json> results;
  for (const auto& [name, to] : {MeshMove{"same", Shard(0)}, MeshMove{"reshard", Shard(1)},
                                 MeshMove{"replicate", Replicate()}}) {
    MeshMoveTimer timer(harness, source, target, to, bytes);
    const std::vector<Candidate> candidates = timer.candidates();
    FUNCOL_ASSIGN_OR_RETURN(const std::vector<double> seconds, harness.medians(candidates));
    FUNCOL_ASSIGN_OR_RETURN(const WrongCount wrong, harness.check(candidates));
    const double ratio = quotient(seconds[0], seconds[1]);
    report.wrong += wrong.value_or(0);
    report.text += table_line(
        kMeshColumns, {name, std::to_string(timer.bytes()), decimal(seconds[0] * 1e6, 1),
                       decimal(seconds[1] * 1e6, 1), decimal(ratio, 3),
                       time_verdict(ratio, kMostOverSends, platform), decimal(seconds[2] * 1e6, 1),
                       decimal(quotient(seconds[0], seconds[2]), 3), wrong_cell(wrong)});
    results.push_back(Json::object({{"move", name},
                                    {"size", timer.bytes()},
                                    {"time_us", seconds[0] * 1e6},
                                    {"buffers_us", seconds[1] * 1e6},
                                    {"tensors_us", seconds[2] * 1e6},
                                    {"time_ratio", ratio}}));
  }
  report.json.set("ranks", world.size());
  report.finish_json(platform, harness.repeats, results);
  return report;
}

}  // namespace funcol::tools::bench
