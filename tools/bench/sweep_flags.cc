#include "bench/sweep_flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cmath>

#include "base/dtype_dispatch.h"
#include "base/status.h"

namespace funcol::tools::bench {
namespace {

using detail::invalid;

constexpr double kMaxBytes = 0x1p40;
constexpr size_t kMaxSizes = 10000;

// The values that a flag names, in nccl-tests' spelling or else in funcol's, which `parse` reads.
template <class Value, size_t kCount>
absl::StatusOr<std::vector<Value>> choose(const std::array<Value, kCount>& all,
                                          absl::StatusOr<Value> (*parse)(std::string_view),
                                          std::string_view name) {
  if (name == "all") return std::vector(all.begin(), all.end());
  for (const Value value : all) {
    if (name == nccl_name(value)) return std::vector{value};
  }
  FUNCOL_ASSIGN_OR_RETURN(const Value value, parse(name));
  return std::vector{value};
}

absl::StatusOr<std::vector<int>> choose_roots(const std::string& text, int ranks) {
  int chosen = 0;
  const bool all = text == "all" || text == "-1";
  if (!all && (!absl::SimpleAtoi(text, &chosen) || chosen < 0 || chosen >= ranks)) {
    return invalid("-r takes a rank from 0 to ", ranks - 1, " or all, not \"", text, '"');
  }
  std::vector<int> roots;
  for (int root = 0; root < ranks; ++root) {
    if (all || root == chosen) roots.push_back(root);
  }
  return roots;
}

absl::StatusOr<Collective> parse_collective(std::string_view name) {
  if (name == "alltoall") return Collective::kAllToAllSingle;
  const auto found = std::ranges::find(kCollectiveTable, name, &CollectiveTraits::bench_name);
  if (!name.empty() && found != kCollectiveTable.end()) {
    return static_cast<Collective>(found - kCollectiveTable.begin());
  }
  return invalid("unknown collective \"", name, "\"; the names are ", collective_names());
}

absl::StatusOr<std::vector<int64_t>> choose_sizes(const SweepFlags& sweep) {
  FUNCOL_ASSIGN_OR_RETURN(const int64_t first, parse_size("-b", sweep.min_bytes));
  FUNCOL_ASSIGN_OR_RETURN(const int64_t last, parse_size("-e", sweep.max_bytes));
  FUNCOL_ASSIGN_OR_RETURN(const int64_t step, parse_size("-i", sweep.step_bytes));
  const int64_t factor = sweep.step_factor;
  if (first > last) return invalid("-b ", sweep.min_bytes, " is larger than -e ", sweep.max_bytes);
  if (factor < 1) return invalid("-f must be at least 1, not ", factor);
  if (factor > 1 && first == 0) return invalid("-f cannot multiply a -b of 0");
  if (factor == 1 && step == 0) return invalid("-i must not be 0");

  std::vector<int64_t> sizes = {first};
  while (sizes.back() <= (factor > 1 ? last / factor : last - step)) {
    if (sizes.size() == kMaxSizes) {
      return invalid("that is over ", kMaxSizes, " sizes; give a larger -i, or -f");
    }
    sizes.push_back(factor > 1 ? sizes.back() * factor : sizes.back() + step);
  }
  return sizes;
}

// A point for each dtype and op, still without its size and root.
absl::StatusOr<std::vector<SweepPoint>> choose_kinds(const SweepFlags& sweep, int ranks) {
  FUNCOL_ASSIGN_OR_RETURN(const Collective collective, parse_collective(sweep.collective));
  FUNCOL_ASSIGN_OR_RETURN(const auto dtypes, choose(detail::kAllDTypes, parse_dtype, sweep.dtype));
  FUNCOL_ASSIGN_OR_RETURN(auto ops, choose(detail::kAllReduceOps, parse_reduce_op, sweep.op));
  const bool reduces = has(collective, CollectiveTraits::kReduces);
  if (!reduces) ops = {ReduceOp::kSum};

  std::vector<SweepPoint> kinds;
  absl::Status refusal;
  for (const DType dtype : dtypes) {
    if (is_complex(dtype)) {
      refusal =
          invalid("-d takes no complex dtype; time ", detail::scalar_dtype(dtype), " instead");
      continue;
    }
    for (const ReduceOp op : ops) {
      refusal = reduces ? check_reduction(dtype, op) : absl::OkStatus();
      if (!refusal.ok()) continue;
      kinds.push_back({.collective = collective,
                       .ranks = ranks,
                       .dtype = dtype,
                       .op = op,
                       .native = sweep.native});
    }
  }
  if (kinds.empty()) return refusal;
  return kinds;
}

}  // namespace

void add_sweep_flags(CLI::App& parser, SweepFlags& sweep) {
  parser.add_option("-b,--minbytes", sweep.min_bytes, "Smallest size; K, M, G are binary");
  parser.add_option("-e,--maxbytes", sweep.max_bytes, "Largest size");
  parser.add_option("-i,--stepbytes", sweep.step_bytes, "Added from one size to the next");
  parser.add_option("-f,--stepfactor", sweep.step_factor, "Multiplies sizes, in place of -i");
  parser.add_option("-d,--datatype", sweep.dtype, "A dtype, such as half or int32, or all");
  parser.add_option("-o,--op", sweep.op, "sum, avg, prod, min, max, band, bor, bxor or all");
  parser.add_option("-r,--root", sweep.root, "The root of a rooted collective, or all");
}

std::string collective_names() {
  std::string names;
  for (const CollectiveTraits& row : kCollectiveTable) {
    if (!row.bench_name.empty()) names.append(names.empty() ? "" : ", ").append(row.bench_name);
  }
  return names;
}

absl::StatusOr<int64_t> parse_size(const char* flag, const std::string& text) {
  // Three spellings for each power of 1024.
  constexpr std::array<std::string_view, 15> kUnits = {
      "", "b", "b", "k", "kb", "kib", "m", "mb", "mib", "g", "gb", "gib", "t", "tb", "tib"};
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto unit = std::ranges::find(kUnits, absl::AsciiStrToLower(text.substr(digits)));
  double number = 0;
  if (unit == kUnits.end() || !absl::SimpleAtod(text.substr(0, digits), &number)) {
    return invalid(flag, ": \"", text, "\" is not a size such as 64, 8K or 1.5M");
  }
  const double bytes = std::ldexp(number, 10 * ((unit - kUnits.begin()) / 3));
  if (bytes > kMaxBytes) return invalid(flag, ": ", text, " is over the limit of 1T");
  return static_cast<int64_t>(bytes);
}

absl::StatusOr<std::vector<SweepPoint>> sweep_points(const SweepFlags& sweep, int ranks) {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<SweepPoint> kinds, choose_kinds(sweep, ranks));
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, choose_sizes(sweep));
  FUNCOL_ASSIGN_OR_RETURN(std::vector<int> roots, choose_roots(sweep.root, ranks));
  if (!kinds.front().rooted()) roots = {0};
  std::vector<SweepPoint> points;
  for (SweepPoint point : kinds) {
    for (const int root : roots) {
      point.root = root;
      for (const int64_t size : sizes) {
        point.set_size(size);
        points.push_back(point);
      }
    }
  }
  return points;
}

std::string_view nccl_name(DType dtype) {
  if (dtype == DType::kFloat16) return "half";
  if (dtype == DType::kFloat32) return "float";
  if (dtype == DType::kFloat64) return "double";
  if (dtype == DType::kFloat8E4M3) return "f8e4m3";
  if (dtype == DType::kFloat8E5M2) return "f8e5m2";
  return to_string(dtype);
}

std::string_view nccl_name(ReduceOp op) {
  return op == ReduceOp::kProduct ? "prod" : to_string(op);
}

}  // namespace funcol::tools::bench
