#include "workload/layouts/layout_reference.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "workload/float_format.h"
#include "workload/layouts/geometry.h"
#include "workload/program/fold.h"

namespace funcol::tools {
namespace {

template <class Function>
Array map_scalars(const Array& array, DType dtype, Function function) {
  Array result = Array::zeros(dtype, array.shape);
  for (int64_t index = 0, count = array.scalar_count(); index < count; ++index) {
    result.set_bits(index, function(array.bits(index)));
  }
  return result;
}

// Whatever is narrower than float64 passes through float32, and so may round twice.
uint64_t round_to(double value, DType dtype) {
  constexpr FloatFormat kSingle = float_format(DType::kFloat32);
  if (element_size(dtype) == 2) value = decode_float(encode_float(value, kSingle), kSingle);
  return encode_float(value, float_format(dtype));
}

Array cast_to(const Array& term, DType dtype) {
  if (dtype == term.dtype) return term;
  return map_scalars(term, dtype, [&](uint64_t bits) {
    return round_to(decode_float(bits, float_format(term.dtype)), dtype);
  });
}

// A double has so many more bits than a float that rounding its quotient gives the float's.
uint64_t summand(uint64_t bits, DType dtype, int places, bool first) {
  if (dtype == DType::kBool) return bits;
  if (is_real(dtype)) return round_to(decode_float(bits, float_format(dtype)) / places, dtype);
  const absl::int128 value = integer_value(bits, dtype);
  return static_cast<uint64_t>(value / places + (first ? value % places : 0));
}

// One of `places` terms that reduce to `value`.
Array term_of(const Array& value, ReduceOp op, int places, bool first) {
  const DType dtype = value.dtype;
  if (op == ReduceOp::kSum) {
    return map_scalars(value, dtype, [&](uint64_t bits) {
      return summand(bits, scalar_dtype(dtype), places, first);
    });
  }
  if (first || (op != ReduceOp::kProduct && op != ReduceOp::kBitXor)) return value;
  Array identity = Array::zeros(dtype, value.shape);
  const uint64_t one = is_inexact(dtype) ? float_format(dtype).one() : 1;
  for (int64_t index = 0; op == ReduceOp::kProduct && index < value.count(); ++index) {
    identity.set_bits(index * scalars_in(dtype), one);
  }
  return identity;
}

// Casts, folds, and then spreads, on one mesh.
std::vector<Array> terms_after(Placements from, const std::vector<Array>& terms,
                               const Stage& stage) {
  const MeshSpec& mesh = stage.mesh;
  const std::vector<int> old_dims = partial_dims(from);
  const std::vector<int> new_dims = partial_dims(stage.placements);
  std::vector<int> kept_dims;
  std::ranges::set_difference(new_dims, stage.spread, std::back_inserter(kept_dims));
  std::vector<Array> result(places_along(mesh, new_dims));
  // Each rank here stands for its place along the Partial dims.
  for (const int kept : mesh.ranks_along(mesh.ranks[0], kept_dims)) {
    std::vector<Array> folded;
    for (const int rank : mesh.ranks_along(kept, stage.folded)) {
      folded.push_back(cast_to(terms[place_along(mesh, old_dims, rank)], stage.dtype));
    }
    const Array value =
        stage.folded.empty() ? std::move(folded[0]) : fold(folded, from[stage.folded[0]].op());
    for (const int rank : mesh.ranks_along(kept, stage.spread)) {
      result[place_along(mesh, new_dims, rank)] =
          stage.spread.empty() ? value
                               : term_of(value, stage.placements[stage.spread[0]].op(),
                                         places_along(mesh, stage.spread), /*first=*/rank == kept);
    }
  }
  return result;
}

std::vector<Array> terms_from_whole(const std::vector<Array>& whole, Stage stage) {
  stage.folded.clear();
  return terms_after(std::vector<Placement>(stage.placements.size()), whole, stage);
}

// The one global tensor that the terms of `stage` fold into, as `dtype`.
std::vector<Array> whole_of(const std::vector<Array>& terms, const Stage& stage, DType dtype) {
  return terms_after(stage.placements, terms,
                     {.dtype = dtype,
                      .mesh = stage.mesh,
                      .placements = std::vector<Placement>(stage.placements.size()),
                      .folded = partial_dims(stage.placements)});
}

}  // namespace

std::vector<Array> first_terms(const LayoutProgram& program, Damage damage) {
  const Array stacked = input_values(program.terms(), damage);
  std::vector<Array> terms(stacked.shape[0], Array::zeros(program.dtype, program.shape));
  auto next = stacked.bytes.begin();
  for (Array& term : terms) {
    std::copy_n(next, term.bytes.size(), term.bytes.begin());
    next += std::ssize(term.bytes);
  }
  return terms;
}

LayoutReference::LayoutReference(const LayoutProgram& program, const std::vector<Stage>& stages,
                                 Damage damage)
    : program_(program), stages_(stages), terms_(stages.size()) {
  terms_[0] = first_terms(program, damage);
  if (program.steps[0].call == LayoutCall::kDistribute) {
    terms_[0] = terms_from_whole(terms_[0], stages[0]);
  }
  for (size_t step = 1; step < stages.size(); ++step) {
    const int input = program.steps[step].input;
    const Stage& from = stages[input];
    const Stage& to = stages[step];
    // A checkpoint is cast only as it is loaded.
    const DType folded_as = program.steps[step].saves() ? from.dtype : to.dtype;
    terms_[step] = to.leaves_mesh ? terms_from_whole(whole_of(terms_[input], from, folded_as), to)
                                  : terms_after(from.placements, terms_[input], to);
  }
}

Array LayoutReference::local(int step, int rank) const {
  const Stage& stage = stages_[step];
  if (!stage.mesh.contains(rank)) return Array::zeros(stage.dtype, shape_outside(program_.shape));
  return cut(terms_[step][place_along(stage.mesh, partial_dims(stage.placements), rank)],
             piece_at(program_.shape, stage.placements, stage.mesh, rank));
}

}  // namespace funcol::tools
