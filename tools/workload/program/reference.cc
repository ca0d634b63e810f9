#include "workload/program/reference.h"

#include <utility>
#include <vector>

#include "workload/program/fold.h"

namespace funcol::tools {
namespace {

// A run of columns in a matrix whose number of rows is known.
struct Columns {
  int64_t offset = 0;
  int64_t length = 0;
};

void copy_columns(const Array& from, Columns columns, Array& to, int64_t to_offset, int64_t rows) {
  const int64_t size = element_size(from.dtype);
  const int64_t from_width = from.count() / rows;
  const int64_t to_width = to.count() / rows;
  for (int64_t row = 0; row < rows && columns.length > 0; ++row) {
    std::memcpy(&to.bytes[(row * to_width + to_offset) * size],
                &from.bytes[(row * from_width + columns.offset) * size], columns.length * size);
  }
}

Array take_columns(const Array& from, Columns columns, int64_t rows) {
  Array taken = Array::zeros(from.dtype, {rows, columns.length});
  copy_columns(from, columns, taken, 0, rows);
  return taken;
}

}  // namespace

const Array& Reference::result(int step, int rank, int index) {
  const Recipe& recipe = plan_.role(step, rank).results[index];
  for (const Known& known : known_) {
    if (known.step == step && *known.recipe == recipe) return known.values;
  }
  Array values = compute(step, recipe);
  known_.push_back({step, &recipe, std::move(values)});
  return known_.back().values;
}

void Reference::compute_all() {
  for (int step = 0; step < plan_.step_count(); ++step) {
    for (int rank = 0; rank < plan_.program().mesh.size(); ++rank) {
      const std::vector<Recipe>& recipes = plan_.role(step, rank).results;
      for (int index = 0; index < std::ssize(recipes); ++index) {
        if (!recipes[index].type.meta) result(step, rank, index);
      }
    }
  }
}

Array Reference::compute(int step, const Recipe& recipe) {
  if (recipe.op && recipe.type.bytes() > 0) {
    std::vector<Array> terms;
    terms.reserve(recipe.pieces.size());
    for (const Piece& piece : recipe.pieces)
      terms.push_back(piece_values(step, piece, recipe.rows));
    Array folded = fold(terms, *recipe.op);
    folded.shape = recipe.type.shape;
    return folded;
  }
  Array joined = Array::zeros(recipe.type.dtype, recipe.type.shape);
  if (joined.bytes.empty()) return joined;
  int64_t offset = 0;
  for (const Piece& piece : recipe.pieces) {
    copy_columns(piece_values(step, piece, recipe.rows), {0, piece.length}, joined, offset,
                 recipe.rows);
    offset += piece.length;
  }
  return joined;
}

Array Reference::piece_values(int step, const Piece& piece, int64_t rows) {
  const Input& input = plan_.program().steps[step].parts[piece.rank].inputs[piece.input];
  const Columns columns = {piece.offset, piece.length};
  if (input.link) {
    return take_columns(result(input.link->step, piece.rank, input.link->result), columns, rows);
  }
  Array values = input_values(input, damage_);
  if (values.count() == rows * piece.length) return values;
  return take_columns(values, columns, rows);
}

}  // namespace funcol::tools
