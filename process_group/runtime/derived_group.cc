#include "runtime/derived_group.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/checks.h"
#include "base/hash.h"
#include "base/lists.h"
#include "base/status.h"
#include "runtime/submit.h"

namespace funcol {
namespace detail {
namespace {

// Checks, alike on all ranks, that the ranks in each list gave that list.
class SubgroupCheckOp final : public ControlOp {
 public:
  SubgroupCheckOp(const Call& call, const ProcessGroup& parent, absl::Span<const int> ranks)
      : ControlOp(call, call.hash().value(), bracketed(ranks)),
        list_(Hash().add_all(ranks).value()),
        dry_run_(communicator_of(parent).world().dry_run),
        claims_(parent.size()) {
    claims_[parent.rank()] = {list_, std::ssize(ranks), std::ranges::count(ranks, parent.rank())};
    all_gather(claims_.data(), sizeof(Claim), parent.rank());
  }

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    // Stand-ins make no claims, and always agree.
    if (dry_run_) return false;
    std::map<uint64_t, int64_t> members;
    for (const Claim& claim : claims_) members[claim.list] += claim.is_member;
    const auto complete = [&](const Claim& claim) { return members[claim.list] == claim.length; };
    if (std::all_of(claims_.begin(), claims_.end(), complete)) return false;
    // The lists must differ, so a barrier on their hashes reports the disagreement, with each list.
    transfer.reset(Pattern::kBarrier);
    transfer.fingerprint = list_;
    return true;
  }

 private:
  struct Claim {
    uint64_t list;
    int64_t length;
    int64_t is_member;
  };

  uint64_t list_;
  bool dry_run_;
  std::vector<Claim> claims_;
};

absl::Status check_subgroup(absl::Span<const int> ranks, const SubgroupOptions& options, int size) {
  std::vector<bool> listed(size);
  for (const int rank : ranks) {
    FUNCOL_RETURN_IF_ERROR(check_rank("member", rank, size));
    if (listed[rank]) return invalid("rank ", rank, " is listed twice in ", bracketed(ranks));
    listed[rank] = true;
  }
  return check_timeout(options.timeout);
}

}  // namespace

absl::StatusOr<ProcessGroup> derive_group(const ProcessGroup& parent, const AbortScope& scope,
                                          absl::Span<const int> ranks,
                                          const SubgroupOptions& options) {
  const Communicator& from = communicator_of(parent);
  if (from.engine().inherited()) return inherited_through_fork();
  GroupSpec spec;
  spec.key = Hash(scope.key).add_all(ranks).value();
  spec.parent_key = scope.membership && !scope.has_unbound_ranks ? scope.key : from.key();
  for (const int rank : ranks) spec.world_ranks.push_back(from.world_ranks()[rank]);
  spec.name = options.name.empty() ? bracketed(spec.world_ranks) : std::string(options.name);
  spec.rank = static_cast<int>(std::find(ranks.begin(), ranks.end(), from.rank()) - ranks.begin());
  spec.timeout = options.timeout.value_or(from.timeout());
  return GroupAccess::join(scope.world ? scope.world : from.shared_world(), std::move(spec),
                           scope.membership);
}

absl::StatusOr<AbortScope> bind_scope(const ProcessGroup& parent, uint64_t key,
                                      absl::Span<const int> ranks) {
  const auto own = std::find(ranks.begin(), ranks.end(), parent.rank());
  if (own == ranks.end()) return AbortScope{key};
  std::vector<int> world_ranks;
  for (const int member : ranks) world_ranks.push_back(parent.world_ranks()[member]);
  const Communicator& from = communicator_of(parent);
  const auto rank = static_cast<int>(own - ranks.begin());
  FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Membership> membership,
                          from.engine().backend().join(key, from.key(), world_ranks, rank));
  return AbortScope{key, std::move(membership)};
}

void abort_scope(const ProcessGroup& parent, const AbortScope& scope, std::string_view what,
                 std::string_view reason) {
  const Communicator& group = communicator_of(parent);
  if (scope.membership == nullptr || group.engine().inherited()) return;
  scope.membership->announce_failure(
      aborted(group.world_rank(), scope.key, what, reason, group.engine().rank_error().current()));
}

}  // namespace detail

absl::StatusOr<std::optional<ProcessGroup>> ProcessGroup::subgroup(absl::Span<const int> ranks,
                                                                   const SubgroupOptions& options,
                                                                   SourceLocation where) const {
  const detail::Call call(detail::CallName("subgroup"), BufferOptions{}, where);
  FUNCOL_RETURN_IF_ERROR(
      detail::submit(*this, {std::make_unique<detail::SubgroupCheckOp>(call, *this, ranks),
                             refuse(call, detail::check_subgroup(ranks, options, size()))})
          .wait());
  const uint64_t scope = handle_->communicator().next_scope_key();
  std::optional<ProcessGroup> group;
  if (std::find(ranks.begin(), ranks.end(), rank()) != ranks.end()) {
    FUNCOL_ASSIGN_OR_RETURN(group, detail::derive_group(*this, {scope}, ranks, options));
  }
  FUNCOL_RETURN_IF_ERROR(
      detail::prepare_device(*this, group ? &detail::communicator_of(*group) : nullptr, where));
  return group;
}

absl::StatusOr<ProcessGroup> ProcessGroup::named_subgroup(std::string_view name,
                                                          absl::Span<const int> ranks,
                                                          const SubgroupOptions& options) const {
  absl::Status verdict = detail::check_subgroup(ranks, options, size());
  if (verdict.ok() && std::ranges::count(ranks, rank()) == 0) {
    verdict = detail::invalid("only members call, and rank ", rank(), " is not in ",
                              detail::bracketed(ranks));
  }
  if (!verdict.ok()) return detail::with_context(verdict, "named_subgroup");
  if (handle_->engine().inherited()) return detail::inherited_through_fork();
  return detail::derive_group(*this, {handle_->communicator().next_scope_key(name, ranks)}, ranks,
                              {options.timeout, options.name.empty() ? name : options.name});
}

}  // namespace funcol
