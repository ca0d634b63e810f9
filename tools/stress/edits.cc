#include "stress/edits.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace funcol::tools {
namespace {

// Drops some entries of a list, and gives each remaining entry its new index.
class Renumbering {
 public:
  template <class Keep>
  Renumbering(int count, Keep keep) : numbers_(count, kGone) {
    for (int old = 0; old < count; ++old) {
      if (keep(old)) numbers_[old] = kept_++;
    }
  }

  int kept() const { return kept_; }
  bool keeps(int old) const { return numbers_[old] != kGone; }
  // An entry that is gone has a number that no plan accepts.
  int operator()(int old) const { return numbers_[old]; }

  template <class T>
  void filter(std::vector<T>& values) const {
    std::vector<T> left;
    for (int old = 0; old < std::ssize(values); ++old) {
      if (keeps(old)) left.push_back(std::move(values[old]));
    }
    values = std::move(left);
  }

 private:
  static constexpr int kGone = -1;

  std::vector<int> numbers_;
  int kept_ = 0;
};

// The dim of an input that the step cuts into equal parts, or -1.
int divided_dim(const Step& step, const Part& part, const Input& input) {
  const bool divides =
      has(step.call, CollectiveTraits::kSplitsInput) && part.splits.empty() && !input.link;
  return divides ? front_dim(step, input.shape.size()) : -1;
}

void resize(Input& input, int dim, int64_t length) {
  input.shape[dim] = length;
  const int64_t count = product(input.stored_shape());
  if (input.corrupt && count > 0) *input.corrupt %= count;
}

void resize_to_splits(Part& part) {
  if (part.inputs[0].link) return;
  resize(part.inputs[0], 0, std::accumulate(part.splits.begin(), part.splits.end(), int64_t{0}));
}

void drop_members(const Step& step, Part& part, const Renumbering& places, int old_size,
                  Shares shares) {
  if (traits_of(step.call).arity == Arity::kOneForEachMember) places.filter(part.inputs);
  if (!part.splits.empty()) {
    places.filter(part.splits);
    resize_to_splits(part);
  }
  for (Input& input : part.inputs) {
    const int dim = divided_dim(step, part, input);
    if (dim < 0) continue;
    const int parts = shares == Shares::kGrow ? places.kept() : old_size;
    resize(input, dim, (input.shape[dim] + parts - 1) / parts * places.kept());
  }
  if (part.peers.empty()) return;
  const Renumbering sends(static_cast<int>(part.peers.size()),
                          [&](int index) { return places.keeps(part.peers[index]); });
  sends.filter(part.inputs);
  sends.filter(part.peers);
  for (int& peer : part.peers) peer = places(peer);
}

// `members` is one of the step's groups that keeps some ranks. Every such group keeps the same
// places.
void drop_ranks(Step& step, const Renumbering& ranks, const std::vector<int>& members,
                Shares shares) {
  const int old_size = static_cast<int>(members.size());
  const Renumbering places(old_size, [&](int place) { return ranks.keeps(members[place]); });
  ranks.filter(step.parts);
  for (Part& part : step.parts) drop_members(step, part, places, old_size, shares);
  step.root = std::max(places(step.root), 0);
  const std::vector<int> old_destinations = step.destinations;
  places.filter(step.destinations);
  for (int& destination : step.destinations) {
    while (!places.keeps(destination)) destination = old_destinations[destination];
    destination = places(destination);
  }
}

Program without_mesh_dim(Program program, int dim) {
  MeshSpec& mesh = program.mesh;
  for (Step& step : program.steps) std::erase(step.mesh_dims, mesh.names[dim]);
  mesh.names.erase(mesh.names.begin() + dim);
  mesh.shape.erase(mesh.shape.begin() + dim);
  return program;
}

}  // namespace

Program without_step(const Plan& plan, int step) {
  Program program = plan.program();
  program.steps.erase(program.steps.begin() + step);
  for (Step& later : program.steps) {
    for (int rank = 0; rank < std::ssize(later.parts); ++rank) {
      for (Input& input : later.parts[rank].inputs) {
        if (!input.link || input.link->step < step) continue;
        if (input.link->step > step) {
          --input.link->step;
          continue;
        }
        const TensorType& type = plan.role(step, rank).results[input.link->result].type;
        input = {.dtype = type.dtype,
                 .shape = type.shape,
                 .seed = static_cast<uint32_t>(input.link->result * kMaxCaseRanks + rank),
                 .storage = type.meta ? Storage::kMeta : Storage::kOwned};
      }
    }
  }
  return program;
}

Program without_coordinate(const Plan& plan, int mesh_dim, int coordinate, Shares shares) {
  const MeshSpec& old = plan.program().mesh;
  if (old.shape[mesh_dim] == 1) return without_mesh_dim(plan.program(), mesh_dim);
  const Renumbering ranks(old.size(),
                          [&](int rank) { return old.coordinate(rank)[mesh_dim] != coordinate; });
  Program program = plan.program();
  MeshSpec& mesh = program.mesh;
  --mesh.shape[mesh_dim];
  std::erase_if(mesh.ranks, [&](int rank) { return !ranks.keeps(rank); });
  for (int step = 0; step < plan.step_count(); ++step) {
    drop_ranks(program.steps[step], ranks, plan.role(step, mesh.ranks[0]).members, shares);
  }
  for (int& rank : mesh.ranks) rank = ranks(rank);
  return program;
}

Program without_input(const Plan& plan, int step, int rank, int input) {
  Program program = plan.program();
  std::vector<Part>& parts = program.steps[step].parts;
  const Arity arity = traits_of(program.steps[step].call).arity;
  if (arity == Arity::kSeveral) {
    for (Part& part : parts) {
      if (input < std::ssize(part.inputs)) part.inputs.erase(part.inputs.begin() + input);
    }
  } else if (arity == Arity::kOneForEachSend) {
    parts[rank].inputs.erase(parts[rank].inputs.begin() + input);
    parts[rank].peers.erase(parts[rank].peers.begin() + input);
  }
  return program;
}

Program with_shorter_dim(const Plan& plan, int step, int dim, int64_t numerator,
                         int64_t denominator) {
  const auto scaled = [&](int64_t length) {
    return std::max(length * numerator / denominator, std::min<int64_t>(length, 1));
  };
  Program program = plan.program();
  Step& edited = program.steps[step];
  for (Part& part : edited.parts) {
    if (dim == 0 && !part.splits.empty()) {
      for (int64_t& rows : part.splits) rows = scaled(rows);
      resize_to_splits(part);
      continue;
    }
    for (Input& input : part.inputs) {
      if (input.link || dim >= std::ssize(input.shape)) continue;
      const int64_t unit =
          dim == divided_dim(edited, part, input) ? std::ssize(plan.role(step, 0).members) : 1;
      resize(input, dim, scaled(input.shape[dim] / unit) * unit);
    }
  }
  return program;
}

}  // namespace funcol::tools
