// The norm of a list of DTensors. Each rank reports a term for each mesh in its list, and all ranks
// work out the result from the same reports.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "access.h"
#include "base/checks.h"
#include "base/hash.h"
#include "base/standard_arithmetic.h"
#include "base/status.h"
#include "funcol/collectives.h"
#include "host_chunks.h"
#include "layout_state.h"
#include "mesh_call.h"
#include "ops/composite.h"

namespace funcol {
namespace detail {
namespace {

// A norm before its root is taken: a sum of magnitudes or of squares, or the largest magnitude.
class NormTerm {
 public:
  explicit NormTerm(double order, double value = 0) : order_(order), value_(value) {}

  void add(double term) { value_ = std::isinf(order_) ? larger(value_, term) : value_ + term; }
  void add_elements(absl::Span<const double> elements) {
    if (order_ == 2) return add(fold(elements, [](double sum, double x) { return sum + x * x; }));
    if (order_ == 1) {
      return add(fold(elements, [](double sum, double x) { return sum + std::abs(x); }));
    }
    add(fold(elements, [](double most, double x) { return larger(most, std::abs(x)); }));
  }

  double value() const { return value_; }
  double root() const { return order_ == 2 ? std::sqrt(value_) : value_; }

 private:
  // NaN wins.
  static double larger(double left, double right) {
    return right > left || std::isnan(right) ? right : left;
  }

  // In several lanes, which the compiler can give to vector instructions.
  template <class Step>
  double fold(absl::Span<const double> elements, Step step) const {
    std::array<double, 8> lanes = {};
    size_t index = 0;
    for (; index + lanes.size() <= elements.size(); index += lanes.size()) {
      for (size_t lane = 0; lane < lanes.size(); ++lane) {
        lanes[lane] = step(lanes[lane], elements[index + lane]);
      }
    }
    for (; index < elements.size(); ++index) lanes[0] = step(lanes[0], elements[index]);
    NormTerm all(order_);
    for (const double lane : lanes) all.add(lane);
    return all.value();
  }

