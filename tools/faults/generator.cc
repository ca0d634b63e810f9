#include "faults/generator.h"

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "stress/generator.h"
#include "stress/random.h"
#include "stress/step_generator.h"

namespace funcol::tools::faults {
namespace {

using enum Collective;

constexpr absl::Duration kLeastHeartbeatLimit = absl::Milliseconds(100);
constexpr int kMaxStepsInRound = 3;
// These limits are on one step, over all ranks. They keep a whole trial within a Plan's limits, and
// the ranks' preparations short beside the timeout.
constexpr int64_t kMaxRandomStepBytes = int64_t{8} << 20;
constexpr int64_t kMaxRandomStepInputs = 512;
constexpr int64_t kMaxLargeStepBytes = int64_t{640} << 20;

constexpr int64_t kLeastLargeBytes = int64_t{256} << 10;
constexpr std::array kMatrixDTypes = {DType::kInt32, DType::kInt64, DType::kFloat32,
                                      DType::kFloat64};
constexpr std::array kMatrixOps = {ReduceOp::kSum, ReduceOp::kMin, ReduceOp::kMax};
constexpr std::array kMatrixCollectives = {kAllReduce, kAllGather, kReduceScatter, kAllToAllSingle,
                                           kBroadcast, kScatter,   kPermute,       kGather,
                                           kReduce,    kExchange};

// Every rank's input in a step that a fault needs to be of a certain size or shape.
struct Matrix {
  DType dtype = DType::kInt32;
  int64_t rows = 1;
  int64_t columns = 1;
  // If set, an all_to_all_single sends each member 1 to 3 times `rows`, in a pattern so shifted.
  std::optional<int> split_shift = {};
};

// No later step could then send that rank a plain message, as a fault may need to.
bool takes_tag_0_from_any_rank(const Step& step) {
  return std::ranges::any_of(step.parts, [](const Part& part) {
    return std::ranges::any_of(part.deliveries,
                               [](const Delivery& one) { return one.any_rank && one.tag == 0; });
  });
}

class TrialGenerator {
 public:
  TrialGenerator(const TrialOptions& options, int64_t index)
      : options_(options),
        random_(split_mix(options.seed, index)),
        mesh_(options.mesh ? *options.mesh : draw_mesh(Random(random_.bits()), options.ranks)),
        trial_{.plan = Plan(mesh_), .threads = options.threads, .on_gpus = options.on_gpus},
        fault_(trial_.fault),
        corrupt_(options.corrupt && index == 0) {
    // Taking turns gives even a short run every kind.
    fault_.kind = options.kinds[index % std::ssize(options.kinds)];
  }

  Trial generate() && {
    // After a disagreement other groups go on, so a rank that stayed idle would be a second fault.
    trial_.ranks_linger = random_.percent(50) && fault_.kind != FaultKind::kMismatch;
    fault_.victim = random_.below(options_.ranks);
    if (fault_.kind == FaultKind::kStall && random_.percent(50)) fault_.kind = FaultKind::kPause;
    if (!options_.hosts.empty()) place_on_hosts();

    if (corrupt_) add_world_sum(/*corrupt=*/true);
    for (int rounds = random_.between(0, 6); rounds > 0; --rounds) add_random_round();
    fault_.step = trial_.plan.step_count();
    if (fault_.kind == FaultKind::kMismatch) {
      add_mismatch();
    } else {
      add_signal();
    }
    for (int rounds = random_.between(3, 6); rounds > 0; --rounds) {
      // A call on the wrong group meets a later call of the other ranks. Only if they all pass the
      // same arguments can the error set the victim alone against the rest.
      if (calls_wrong_group()) {
        add_matrix_step(draw_scaled(16, 12));
      } else {
        add_random_round();
      }
    }
    add_world_sum(/*corrupt=*/false);
    trial_.timeout = may_time_out() ? options_.timeout : kPatientFactor * options_.timeout;
    return std::move(trial_);
  }

 private:
  void place_on_hosts() {
    trial_.hosts = options_.hosts;
    // A death must be found by other means than the heartbeats, so a kill keeps their long limit.
    if (fault_.kind != FaultKind::kKill) {
      trial_.heartbeat_limit = std::max(options_.timeout, kLeastHeartbeatLimit);
    }
    const int count = trial_.host_count();
    if (fault_.kind == FaultKind::kCut && count > 2 && random_.percent(50)) {
      fault_.far_host = (trial_.hosts[fault_.victim] + random_.between(1, count - 1)) % count;
    }
  }

  bool calls_wrong_group() const {
    return fault_.kind == FaultKind::kMismatch && fault_.difference == Difference::kMeshDim;
  }

  bool may_time_out() const {
    if (fault_.kind == FaultKind::kMismatch) return calls_wrong_group();
    if (fault_.kind == FaultKind::kCut) return false;
    return fault_.kind != FaultKind::kKill || fault_.moment == Moment::kInit;
  }

  int group_size(const Step& step) const {
    return static_cast<int>(members_of(mesh_, step, 0)->size());
  }
  int place_of(const Step& step, int rank) const {
    return index_of(*members_of(mesh_, step, rank), rank);
  }

