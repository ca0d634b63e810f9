#include "stress/shrink.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "stress/shrinker.h"
#include "workload/program/plan.h"

namespace funcol::tools {
namespace {

// Where a call cuts a tensor into parts: what happens to the other ranks' parts when a rank is
// dropped.
enum class Shares { kStay, kGrow };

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
    const auto rows = [&] { return std::reduce(part.splits.begin(), part.splits.end()); };
    const int64_t before = rows();
    places.filter(part.splits);
    if (shares == Shares::kGrow) part.splits[0] += before - rows();
    resize_to_splits(part);
  }
  for (Input& input : part.inputs) {
    const int dim = divided_dim(step, part, input);
    if (dim < 0) continue;
    const int parts = shares == Shares::kGrow ? places.kept() : old_size;
    resize(input, dim, (input.shape[dim] + parts - 1) / parts * places.kept());
  }
  if (part.peers.empty()) return;
  const Renumbering sends(part.peers.size(),
                          [&](int index) { return places.keeps(part.peers[index]); });
  sends.filter(part.inputs);
  sends.filter(part.peers);
  sends.filter(part.deliveries);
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

// Leaves out the ranks at one coordinate of a mesh dim, or the whole dim if its size is 1.
void narrow_mesh(Program& program, int dim, int coordinate, Shares shares) {
  const MeshSpec old = program.mesh;
  if (old.shape[dim] == 1) {
    for (Step& step : program.steps) std::erase(step.mesh_dims, old.names[dim]);
    return drop_mesh_dim(program.mesh, dim);
  }
  const Renumbering ranks = drop_coordinate(program.mesh, dim, coordinate);
  const int kept = *std::ranges::find_if(old.ranks, [&](int rank) { return ranks.keeps(rank); });
  for (Step& step : program.steps) drop_ranks(step, ranks, *members_of(old, step, kept), shares);
}

// Inputs that were the step's results become tensors of the same shape.
void drop_step(Program& program, int step) {
  const Plan plan = *Plan::of(program);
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
}

// Leaves one tensor out of a coalesced call, or one send out of a rank's sends.
void drop_input(Step& step, int rank, int input) {
  const Arity arity = traits_of(step.call).arity;
  if (arity == Arity::kSeveral) {
    for (Part& part : step.parts) {
      if (input < std::ssize(part.inputs)) part.inputs.erase(part.inputs.begin() + input);
    }
  } else if (arity == Arity::kOneForEachSend) {
    Part& part = step.parts[rank];
    part.inputs.erase(part.inputs.begin() + input);
    part.peers.erase(part.peers.begin() + input);
    if (!part.deliveries.empty()) part.deliveries.erase(part.deliveries.begin() + input);
  }
}

void shorten_dim(const MeshSpec& mesh, Step& step, int dim, Shorten shorten) {
  const int64_t members = std::ssize(*members_of(mesh, step, 0));
  for (Part& part : step.parts) {
    if (dim == 0 && !part.splits.empty()) {
      for (int64_t& rows : part.splits) rows = shorten(rows);
      resize_to_splits(part);
      continue;
    }
    for (Input& input : part.inputs) {
      if (input.link || dim >= std::ssize(input.shape)) continue;
      const int64_t unit = dim == divided_dim(step, part, input) ? members : 1;
      resize(input, dim, shorten(input.shape[dim] / unit) * unit);
    }
  }
}

void make_contiguous(Part& part) {
  for (Input& input : part.inputs) {
    input.layout = Layout::kContiguous;
    input.axis = 0;
    input.stored_as.reset();
    if (product(input.shape) == 0) input.corrupt.reset();
  }
}

void make_owned(Part& part) {
  for (Input& input : part.inputs) input.storage = Storage::kOwned;
}

constexpr std::array<void (*)(Part&), 5> kPlainerInputs = {
    [](Part& part) { part.in_place = false; },
    [](Part& part) { part.sizes_given = false; },
    [](Part& part) { part.stream = part.result_stream = 0; },
    make_contiguous,
    make_owned,
};

// Gives one field of each of the part's deliveries its default.
template <auto Member>
void reset_in_deliveries(Part& part) {
  for (Delivery& delivery : part.deliveries) delivery.*Member = Delivery().*Member;
}

constexpr std::array<void (*)(Part&), 10> kPlainerCalls = {
    [](Part& part) { part.list = ListForm::kNone; },
    [](Part& part) { part.list = std::min(part.list, ListForm::kSplit); },
    [](Part& part) { part.one_at_a_time = false; },
    [](Part& part) { part.timeout_from_wait = false; },
    [](Part& part) { part.any_shape = false; },
    [](Part& part) { part.deliveries.clear(); },
    reset_in_deliveries<&Delivery::any_rank>,
    reset_in_deliveries<&Delivery::room>,
    reset_in_deliveries<&Delivery::turn>,
    reset_in_deliveries<&Delivery::tag>,
};

void try_fewer_ranks(Shrinker<Program>& shrinker) {
  for (int dim = static_cast<int>(shrinker.program().mesh.shape.size()); dim-- > 0;) {
    for (int coordinate = shrinker.program().mesh.shape[dim]; coordinate-- > 0;) {
      // A tensor that is only just large enough cannot lose a rank's share.
      for (const Shares shares : {Shares::kStay, Shares::kGrow}) {
        const auto narrow = [&](Program& edited) { narrow_mesh(edited, dim, coordinate, shares); };
        if (shrinker.try_edit(narrow)) break;
      }
    }
  }
}

void try_shorter_inputs(Shrinker<Program>& shrinker, int step) {
  int ndim = 0;
  for (const Part& part : shrinker.program().steps[step].parts) {
    for (const Input& input : part.inputs) ndim = std::max<int>(ndim, std::ssize(input.shape));
  }
  for (int dim = 0; dim < ndim; ++dim) {
    shrinker.try_shortening([&](Program& edited, Shorten shorten) {
      shorten_dim(edited.mesh, edited.steps[step], dim, shorten);
    });
  }
}

void try_plainer_step(Shrinker<Program>& shrinker, int step) {
  const Program& best = shrinker.program();
  const bool each_rank = traits_of(best.steps[step].call).arity == Arity::kOneForEachSend;
  for (int rank = 0; rank < (each_rank ? best.mesh.size() : 1); ++rank) {
    for (int input = static_cast<int>(best.steps[step].parts[rank].inputs.size()); input-- > 0;) {
      shrinker.try_edit([&](Program& edited) { drop_input(edited.steps[step], rank, input); });
    }
  }
  shrinker.try_edit([step](Program& edited) {
    for (Part& part : edited.steps[step].parts) part.premultiplier.reset();
  });
  shrinker.try_edit([step](Program& edited) { edited.steps[step].subgroup.clear(); });
  const auto parts = [step](Program& edited) -> auto& { return edited.steps[step].parts; };
  shrinker.try_on_ranks(kPlainerTimings, parts);
  shrinker.try_on_ranks(kPlainerInputs, parts);
  shrinker.try_on_ranks(kPlainerCalls, parts);
}

}  // namespace

Program shrink(const Program& program, Rerun<Program> rerun) {
  const auto is_valid = [](Program& edited) {
    return !edited.steps.empty() && Plan::of(edited).ok();
  };
  Shrinker<Program> shrinker(program, is_valid, rerun);
  const Program& best = shrinker.program();
  while (shrinker.worth_another_pass()) {
    for (int step = static_cast<int>(best.steps.size()); step-- > 0;) {
      shrinker.try_edit([step](Program& edited) { drop_step(edited, step); });
    }
    try_fewer_ranks(shrinker);
    for (int step = 0; step < std::ssize(best.steps); ++step) try_shorter_inputs(shrinker, step);
    for (int step = 0; step < std::ssize(best.steps); ++step) try_plainer_step(shrinker, step);
  }
  return best;
}

}  // namespace funcol::tools
