#include "router.h"

#include <algorithm>
#include <utility>

#include "access.h"
#include "base/checks.h"
#include "base/lists.h"
#include "base/status.h"
#include "funcol/wrapper.h"
#include "ops/composite.h"
#include "plan_state.h"

namespace funcol::detail {
namespace {

using Phase = Itinerary::Phase;

// Equal meshes from different calls of `create` have different groups.
bool is_same_mesh(const DeviceMesh& left, const DeviceMesh& right) {
  return MeshAccess::identity(left) == MeshAccess::identity(right) ||
         (&MeshAccess::cache(left) == &MeshAccess::cache(right) && left == right);
}

absl::Status check_has_all_terms(const MeshPair& pair, const Layout& from) {
  std::vector<int> lost;
  for (size_t place = 0; place < pair.source.size(); ++place) {
    if (pair.source[place] == kNobody) lost.push_back(pair.source_ranks[place]);
  }
  if (lost.empty()) return absl::OkStatus();
  return invalid(from,
                 " is reduced by all ranks of its mesh, but the target mesh's parent group lacks ",
                 name_ranks(lost));
}

absl::Status check_wrapper_is_known(const MeshPair& pair, const Wrapper* wrapper) {
  if (wrapper == nullptr || !wrapper->depends_on_values()) return absl::OkStatus();
  const auto holders =
      std::ranges::count_if(pair.source, [](int member) { return member != kNobody; });
  if (holders == std::ssize(pair.members)) return absl::OkStatus();
  return invalid(
      "the tensor's wrapper depends on its values, which ranks outside its mesh do not "
      "have; move the tensor first, and quantise it on the target mesh");
}

}  // namespace

absl::StatusOr<Itinerary> Router::find(const DTensor& x, const DeviceMesh& target, Placements to,
                                       DType transport) {
  if (!is_same_mesh(x.mesh(), target)) return find_between(x, target, to, transport);
  FUNCOL_ASSIGN_OR_RETURN(const RedistributePlan plan,
                          RedistributePlan::create(x.layout(), to, x.dtype(), transport));
  return find(plan, target);
}

absl::StatusOr<Itinerary> Router::find(const RedistributePlan& plan, const DeviceMesh& mesh) {
  const PlanState& state = PlanState::of(plan);
  Itinerary itinerary{state.request().to};
  FUNCOL_RETURN_IF_ERROR(add_steps(itinerary, state, mesh, Phase::kLocal));
  return complete(std::move(itinerary), mesh, state.request().transport);
}

// Terms are reduced on the source mesh, and made on the target.
absl::StatusOr<Itinerary> Router::find_between(const DTensor& x, const DeviceMesh& target,
                                               Placements to, DType transport) {
  FUNCOL_RETURN_IF_ERROR(check_cast(x.dtype(), transport));
  FUNCOL_ASSIGN_OR_RETURN(const Layout wanted, Layout::create(target, to, x.shape()));
  FUNCOL_ASSIGN_OR_RETURN(const KnownPair* between, pair_of(x.mesh(), target));
  FUNCOL_RETURN_IF_ERROR(check_wrapper_is_known(between->pair, x.wrapper().get()));
  Itinerary itinerary{wanted};

  Layout sent = x.layout();
  DType sent_dtype = x.dtype();
  if (!partial_only_in(state_of(sent), nullptr).empty()) {
    FUNCOL_RETURN_IF_ERROR(check_has_all_terms(between->pair, sent));
    FUNCOL_ASSIGN_OR_RETURN(
        const RedistributePlan reduction,
        RedistributePlan::create(sent, without_partials(state_of(sent)), x.dtype(), transport));
    FUNCOL_RETURN_IF_ERROR(add_steps(itinerary, PlanState::of(reduction), x.mesh(), Phase::kLocal));
    sent = PlanState::of(reduction).request().to;
    sent_dtype = transport;
  }

  Layout received = wanted;
  if (state_of(wanted).op) {
    std::vector<Placement> whole(to.begin(), to.end());
    std::ranges::replace_if(whole, &Placement::is_partial, Placement());
    FUNCOL_ASSIGN_OR_RETURN(received, wanted.with_placements(whole));
  }
  FUNCOL_ASSIGN_OR_RETURN(auto move, between->pair.move(sent, received, sent_dtype, transport));
  if (move != nullptr) {
    itinerary.steps.push_back(
        {Phase::kBetweenMeshes, "all_to_all", *between->group, std::move(move)});
  }
  if (state_of(wanted).op) {
    FUNCOL_ASSIGN_OR_RETURN(const RedistributePlan division,
                            RedistributePlan::create(received, to, transport));
    FUNCOL_RETURN_IF_ERROR(
        add_steps(itinerary, PlanState::of(division), target, Phase::kLocalOnTarget));
  }
  return complete(std::move(itinerary), target, transport);
}

absl::Status Router::add_steps(Itinerary& itinerary, const PlanState& plan, const DeviceMesh& mesh,
                               Phase local) {
  const std::optional<std::vector<int>>& coordinate = MeshAccess::coordinate(mesh);
  if (!coordinate) return absl::OkStatus();
  const auto& moves = plan.moves(*coordinate);
  for (size_t index = 0; index < moves.size(); ++index) {
    const Leg& leg = plan.legs()[index];
    FUNCOL_ASSIGN_OR_RETURN(const size_t group, group_along(mesh, leg.group));
    const Phase phase = leg.group.empty() ? local : index == 0 ? Phase::kFirst : Phase::kSecond;
    itinerary.steps.push_back({phase, leg.name(), group, moves[index]});
  }
  return absl::OkStatus();
}

absl::StatusOr<Itinerary> Router::complete(Itinerary itinerary, const DeviceMesh& mesh,
                                           DType transport) {
  if (!itinerary.steps.empty()) return itinerary;
  auto nothing = std::make_shared<BlockMove>(1, outside_shape(itinerary.to));
  nothing->conversion = {transport, transport};
  nothing->purpose = "outside the mesh";
  FUNCOL_ASSIGN_OR_RETURN(const size_t alone, group_along(mesh, {}));
  itinerary.steps.push_back({Phase::kLocal, "local", alone, std::move(nothing)});
  return itinerary;
}

absl::StatusOr<size_t> Router::group_along(const DeviceMesh& mesh, const MeshDims& dims) {
  for (const KnownGroup& known : known_groups_) {
    if (known.mesh == MeshAccess::identity(mesh) && known.dims == dims) return known.index;
  }
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, MeshAccess::group_along(mesh, dims));
  return known_groups_.emplace_back(KnownGroup{MeshAccess::identity(mesh), dims, index_of(group)})
      .index;
}

