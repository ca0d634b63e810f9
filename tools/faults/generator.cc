#include "faults/generator.h"

#include <algorithm>
#include <array>
#include <utility>

#include "funcol/process_group/dtype.h"
#include "stress/random.h"

namespace funcol::tools::faults {
namespace {

constexpr int64_t kLeastLargeBytes = int64_t{256} << 10;
constexpr std::array kTrialDTypes = {DType::kInt32, DType::kInt64, DType::kFloat32,
                                     DType::kFloat64};
constexpr std::array kTrialOps = {ReduceOp::kSum, ReduceOp::kMin, ReduceOp::kMax};

class TrialGenerator {
  using enum Collective;

 public:
  TrialGenerator(const TrialOptions& options, int64_t index)
      : options_(options), random_(split_mix(options.seed, index)) {
    trial_.threads = options.threads;
    trial_.on_gpus = options.on_gpus;
    trial_.corrupt = options.corrupt && index == 0;
    // Taking turns gives even a short run every kind.
    fault_.kind = options.kinds[index % std::ssize(options.kinds)];
  }

  Trial generate() && {
    trial_.mesh = options_.mesh ? *options_.mesh : draw_mesh();
    for (int dim = 0; dim < std::ssize(trial_.mesh.shape); ++dim) {
      if (size_of(dim) > 1) dims_.push_back(dim);
    }
    // After a disagreement other groups go on, so a rank that stayed idle would be a second fault.
    trial_.ranks_linger = random_.percent(50) && fault_.kind != FaultKind::kMismatch;
    fault_.victim = random_.below(options_.ranks);
    if (fault_.kind == FaultKind::kStall && random_.percent(50)) fault_.kind = FaultKind::kPause;

    // Every rank's sum shows damage to any term.
    if (trial_.corrupt) trial_.steps.push_back({world_sum()});
    add_steps(random_.between(0, 6));
    fault_.step = static_cast<int>(trial_.steps.size());
    trial_.steps.push_back(fault_.kind == FaultKind::kMismatch ? plan_mismatch() : plan_signal());
    add_steps(random_.between(3, 6));
    trial_.steps.push_back({world_sum()});
    trial_.fault = fault_;
    trial_.timeout = may_time_out() ? options_.timeout : kPatientFactor * options_.timeout;
    return std::move(trial_);
  }

 private:
  int size_of(int dim) const { return dim == kWorld ? options_.ranks : trial_.mesh.shape[dim]; }

  bool may_time_out() const {
    if (fault_.kind == FaultKind::kMismatch) return fault_.difference == Difference::kMeshDim;
    return fault_.kind != FaultKind::kKill || fault_.moment == Moment::kInit;
  }

  MeshSpec draw_mesh() {
    std::vector<std::string> names;
    std::vector<int> shape;
    int left = options_.ranks;
    for (const char* name : {"dp", "tp", "pp"}) {
      std::vector<int> divisors;
      for (int size = 2; size <= left; ++size) {
        if (left % size == 0) divisors.push_back(size);
      }
      if (divisors.empty()) break;
      names.emplace_back(name);
      shape.push_back(random_.one_of(divisors));
      left /= shape.back();
    }
    shape.back() *= left;
    std::vector<int> ranks;
    if (random_.percent(25)) ranks = random_.permutation(options_.ranks);
    return MeshSpec::make(std::move(names), std::move(shape), std::move(ranks)).value();
  }

  // Mostly mesh dims, where some ranks depend on the victim only through others.
  int draw_dim() { return random_.percent(25) ? kWorld : random_.one_of(dims_); }

  Collective draw_up_to(Collective last) {
    return static_cast<Collective>(random_.between(0, static_cast<int>(last)));
  }

  // Each power of two is as likely as the next.
  int64_t draw_scaled(int64_t least, int doublings) {
    const int64_t low = least << random_.below(doublings);
    return low + random_.below(low);
  }

  Call draw_call(Collective collective, int dim) {
    Call call = {.collective = collective, .dim = dim};
    call.dtype = random_.one_of(kTrialDTypes);
    call.op = random_.one_of(kTrialOps);
    call.root = random_.below(size_of(dim));
    const uint64_t some = random_.bits();
    call.borrowers = random_.one_of(std::array{uint64_t{0}, ~uint64_t{0}, some});
    call.salt = random_.bits();
    return call;
  }

  // The rows become a multiple of `parts`.
  void set_size(Call& call, int64_t bytes, int parts) {
    call.columns = random_.between(2, 9);
    const int64_t rows = bytes / element_size(call.dtype) / call.columns;
    call.rows = std::max<int64_t>(1, rows / parts) * parts;
    if (call.collective == kUnevenAllToAll) call.rows = std::max<int64_t>(1, rows / (2 * parts));
  }

  int64_t draw_bytes() {
    // The reference's work grows with the square of the ranks.
    const int64_t large = kLeastLargeBytes * 4 / std::max(4, options_.ranks);
    return random_.percent(20) ? draw_scaled(large, 2) : draw_scaled(16, 12);
  }

  Call draw_sized_call(Collective collective, int dim) {
    Call call = draw_call(collective, dim);
    set_size(call, draw_bytes(), size_of(dim));
    return call;
  }