  double order_;
  double value_;
};

// What one rank says of the tensors that its list has on one mesh. A rank's first report is of no
// mesh, and stands for the rank itself.
struct NormReport {
  // The reporting rank's world rank and stage, and a hash of its options.
  int64_t rank;
  int64_t stage;
  uint64_t options;
  // A hash of the mesh's ranks and of the call of `create` that it comes from, and its size.
  uint64_t mesh = 0;
  int64_t mesh_size = 0;
  // Whether the reporting rank is in the mesh, and a hash of the tensors' shapes and dtypes.
  int64_t is_member = 0;
  uint64_t tensors = 0;
  double term = 0;
};

uint64_t mesh_id(const DeviceMesh& mesh) {
  std::vector<int> ranks(mesh.ranks().begin(), mesh.ranks().end());
  std::ranges::sort(ranks);
  return Hash(MeshAccess::cache(mesh).key()).add_all(ranks).value();
}

absl::Status check_within(const DeviceMesh& part, const DeviceMesh& whole) {
  std::set<int> ranks;
  for (const int rank : whole.ranks()) ranks.insert(MeshAccess::parent(whole).world_ranks()[rank]);
  for (const int rank : part.ranks()) {
    if (ranks.contains(MeshAccess::parent(part).world_ranks()[rank])) continue;
    return invalid("a tensor is on ", part, ", which is not within ", whole);
  }
  return absl::OkStatus();
}

// Of the ranks that hold the same piece, the first counts it.
bool counts_here(const DTensor& tensor) {
  const std::optional<std::vector<int>>& coordinate = MeshAccess::coordinate(tensor.mesh());
  for (size_t dim = 0; coordinate && dim < coordinate->size(); ++dim) {
    if (!tensor.placements()[dim].is_shard() && (*coordinate)[dim] != 0) return false;
  }
  return coordinate.has_value();
}

// The list's tensors, waited for, and with no Partials.
absl::StatusOr<std::vector<DTensor>> reduced_tensors(const DTensorOperandList& list,
                                                     const Call& call) {
  FUNCOL_ASSIGN_OR_RETURN(std::vector<DTensor> tensors, list.wait_on(call.stream));
  std::vector<DTensor> partial;
  std::vector<DTensorSpec> specs;
  for (const DTensor& tensor : tensors) {
    if (!check_cast(tensor.dtype(), DType::kFloat64).ok()) {
      return refuse(call, invalid("tensor ", &tensor - tensors.data(), " is ", tensor.dtype(),
                                  ", and not a float of 16 bits or more"));
    }
    if (!state_of(tensor.layout()).op) continue;
    partial.push_back(tensor);
    specs.push_back({tensor.mesh(), without_partials(state_of(tensor.layout()))});
  }
  FUNCOL_ASSIGN_OR_RETURN(
      const std::vector<DTensor> reduced,
      redistribute(partial, specs, {call.timeout, call.stream}, call.where).wait_on(call.stream));
  auto next = reduced.begin();
  for (DTensor& tensor : tensors) {
    if (state_of(tensor.layout()).op) tensor = *next++;
  }
  return tensors;
}

absl::StatusOr<std::vector<NormReport>> own_reports(absl::Span<const DTensor> tensors,
                                                    const DeviceMesh& mesh,
                                                    const NormOptions& options) {
  if (options.order != 1 && options.order != 2 &&
      options.order != std::numeric_limits<double>::infinity()) {
    return invalid("the order is ", options.order, ", and not 1, 2 or infinity");
  }
  const ProcessGroup& parent = MeshAccess::parent(mesh);
  NormReport header{
      parent.world_ranks()[parent.rank()], 0,
      Hash(std::bit_cast<uint64_t>(options.order)).add_all(options.stage_dim).value()};
  if (!options.stage_dim.empty()) {
    FUNCOL_ASSIGN_OR_RETURN(header.stage, mesh.coordinate(options.stage_dim));
  }
  std::vector<NormReport> reports = {header};
  // By MeshAccess::identity, the index of a mesh's report.
  std::map<const void*, size_t> places;
  for (const DTensor& tensor : tensors) {
    const auto [place, is_new] = places.try_emplace(MeshAccess::identity(tensor.mesh()));
    if (is_new) {
      FUNCOL_RETURN_IF_ERROR(check_within(tensor.mesh(), mesh));
      const uint64_t id = mesh_id(tensor.mesh());
      place->second = std::ranges::find(reports, id, &NormReport::mesh) - reports.begin();
      if (place->second == reports.size()) reports.push_back(header);
      reports[place->second].mesh = id;
    }
    NormReport& report = reports[place->second];
    report.mesh_size = tensor.mesh().size();
    report.is_member = tensor.mesh().contains_this_rank() ? 1 : 0;
    report.tensors =
        Hash(report.tensors).add(state_of(tensor.layout()).hash).add(tensor.dtype()).value();
    if (!counts_here(tensor) || is_dry_run(parent)) continue;
    NormTerm term(options.order, report.term);
    FUNCOL_RETURN_IF_ERROR(read_in_chunks(tensor.to_local(), DType::kFloat64, [&](auto chunk) {
      const StandardArithmetic arithmetic;
      term.add_elements(
          {reinterpret_cast<const double*>(chunk.data()), chunk.size() / sizeof(double)});
    }));
    report.term = term.value();
  }
  return reports;
}

// The term of all tensors on each mesh.
absl::StatusOr<std::map<uint64_t, double>> terms_by_mesh(absl::Span<const NormReport> reports,
                                                         double order) {
  struct Sum {
    const NormReport* first;
    NormTerm term;
    int64_t members = 0;
  };
  std::map<uint64_t, Sum> sums;
  for (const NormReport& report : reports) {
    if (report.options != reports[0].options) {
      return invalid("ranks ", reports[0].rank, " and ", report.rank, " give different options");
    }
    if (report.mesh_size == 0) continue;
    Sum& sum = sums.try_emplace(report.mesh, Sum{&report, NormTerm(order)}).first->second;
    if (report.tensors != sum.first->tensors) {
      return invalid("ranks ", sum.first->rank, " and ", report.rank,
                     " list different tensors on one mesh");
    }
    sum.term.add(report.term);
    sum.members += report.is_member;
  }
  std::map<uint64_t, double> terms;
  for (const auto& [mesh, sum] : sums) {
    if (sum.members != sum.first->mesh_size) {
      return invalid("rank ", sum.first->rank, " lists tensors on a mesh of ", sum.first->mesh_size,
                     " ranks, of which only ", sum.members, " list them");
    }
    terms[mesh] = sum.term.value();
  }
  return terms;
}

// Copies on different slices of a mesh may be summed in different orders.
bool nearly_equal(double left, double right) {
  return left == right || (std::isnan(left) && std::isnan(right)) ||
         std::abs(left - right) <= 1e-9 * std::min(left, right);
}

// The first rank of each stage speaks for the stage, whose other ranks must have the same norm.
absl::StatusOr<double> norm_of_reports(absl::Span<const NormReport> reports, double order) {
  const StandardArithmetic arithmetic;
  FUNCOL_ASSIGN_OR_RETURN(const auto terms, terms_by_mesh(reports, order));
  // By stage, that rank and its list's norm.
  std::map<int64_t, std::pair<int64_t, double>> stages;
  std::set<uint64_t> counted;
  NormTerm total(order);
  for (auto report = reports.begin(); report != reports.end();) {
    const NormReport& header = *report;
    const bool is_first = !stages.contains(header.stage);
    NormTerm own(order);
    for (++report; report != reports.end() && report->rank == header.rank; ++report) {
      own.add(terms.at(report->mesh));
      if (is_first && counted.insert(report->mesh).second) total.add(terms.at(report->mesh));
    }
    const auto [rank, expected] =
        stages.try_emplace(header.stage, header.rank, own.root()).first->second;
    if (nearly_equal(own.root(), expected)) continue;
    return invalid(
        "rank ", rank, "'s tensors have the norm ", expected, ", but rank ", header.rank,
        "'s have ", own.root(),
        "; if they are different pipeline stages, name that mesh dim in options.stage_dim");
  }
  return total.root();
}

absl::StatusOr<Tensor> report_tensor(const DTensorOperandList& list, const DeviceMesh& mesh,
                                     const NormOptions& options, const Call& call) {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<DTensor> tensors, reduced_tensors(list, call));
  const absl::StatusOr<std::vector<NormReport>> reports = own_reports(tensors, mesh, options);
  FUNCOL_RETURN_IF_ERROR(refuse(call, reports.status()));
  const absl::Span<const uint8_t> bytes(reinterpret_cast<const uint8_t*>(reports->data()),
                                        reports->size() * sizeof(NormReport));
  return Tensor::from_values(bytes, {std::ssize(*reports), sizeof(NormReport)});
}

}  // namespace
}  // namespace detail

