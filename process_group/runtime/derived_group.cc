#include "runtime/derived_group.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/lists.h"
#include "base/status.h"
#include "runtime/checks.h"
#include "runtime/submit.h"

namespace funcol {
namespace detail {
namespace {

class Agreement final : public Operation {
 public:
  Agreement(std::string_view description, SourceLocation where)
      : Operation({CallName("set-up"), BufferOptions{}, where}), description_(description) {}

  Role role() const override { return Role::kSetUp; }
  absl::Status begin(Transfer& transfer) override {
    transfer.reset(Pattern::kBarrier);
    transfer.fingerprint = call().hash().add_all(description_).value();
    return absl::OkStatus();
  }

 private:
  std::string arguments() const override { return description_; }

  std::string description_;
};

// Checks, alike on all ranks, that the ranks in each list gave that list.
class ListAgreement final : public Operation {
 public:
  ListAgreement(const ProcessGroup& parent, absl::Span<const int> ranks, SourceLocation where)
      : Operation({CallName("subgroup"), BufferOptions{}, where}),
        ranks_(ranks.begin(), ranks.end()),
        own_{Hash().add_all(ranks).value(), static_cast<int64_t>(ranks.size()),
             std::count(ranks.begin(), ranks.end(), parent.rank())},
        claims_(parent.size()) {}

  Role role() const override { return Role::kSetUp; }
  absl::Status begin(Transfer& transfer) override {
    transfer.reset(Pattern::kAllGather);
    transfer.fingerprint = call().hash().value();
    transfer.input.add(View::contiguous(&own_, sizeof(Claim)));
    transfer.output.add(View::parts(claims_.data(), sizeof(Claim)));
    return absl::OkStatus();
  }

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    std::map<uint64_t, int64_t> members;
    for (const Claim& claim : claims_) members[claim.list] += claim.is_member;
    const auto complete = [&](const Claim& claim) { return members[claim.list] == claim.length; };
    if (std::all_of(claims_.begin(), claims_.end(), complete)) return false;
    // The lists must differ, so this is reported as any disagreement is, with each rank's list.
    transfer.reset(Pattern::kBarrier);
    transfer.fingerprint = own_.list;
    return true;
  }

 private:
  struct Claim {
    uint64_t list;
    int64_t length;
    int64_t is_member;
  };

  std::string arguments() const override { return bracketed(ranks_); }

  std::vector<int> ranks_;
  Claim own_;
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

absl::StatusOr<uint64_t> agree_on(const ProcessGroup& parent, std::string_view description,
                                  const absl::Status& verdict, SourceLocation where) {
  FUNCOL_RETURN_IF_ERROR(
      submit(parent, {std::make_unique<Agreement>(description, where), verdict}).wait());
  return communicator_of(parent).next_scope_key();
}

absl::StatusOr<ProcessGroup> derive_group(const ProcessGroup& parent, const AbortScope& scope,
                                          absl::Span<const int> ranks,
                                          const SubgroupOptions& options) {
  const Communicator& from = communicator_of(parent);
  if (from.engine().inherited()) return inherited_through_fork();
  GroupSpec spec;
  spec.key = Hash(scope.key).add_all(ranks).value();
  spec.parent_key = scope.membership != nullptr ? scope.key : from.key();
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
  for (const int rank : ranks) world_ranks.push_back(parent.world_ranks()[rank]);
  const Communicator& from = communicator_of(parent);
  FUNCOL_ASSIGN_OR_RETURN(
      std::unique_ptr<Membership> membership,
      from.backend().join(key, from.key(), world_ranks, static_cast<int>(own - ranks.begin())));
  return AbortScope{key, std::move(membership)};
}

void abort_scope(const ProcessGroup& parent, const AbortScope& scope, std::string_view what,
                 std::string_view reason) {
  const Communicator& group = communicator_of(parent);
  if (scope.membership == nullptr || group.engine().inherited()) return;
  scope.membership->announce_failure(
      aborted(group.world_rank(), scope.key, what, reason, group.engine().rank_error().current()));
}

absl::Status split_for_device(const ProcessGroup& parent, const ProcessGroup* derived,
                              SourceLocation where) {
  return prepare_device(parent, derived != nullptr ? &communicator_of(*derived) : nullptr, where);
}

}  // namespace detail

absl::StatusOr<std::optional<ProcessGroup>> ProcessGroup::subgroup(absl::Span<const int> ranks,
                                                                   const SubgroupOptions& options,
                                                                   SourceLocation where) const {
  auto agreement = std::make_unique<detail::ListAgreement>(*this, ranks, where);
  absl::Status verdict = refuse(agreement->call(), detail::check_subgroup(ranks, options, size()));
  FUNCOL_RETURN_IF_ERROR(detail::submit(*this, {std::move(agreement), std::move(verdict)}).wait());
  const uint64_t scope = handle_->communicator().next_scope_key();
  std::optional<ProcessGroup> group;
  if (std::find(ranks.begin(), ranks.end(), rank()) != ranks.end()) {
    FUNCOL_ASSIGN_OR_RETURN(group, detail::derive_group(*this, {scope}, ranks, options));
  }
  FUNCOL_RETURN_IF_ERROR(detail::split_for_device(*this, group ? &*group : nullptr, where));
  return group;
}

}  // namespace funcol