  // Each power of two is as likely as the next.
  int64_t draw_scaled(int64_t least, int doublings) {
    const int64_t low = least << random_.below(doublings);
    return low + random_.below(low);
  }

  // Draws again until the plan takes the step.
  void add_drawn(absl::FunctionRef<Step()> draw, int64_t max_bytes) {
    while (!trial_.plan.add(draw(), max_bytes).ok()) {
    }
  }

  // The stress generator's steps, with the timing of a round.
  void add_random_round(bool allow_buffers = true) {
    const StepOptions choices = {.plain_groups = true,
                                 .first_source = trial_.plan.step_count(),
                                 .on_gpus = options_.on_gpus};
    for (int lag = random_.percent(40) ? random_.between(1, kMaxStepsInRound - 1) : 0; lag >= 0;
         --lag) {
      const auto draw = [&] {
        Step step;
        do {
          step = draw_step(random_, trial_.plan, choices);
        } while ((step.buffers && !allow_buffers) || takes_tag_0_from_any_rank(step) ||
                 std::ssize(step.parts[0].inputs) * options_.ranks > kMaxRandomStepInputs);
        for (Part& part : step.parts) {
          part.waiting = Waiting::kWait;
          part.lag = lag;
          part.delay_us = 0;
          part.one_at_a_time = false;
        }
        return step;
      };
      add_drawn(draw, kMaxRandomStepBytes);
    }
  }

  // A step that has no parts yet.
  Step draw_call(Collective call) {
    Step step = {.call = call, .op = random_.one_of(kMatrixOps)};
    draw_plain_group(random_, mesh_, step);
    step.root = random_.below(group_size(step));
    return step;
  }

  // Of about `bytes`, with rows that divide among the step's group.
  Matrix draw_matrix(const Step& step, int64_t bytes) {
    Matrix matrix = {.dtype = random_.one_of(kMatrixDTypes)};
    matrix.columns = random_.between(2, 9);
    const int64_t parts = group_size(step);
    matrix.rows =
        std::max<int64_t>(1, bytes / element_size(matrix.dtype) / matrix.columns / parts) * parts;
    return matrix;
  }

  // A permutation or an exchange goes to the next member of a ring.
  Step with_parts(Step step, const Matrix& matrix) {
    const int size = group_size(step);
    step.any_order = size <= kMostExactTerms;
    step.parts.assign(options_.ranks, {});
    if (step.call == kBarrier) return step;
    step.destinations.resize(size);
    for (int place = 0; place < size; ++place) step.destinations[place] = (place + 1) % size;
    for (int rank = 0; rank < options_.ranks; ++rank) {
      Part& part = step.parts[rank];
      const int place = place_of(step, rank);
      Input& input = part.inputs.emplace_back(Input{
          .dtype = matrix.dtype, .shape = {matrix.rows, matrix.columns}, .fill = Fill::kAddends});
      input.seed = static_cast<uint32_t>(random_.bits());
      input.storage = random_.percent(50) ? Storage::kOwned : Storage::kBorrowed;
      if (step.call == kExchange) part.peers = {step.destinations[place]};
      if (!matrix.split_shift) continue;
      for (int to = 0; to < size; ++to) {
        part.splits.push_back(matrix.rows * (1 + (place + 2 * to + *matrix.split_shift) % 3));
      }
      input.shape[0] = std::accumulate(part.splits.begin(), part.splits.end(), int64_t{0});
      part.sizes_given = true;
    }
    return step;
  }

  // Every rank's sum of integers shows damage to any term.
  void add_world_sum(bool corrupt) {
    Step step = with_parts({.call = kAllReduce, .on_world = true}, {.rows = 16, .columns = 4});
    if (corrupt) step.parts[0].inputs[0].corrupt = 0;
    add_drawn([&] { return step; }, kMaxRandomStepBytes);
  }

  int64_t draw_large_bytes() {
    // The reference's work grows with the square of the ranks.
    return draw_scaled(kLeastLargeBytes * 4 / std::max(4, options_.ranks), 2);
  }

  void add_signal() {
    using enum Moment;
    do {
      fault_.moment = random_.one_of(
          std::array{kInit, kMeshCreation, kBetweenCalls, kInCall, kInCopy, kInCopy});
    } while ((corrupt_ && fault_.moment < kBetweenCalls) ||
             // A rank with no world has nothing to shrink.
             (fault_.kind == FaultKind::kCut && fault_.moment == kInit) ||
             (fault_.moment == kInCopy && (options_.threads || !options_.copies_in_process)));
    // Init is long, and only its later part comes after the victim has connected.
    const bool late_in_init = fault_.moment == kInit && random_.percent(70);
    fault_.delay = absl::Microseconds(late_in_init ? draw_scaled(1000, 4) : draw_scaled(4, 8));
    // So that the timer can also land where NCCL starts or connects, which takes far longer.
    if (options_.on_gpus && !options_.threads) fault_.delay *= late_in_init ? 20 : 100;
    fault_.pause = options_.timeout * random_.between(1, 50) / 100;
    if (fault_.moment < kBetweenCalls && random_.percent(70)) {
      trial_.straggler = (fault_.victim + random_.between(1, options_.ranks - 1)) % options_.ranks;
    }
    if (fault_.moment == kInCopy) {
      add_drawn([&] { return draw_copying_step(); }, kMaxLargeStepBytes);
    } else if (random_.percent(30)) {
      // Large messages take other algorithms, and the stress generator seldom draws them.
      add_matrix_step(draw_large_bytes());
    } else {
      // A thread that is to drop its calls could not take their buffers back.
      add_random_round(/*allow_buffers=*/!options_.threads);
    }
  }

