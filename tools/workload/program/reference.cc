#include "workload/program/reference.h"

#include <vector>

#include "workload/program/fold.h"

namespace funcol::tools {
namespace {

// Takes both arrays as matrices with `rows` rows, and copies the piece's columns to `offset`.
void copy_columns(const Array& from, const Piece& piece, Array& to, int64_t offset, int64_t rows) {
  const int64_t size = element_size(from.dtype);
  const int64_t from_width = from.count() / rows;
  const int64_t to_width = to.count() / rows;
  for (int64_t row = 0; row < rows && piece.length > 0; ++row) {
    std::memcpy(&to.bytes[(row * to_width + offset) * size],
                &from.bytes[(row * from_width + piece.offset) * size], piece.length * size);
  }
}

}  // namespace

const Array& Reference::result(int step, int rank, int index) {
  const Recipe& recipe = plan_.role(step, rank).results[index];
  for (const Known& known : known_) {
    if (known.step == step && *known.recipe == recipe) return known.values;
  }
  known_.push_back({step, &recipe, compute(step, recipe)});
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
  Array block = Array::zeros(recipe.type.dtype, recipe.type.shape);
  if (block.bytes.empty()) return block;
  std::vector<Array> terms;
  int64_t offset = 0;
  for (const Piece& piece : recipe.pieces) {
    const Part& part = plan_.program().steps[step].parts[piece.rank];
    const Input& input = part.inputs[piece.input];
    const Array own = input.link ? Array() : input_values(input, damage_);
    const Array& values =
        input.link ? result(input.link->step, piece.rank, input.link->result) : own;
    copy_columns(values, piece, block, offset, recipe.rows);
    if (recipe.op) {
      terms.push_back(part.premultiplier ? premultiplied(block, *part.premultiplier) : block);
    } else {
      offset += piece.length;
    }
  }
  if (recipe.op) return fold(terms, *recipe.op);
  return block;
}

}  // namespace funcol::tools