Future<double> norm(const DTensorOperandList& tensors, const DeviceMesh& mesh,
                    const NormOptions& options, SourceLocation where) {
  using namespace detail;
  const Call call(CallName("norm"), BufferOptions{options.timeout, options.stream}, where);
  MeshCall on_mesh(call);
  on_mesh.enter(mesh);
  if (const absl::Status failure = on_mesh.enter(tensors); !failure.ok()) {
    return Future<double>(on_mesh.refuse(failure));
  }
  if (!mesh.contains_this_rank()) return Future<double>(0.0);
  const absl::StatusOr<Tensor> own = report_tensor(tensors, mesh, options, call);
  if (!own.ok()) return Future<double>(on_mesh.refuse(own.status()));
  const bool dry_run = is_dry_run(MeshAccess::parent(mesh));
  return all_gather_tensor(*own, 0, {mesh, mesh.names()},
                           {.timeout = options.timeout, .uneven = true}, where)
      .then([call, dry_run, order = options.order](const Tensor& all) -> absl::StatusOr<double> {
        if (dry_run) return 0.0;
        std::vector<NormReport> reports(all.shape()[0]);
        std::memcpy(reports.data(), all.data(), all.nbytes());
        const absl::StatusOr<double> result = norm_of_reports(reports, order);
        return result.ok() ? result : refuse(call, result.status());
      });
}

}  // namespace funcol