  Call world_sum() {
    Call call = draw_call(kAllReduce, kWorld);
    call.op = ReduceOp::kSum;
    set_size(call, 256, 1);
    return call;
  }

  Step draw_chain() {
    const Collective head_kind = draw_up_to(kPermute);
    Call head = draw_call(head_kind, draw_dim());
    const Collective tail_kind = draw_up_to(kReduce);
    Call tail = draw_call(tail_kind, draw_dim());
    const int parts = size_of(head.dim);
    set_size(head, draw_bytes() / parts, parts * size_of(tail.dim));
    tail.chained = true;
    tail.dtype = head.dtype;
    tail.columns = head.columns;
    tail.rows = head.rows;
    if (head_kind == kAllGather) tail.rows *= parts;
    if (head_kind == kReduceScatter || head_kind == kScatter) tail.rows /= parts;
    return {head, tail};
  }

  Step draw_step() {
    if (random_.percent(20)) return draw_chain();
    Step step(random_.percent(25) ? random_.between(2, kMaxCallsInStep) : 1);
    for (Call& call : step) {
      const Collective collective = draw_up_to(kBarrier);
      call = draw_sized_call(collective, draw_dim());
    }
    return step;
  }

  void add_steps(int count) {
    for (int added = 0; added < count; ++added) trial_.steps.push_back(draw_step());
  }

  Step plan_signal() {
    using enum Moment;
    do {
      fault_.moment = random_.one_of(
          std::array{kInit, kMeshCreation, kBetweenCalls, kInCall, kInCopy, kInCopy});
    } while ((trial_.corrupt && fault_.moment < kBetweenCalls) ||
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
    return fault_.moment == kInCopy ? Step{draw_copying_call()} : draw_step();
  }

  // One in which the victim has to read its own input.
  Call draw_copying_call() {
    const Collective collective = draw_up_to(kPermute);
    Call call = draw_call(collective, draw_dim());
    const int parts = size_of(call.dim);
    set_size(call, std::max(draw_scaled(2 * kLeastLargeBytes, 3), parts * (int64_t{64} << 10)),
             parts);
    if (collective < kBroadcast) return call;
    // These would hand over owned memory with no copy.
    call.borrowers |= uint64_t{1} << fault_.victim;
    call.root = collective == kPermute
                    ? 1
                    : index_of(trial_.members(call.dim, fault_.victim), fault_.victim);
    return call;
  }

  Collective draw_collective_for(Difference difference) {
    switch (difference) {
      case Difference::kOp:
        return random_.one_of(std::array{kAllReduce, kReduceScatter, kReduce});
      case Difference::kRoot:
        return random_.one_of(std::array{kBroadcast, kScatter, kGather, kReduce});
      case Difference::kSplits:
        return kUnevenAllToAll;
      case Difference::kMeshDim:
        return kAllReduce;
      case Difference::kCollective:
        return draw_up_to(kReduce);
      default:
        return random_.percent(15) ? kExchange : draw_up_to(kReduce);
    }
  }

  template <class T, size_t Size>
  T another(const std::array<T, Size>& choices, T taken) {
    T choice = taken;
    while (choice == taken) choice = random_.one_of(choices);
    return choice;
  }

  Step plan_mismatch() {
    fault_.difference =
        static_cast<Difference>(random_.between(0, static_cast<int>(Difference::kMeshDim)));
    fault_.from_another_line = random_.percent(50);
    const Collective collective = draw_collective_for(fault_.difference);
    Call call = draw_sized_call(collective, draw_dim());
    const int parts = size_of(call.dim);
    // No other call has this many columns, so the odd one matches none by chance. Transposed, it
    // still divides among the ranks, and is not refused.
    call.rows =
        collective == kUnevenAllToAll ? call.rows / 10 + 1 : (call.rows / parts / 10 + 1) * parts;
    call.columns = int64_t{5} * parts;
    if (call.rows == call.columns) call.rows += parts;
    fault_.odd_call = vary(call);
    return {call};
  }

  Call vary(Call call) {
    const int parts = size_of(call.dim);
    switch (fault_.difference) {
      case Difference::kLength:
        call.rows += call.rows > parts && random_.percent(50) ? -parts : parts;
        break;
      case Difference::kShape:
        std::swap(call.rows, call.columns);
        break;
      case Difference::kDType:
        call.dtype = another(kTrialDTypes, call.dtype);
        break;
      case Difference::kOp:
        call.op = another(kTrialOps, call.op);
        break;
      case Difference::kRoot:
        call.root = (call.root + random_.between(1, parts - 1)) % parts;
        break;
      case Difference::kCollective:
        call.collective = another(
            std::array{kAllReduce, kAllGather, kReduceScatter, kAllToAll, kBroadcast, kBarrier},
            call.collective);
        break;
      case Difference::kSplits:
        // Shifts every piece's size to the next of its three.
        ++call.root;
        break;
      case Difference::kMeshDim:
        for (const int right = call.dim; call.dim == right;) call.dim = draw_dim();
        break;
    }
    return call;
  }

  const TrialOptions& options_;
  Random random_;
  Trial trial_;
  Fault fault_;
  // Those with more than one rank.
  std::vector<int> dims_;
};

}  // namespace

Trial generate_trial(const TrialOptions& options, int64_t index) {
  return TrialGenerator(options, index).generate();
}

}  // namespace funcol::tools::faults