  void add_matrix_step(int64_t bytes) {
    const auto draw = [&] {
      const Step step = draw_call(random_.one_of(kMatrixCollectives));
      return with_parts(step, draw_matrix(step, bytes));
    };
    add_drawn(draw, kMaxLargeStepBytes);
  }

  // A step in which the victim has to read its own input.
  Step draw_copying_step() {
    // All but gather, reduce and exchange.
    Step step = draw_call(random_.one_of(absl::MakeSpan(kMatrixCollectives).first(7)));
    step.root = place_of(step, fault_.victim);
    const int64_t bytes =
        std::max(draw_scaled(2 * kLeastLargeBytes, 3), group_size(step) * (int64_t{64} << 10));
    step = with_parts(step, draw_matrix(step, bytes));
    // These collectives would hand over owned memory with no copy.
    if (step.call == kPermute || has(step.call, CollectiveTraits::kReadsRootOnly)) {
      step.parts[fault_.victim].inputs[0].storage = Storage::kBorrowed;
    }
    return step;
  }

  bool can_differ(Collective call) const {
    switch (fault_.difference) {
      case Difference::kOp:
        return has(call, CollectiveTraits::kReduces);
      case Difference::kRoot:
        return has(call, CollectiveTraits::kRooted);
      case Difference::kSplits:
        return call == kAllToAllSingle;
      case Difference::kMeshDim:
        return call == kAllReduce;
      case Difference::kCollective:
        return call != kExchange;
      default:
        return true;
    }
  }

  void add_mismatch() {
    fault_.difference =
        static_cast<Difference>(random_.between(0, static_cast<int>(Difference::kMeshDim)));
    fault_.from_another_line = random_.percent(50);
    Step step = draw_call(random_.one_of(kMatrixCollectives));
    while (!can_differ(step.call)) step.call = random_.one_of(kMatrixCollectives);
    const int64_t parts = group_size(step);
    Matrix matrix =
        draw_matrix(step, random_.percent(20) ? draw_large_bytes() : draw_scaled(16, 12));
    // No other matrix has so many columns, so the odd call matches no other call by chance. The
    // columns divide among the ranks too, so that the transposed matrix is not refused.
    matrix.rows = (matrix.rows / parts / (5 * parts) + 1) * parts;
    matrix.columns = 5 * parts;
    if (matrix.rows == matrix.columns) matrix.rows += parts;
    if (fault_.difference == Difference::kSplits) {
      matrix.rows /= parts;
      matrix.split_shift = random_.below(3);
    }
    add_drawn([&] { return with_parts(step, matrix); }, kMaxLargeStepBytes);
    fault_.odd_step = vary(step, matrix);
  }

  template <class T, size_t Size>
  T another(const std::array<T, Size>& choices, T taken) {
    T choice = taken;
    while (choice == taken) choice = random_.one_of(choices);
    return choice;
  }

  Step vary(const Step& right, Matrix matrix) {
    Step step = right;
    const int parts = group_size(step);
    switch (fault_.difference) {
      case Difference::kLength:
        matrix.rows += matrix.rows > parts && random_.percent(50) ? -parts : parts;
        break;
      case Difference::kShape:
        std::swap(matrix.rows, matrix.columns);
        break;
      case Difference::kDType:
        matrix.dtype = another(kMatrixDTypes, matrix.dtype);
        break;
      case Difference::kOp:
        step.op = another(kMatrixOps, step.op);
        break;
      case Difference::kRoot:
        step.root = (step.root + random_.between(1, parts - 1)) % parts;
        break;
      case Difference::kCollective:
        step.call = another(std::array{kAllReduce, kAllGather, kReduceScatter, kAllToAllSingle,
                                       kBroadcast, kBarrier},
                            step.call);
        break;
      case Difference::kSplits:
        matrix.split_shift = matrix.split_shift.value_or(0) + 1;
        break;
      case Difference::kMeshDim:
        while (step.mesh_dims == right.mesh_dims) draw_plain_group(random_, mesh_, step);
        step.root = 0;
        break;
    }
    return with_parts(step, matrix);
  }

  const TrialOptions& options_;
  Random random_;
  const MeshSpec mesh_;
  Trial trial_;
  Fault& fault_;
  const bool corrupt_;
};

}  // namespace

Trial generate_trial(const TrialOptions& options, int64_t index) {
  return TrialGenerator(options, index).generate();
}

}  // namespace funcol::tools::faults