absl::StatusOr<const Router::KnownPair*> Router::pair_of(const DeviceMesh& source,
                                                         const DeviceMesh& target) {
  KnownPair found{MeshAccess::identity(source), MeshAccess::identity(target), {}, std::nullopt};
  for (const KnownPair& known : known_pairs_) {
    if (known.source == found.source && known.target == found.target) return &known;
  }
  FUNCOL_ASSIGN_OR_RETURN(found.pair, MeshPair::create(source, target));
  if (found.pair.self != kNobody) {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, MeshAccess::cache(target).wider_group_of(
                                                          found.pair.members, "between meshes"));
    found.group = index_of(group);
  }
  return &known_pairs_.emplace_back(std::move(found));
}

size_t Router::index_of(const ProcessGroup& group) {
  const auto index = static_cast<size_t>(std::ranges::find(groups_, group) - groups_.begin());
  if (index == groups_.size()) groups_.push_back(group);
  return index;
}

void Router::refuse_between(const DeviceMesh* source, const DeviceMesh& target, const Call& call,
                            const absl::Status& error) {
  if (source == nullptr) {
    GroupCache& cache = MeshAccess::cache(target);
    if (std::ranges::count(skipped_in_, &cache) > 0) return;
    skipped_in_.push_back(&cache);
    cache.skipped_calls().fetch_add(1, std::memory_order_relaxed);
    return;
  }
  if (is_same_mesh(*source, target)) return;
  const absl::StatusOr<const KnownPair*> between = pair_of(*source, target);
  if (!between.ok() || !(*between)->group) return;
  const ProcessGroup& ranks = group(*(*between)->group);
  if (std::ranges::count(refused_in_, ranks) > 0) return;
  refused_in_.push_back(ranks);
  submit_refusal(ranks, Call(call.name, BufferOptions{call.timeout}, call.where),
                 CallName("refusal between meshes").hash, "between meshes", error);
}

}  // namespace funcol::detail
