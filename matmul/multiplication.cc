#include "multiplication.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <exception>
#include <functional>
#include <numeric>
#include <utility>

#include "base/lists.h"
#include "base/status.h"
#include "local_product.h"

namespace funcol::detail {
namespace {

constexpr Labels kAllLabels = ~Labels{0};
constexpr Labels kRowLabels = kInnerLabel - 1;

std::string describe_operand(const Value& value) {
  const auto& wrapper = value.piece.wrapper();
  return text(value.piece.dtype(), bracketed(value.shape()),
              wrapper == nullptr ? "" : text(" wrapped as ", quote_name(wrapper->describe())));
}

int64_t count_of(Dims lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), int64_t{1}, std::multiplies());
}

absl::StatusOr<Factor> turned(absl::StatusOr<Factor> factor) {
  if (!factor.ok()) return factor;
  const int last = blocking_of(factor->values) ? -2 : -1;
  FUNCOL_ASSIGN_OR_RETURN(factor->values, factor->values.transpose(last - 1, last));
  return factor;
}

}  // namespace

Multiplication::Multiplication(const Request& request, const ProductOptions& options,
                               const MeshCall& on_mesh, Value input, Value weight,
                               std::optional<Value> bias, std::optional<Value> gradient)
    : request_(request),
      options_(options),
      on_mesh_(on_mesh),
      input_(std::move(input)),
      weight_(std::move(weight)),
      bias_(std::move(bias)),
      gradient_(std::move(gradient)) {}

absl::Status Multiplication::check() {
  FUNCOL_RETURN_IF_ERROR(in_context(unpack_weight()));
  FUNCOL_RETURN_IF_ERROR(in_context(label_dims()));
  FUNCOL_RETURN_IF_ERROR(in_context(label_bias()));
  FUNCOL_RETURN_IF_ERROR(in_context(read_offsets()));
  FUNCOL_RETURN_IF_ERROR(in_context(check_kinds()));
  FUNCOL_RETURN_IF_ERROR(in_context(choose_dtype()));
  sharding_.emplace(input_, weight_, bounds_);
  return absl::OkStatus();
}

bool Multiplication::needs_comparing() const {
  return input_.spread && (request_.form == Form::kGrouped || wrapper_ != nullptr);
}

std::string Multiplication::arguments() const {
  // Without the mesh dims' names, which ranks' views may give differently.
  const auto placed = [](const Value& operand) {
    return text(describe_operand(operand), " as [",
                absl::StrJoin(operand.placements(), ", ", absl::StreamFormatter()), "]");
  };
  return text(
      gradient_ ? text("gradient ", placed(*gradient_), ", ") : "", placed(input_), ", ",
      placed(codes_ ? *codes_ : weight_), bias_ ? text(", bias ", placed(*bias_)) : "",
      request_.form == Form::kGrouped ? text(", offsets ", bracketed(request_.offsets)) : "");
}

absl::Status Multiplication::in_context(const absl::Status& status) const {
  if (status.ok()) return status;
  return with_context(
      status, text(request_.name, " at ", request_.where.file(), ':', request_.where.line()));
}

absl::Status Multiplication::unpack_weight() {
  if (blocking_of(input_.piece) || (gradient_ && blocking_of(gradient_->piece))) {
    return invalid("only the weight can be MXFP8 codes");
  }
  const std::optional<Blocking> blocking = blocking_of(weight_.piece);
  if (!blocking) return absl::OkStatus();
  codes_ = weight_;
  FUNCOL_ASSIGN_OR_RETURN(weight_, weight_without_data(*codes_, *blocking));
  return absl::OkStatus();
}

absl::Status Multiplication::label_dims() {
  const Form form = request_.form;
  const bool batched = form == Form::kBatched;
  const Dims input = input_.shape();
  const Dims weight = weight_.shape();
  weight_.labels = form == Form::kMm ? DimLabels{kInnerLabel, kColumnLabel}
                   : form == Form::kLinear
                       ? DimLabels{kColumnLabel, kInnerLabel}
                       : DimLabels{batched ? kBatchLabel : kExpertLabel, kInnerLabel, kColumnLabel};
  const auto length_of = [&](Labels label) {
    return weight[std::ranges::find(weight_.labels, label) - weight_.labels.begin()];
  };
  if ((form == Form::kLinear ? input.empty() : input.size() != (batched ? 3 : 2)) ||
      weight.size() != weight_.labels.size() || input.back() != length_of(kInnerLabel) ||
      (batched && input[0] != weight[0])) {
    constexpr const char* kNeeded[] = {"[M, K] and [K, N]", "[..., K] and [N, K]",
                                       "[M, K] and [E, K, N]", "[B, M, K] and [B, K, N]"};
    return invalid("the input ", bracketed(input), " and the weight ", bracketed(weight),
                   " are not ", kNeeded[static_cast<int>(form)]);
  }
  for (size_t dim = 0; dim + 1 < input.size(); ++dim) input_.labels.push_back(kRowLabel << dim);
  if (batched) input_.labels[0] = kBatchLabel;
  result_labels_ = input_.labels;
  input_.labels.push_back(kInnerLabel);
  result_labels_.push_back(kColumnLabel);
  result_shape_.assign(input.begin(), input.end());
  result_shape_.back() = length_of(kColumnLabel);
  if (!gradient_) return absl::OkStatus();
  gradient_->labels = result_labels_;
  if (gradient_->shape() == Dims(result_shape_)) return absl::OkStatus();
  return invalid("the gradient is ", bracketed(gradient_->shape()), ", but the result is ",
                 bracketed(result_shape_));
}

absl::Status Multiplication::label_bias() {
  if (!bias_) return absl::OkStatus();
  const Dims bias = bias_->shape();
  bool fits = bias.size() <= (request_.form == Form::kLinear ? 1 : 2);
  for (size_t dim = 0; fits && dim < bias.size(); ++dim) {
    const size_t result_dim = result_shape_.size() - bias.size() + dim;
    const bool whole = bias[dim] == result_shape_[result_dim];
    fits = whole || bias[dim] == 1;
    bias_->labels.push_back(whole ? result_labels_[result_dim] : 0);
  }
  if (fits) return absl::OkStatus();
  return invalid("the bias ", bracketed(bias), " does not fit the result ",
                 bracketed(result_shape_));
}

absl::Status Multiplication::read_offsets() {
  if (request_.form != Form::kGrouped) return absl::OkStatus();
  const Dims offsets = request_.offsets;
  bounds_ = {0};
  bounds_.insert(bounds_.end(), offsets.begin(), offsets.end());
  if (std::ssize(offsets) != weight_.shape()[0]) {
    return invalid("there are ", offsets.size(), " offsets for ", weight_.shape()[0], " matrices");
  }
  if (std::ranges::is_sorted(bounds_) && bounds_.back() <= result_shape_[0])
    return absl::OkStatus();
  return invalid("the offsets ", bracketed(offsets), " do not rise from 0 to at most the input's ",
                 result_shape_[0], " rows");
}

absl::Status Multiplication::check_kinds() {
  // The weight comes first, so that its wrapper is the one that is used.
  std::vector<const Value*> all = {codes_ ? &*codes_ : &weight_, &input_};
  if (bias_) all.push_back(&*bias_);
  if (gradient_) all.push_back(&*gradient_);
  const Value* wrapped = nullptr;
  for (const Value* value : all) {
    const Tensor& piece = value->piece;
    const auto mixes = [&](const Value& other, const char* what) {
      return invalid("the operands have different ", what, ": ", describe_operand(other), " and ",
                     describe_operand(*value));
    };
    if (piece.is_meta())
      return invalid(describe_operand(*value), " is a meta tensor, and has no data");
    if (piece.device() != all[0]->piece.device()) return mixes(*all[0], "devices");
    if (value->spread && value->spread->mesh() != all[0]->spread->mesh()) {
      return mixes(*all[0], "meshes");
    }
    const bool is_bias = bias_ && value == &*bias_;
    if (piece.wrapper() != nullptr) {
      if (wrapped != nullptr && !wrapped->piece.wrapper()->mixes_with(*piece.wrapper())) {
        return mixes(*wrapped, "wrappers");
      }
      if (wrapped == nullptr) wrapped = value;
      // A packed tensor's wrapper knows what a packed form stands for.
      if (!is_bias && !is_multipliable(piece.dtype())) continue;
    }
    if (!is_multipliable(piece.dtype())) {
      return invalid(describe_operand(*value), " is not a float of 16 bits or more");
    }
  }
  if (wrapped != nullptr) wrapper_ = wrapped->piece.wrapper();
  return absl::OkStatus();
}

// The first operand that is not packed gives the result's dtype.
absl::Status Multiplication::choose_dtype() {
  const Value* const weight = &weight_;
  const Value* const bias = bias_ ? &*bias_ : nullptr;
  const Value* typed = nullptr;
  for (const Value* value : std::initializer_list<const Value*>{
           &input_, gradient_ ? &*gradient_ : nullptr, weight, bias}) {
    if (value == nullptr || !is_multipliable(value->piece.dtype())) continue;
    const DType dtype = value->piece.dtype();
    if (typed == nullptr) {
      typed = value;
      dtype_ = dtype;
    }
    if (value == weight || value == bias ? fits_input(dtype, dtype_) : dtype == dtype_) continue;
    return invalid("the operands have different dtypes: ", describe_operand(*typed), " and ",
                   describe_operand(*value));
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> Multiplication::forward() {
  FUNCOL_RETURN_IF_ERROR(in_context(check_block_direction(kInnerLabel)));
  FUNCOL_RETURN_IF_ERROR(in_context(check_whole_blocks(wrapper_.get(), input_.shape().back())));
  const Sharding sharding = sharding_for(input_, kInnerLabel);
  const std::vector<Placement> placements = sharding.place(result_labels_, kAllLabels);
  if (is_outside()) return empty_result(result_shape_, placements);
  FUNCOL_ASSIGN_OR_RETURN(Factor rows, place_rows(input_, sharding));
  FUNCOL_ASSIGN_OR_RETURN(Factor matrix, place_weight(kInnerLabel, sharding));
  FUNCOL_ASSIGN_OR_RETURN(Tensor result, multiply(Product::Pass::kForward, std::move(rows),
                                                  std::move(matrix), sharding));
  if (bias_) FUNCOL_RETURN_IF_ERROR(add_bias(result, placements, sharding));
  return assemble(result, result_shape_, placements);
}

// Only the first term of a Partial result gains the bias, since shares of the bias would be
// rounded.
absl::Status Multiplication::add_bias(Tensor& result, Placements placements,
                                      const Sharding& sharding) {
  FUNCOL_ASSIGN_OR_RETURN(const Factor bias, place(*bias_, sharding));
  if (bias_->spread) {
    FUNCOL_ASSIGN_OR_RETURN(const std::vector<int> coordinate, bias_->spread->mesh().coordinate());
    for (size_t dim = 0; dim < placements.size(); ++dim) {
      if (placements[dim].is_partial() && coordinate[dim] != 0) return absl::OkStatus();
    }
  }
  return in_context(add_into(result, bias.values, options_.stream));
}

absl::StatusOr<Value> Multiplication::input_gradient() {
  FUNCOL_RETURN_IF_ERROR(in_context(check_block_direction(kColumnLabel)));
  const Sharding sharding = sharding_for(*gradient_, kColumnLabel);
  const std::vector<Placement> placements = sharding.place(input_.labels, kAllLabels);
  if (is_outside()) return empty_result(input_.shape(), placements);
  FUNCOL_ASSIGN_OR_RETURN(Factor rows, place_rows(*gradient_, sharding));
  FUNCOL_ASSIGN_OR_RETURN(Factor matrix, place_weight(kColumnLabel, sharding));
  FUNCOL_ASSIGN_OR_RETURN(
      const Tensor result,
      multiply(Product::Pass::kInputGradient, std::move(rows), std::move(matrix), sharding));
  return assemble(result, input_.shape(), placements);
}

absl::StatusOr<Value> Multiplication::weight_gradient() {
  const Sharding sharding = sharding_for(input_, kRowLabels);
  const std::vector<Placement> placements = sharding.place(weight_.labels, kAllLabels);
  if (is_outside()) return empty_result(weight_.shape(), placements);
  FUNCOL_ASSIGN_OR_RETURN(const Factor input, place_rows(input_, sharding));
  FUNCOL_ASSIGN_OR_RETURN(const Factor gradient, place_rows(*gradient_, sharding));
  const bool linear = request_.form == Form::kLinear;
  FUNCOL_ASSIGN_OR_RETURN(Factor left, turned(linear ? gradient : input));
  FUNCOL_ASSIGN_OR_RETURN(const Tensor result,
                          multiply(Product::Pass::kWeightGradient, std::move(left),
                                   linear ? input : gradient, sharding));
  return assemble(result, weight_.shape(), placements);
}

absl::StatusOr<Value> Multiplication::bias_gradient() {
  const std::vector<Placement> placements =
      sharding_->place(bias_->labels, kRowLabels | kColumnLabel);
  if (is_outside()) return empty_result(bias_->shape(), placements);
  FUNCOL_ASSIGN_OR_RETURN(const Factor gradient, place_rows(*gradient_, *sharding_));
  const Labels kept =
      std::accumulate(bias_->labels.begin(), bias_->labels.end(), Labels{0}, std::bit_or());
  Tensor sums = gradient.values.unwrapped();
  for (const int dim : {0, 1}) {
    if ((kept & (dim == 0 ? kRowLabels : kColumnLabel)) != 0) continue;
    absl::StatusOr<Tensor> summed = sum_along(sums, dim, options_.stream);
    FUNCOL_RETURN_IF_ERROR(in_context(summed.status()));
    sums = *std::move(summed);
  }
  return assemble(sums, bias_->shape(), placements);
}

Sharding Multiplication::sharding_for(const Value& summed_in, Labels summed) const {
  Sharding sharding = *sharding_;
  if (wrapper_ != nullptr) {
    sharding.keep_blocks_whole(summed_in, summed, wrapper_->block_length(), !bounds_.empty());
  }
  if (codes_ && summed != kRowLabels && weight_.spread && !place_codes(sharding))
    sharding.leave_whole(summed);
  return sharding;
}

absl::Status Multiplication::check_block_direction(Labels summed) const {
  if (!codes_) return absl::OkStatus();
  const int blocked = blocking_of(codes_->piece)->dim_among(weight_.labels.size());
  const auto needed = std::ranges::find(weight_.labels, summed) - weight_.labels.begin();
  if (blocked == needed) return absl::OkStatus();
  return invalid("the weight's MXFP8 blocks run along dim ", blocked, ", but ",
                 summed == kInnerLabel ? "this product" : "the input's gradient",
                 " needs them along dim ", needed);
}

std::optional<std::vector<Placement>> Multiplication::place_codes(const Sharding& sharding) const {
  const absl::StatusOr<Layout> layout =
      weight_.spread->layout().with_placements(sharding.place(weight_.labels));
  return layout.ok() ? codes_placements(*layout, *blocking_of(codes_->piece)) : std::nullopt;
}

absl::Status Multiplication::move(Value& operand, Placements placements) const {
  if (operand.placements() == placements) return absl::OkStatus();
  // Ranks that disagree might wait for each other in different groups.
  FUNCOL_RETURN_IF_ERROR(on_mesh_.await_agreement());
  FUNCOL_ASSIGN_OR_RETURN(
      operand.spread,
      redistribute(*operand.spread, placements, {options_.timeout, options_.stream}, request_.where)
          .wait_on(options_.stream));
  operand.piece = operand.spread->to_local();
  return absl::OkStatus();
}

absl::StatusOr<Factor> Multiplication::place_weight(Labels summed, const Sharding& sharding) {
  if (codes_ && codes_->spread)
    FUNCOL_RETURN_IF_ERROR(move(*codes_, place_codes(sharding).value()));
  absl::StatusOr<Factor> weight = codes_ ? Factor{codes_->piece} : place(weight_, sharding);
  return weight_.labels.back() == summed ? turned(std::move(weight)) : weight;
}

absl::StatusOr<Factor> Multiplication::place(Value& operand, const Sharding& sharding) const {
  FUNCOL_RETURN_IF_ERROR(move(operand, sharding.place(operand.labels)));
  Factor factor{.values = operand.piece, .is_gradient = gradient_ && &operand == &*gradient_};
  if (wrapper_ == nullptr) return factor;
  FUNCOL_ASSIGN_OR_RETURN(factor.values, without_unused(operand));
  if (operand.spread) {
    FUNCOL_ASSIGN_OR_RETURN(factor.peers, shard_holders(*operand.spread));
  }
  return factor;
}

absl::StatusOr<Tensor> Multiplication::without_unused(const Value& operand) const {
  const Tensor& piece = operand.piece;
  if (bounds_.empty() || !is_multipliable(piece.dtype()) || piece.numel() == 0) return piece;
  // By the global offsets, so that a scale does not depend on the layout.
  const int64_t first = operand.spread ? operand.spread->shard().offset[0] : 0;
  const bool by_expert = operand.labels[0] == kExpertLabel;
  const auto used = [&](int64_t index) {
    const int64_t global = first + index;
    return by_expert ? bounds_[global] < bounds_[global + 1] : global < bounds_.back();
  };
  const int64_t length = piece.shape()[0];
  std::vector<Tensor> runs;
  for (int64_t from = 0, to = 0; from < length; from = to) {
    const bool kept = used(from);
    while (to < length && used(to) == kept) ++to;
    if (kept && to - from == length) return piece;
    FUNCOL_ASSIGN_OR_RETURN(Tensor run, piece.slice(0, from, to));
    if (!kept) {
      FUNCOL_ASSIGN_OR_RETURN(const Tensor zero,
                              Tensor::zeros({}, piece.dtype(), {piece.device(), options_.stream}));
      FUNCOL_ASSIGN_OR_RETURN(run, zero.wrapped(piece.wrapper()).expand(run.shape()));
    }
    runs.push_back(std::move(run));
  }
  return concatenate(runs, 0, options_.stream);
}

absl::StatusOr<Factor> Multiplication::place_rows(Value& operand, const Sharding& sharding) const {
  FUNCOL_ASSIGN_OR_RETURN(Factor factor, place(operand, sharding));
  const Dims shape = factor.values.shape();
  if (shape.size() == 2) return factor;
  FUNCOL_ASSIGN_OR_RETURN(
      factor.values,
      factor.values.reshape({count_of(shape.first(shape.size() - 1)), shape.back()}));
  return factor;
}

absl::StatusOr<Tensor> Multiplication::multiply(Product::Pass pass, Factor left, Factor right,
                                                const Sharding& sharding) const {
  FUNCOL_ASSIGN_OR_RETURN(std::vector<int64_t> bounds, local_bounds(sharding));
  const Product product{pass,   std::move(left), std::move(right), std::move(bounds),
                        dtype_, options_.stream, options_.timeout};
  absl::StatusOr<Tensor> result;
  try {
    result = wrapper_ != nullptr ? wrapper_->multiply(product) : plain_product(product);
  } catch (const std::exception& error) {
    result = absl::UnknownError(error.what());
  } catch (...) {
    result = absl::UnknownError("the wrapper threw");
  }
  FUNCOL_RETURN_IF_ERROR(in_context(result.status()));
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int64_t> shape, shape_of_result(product));
  if (result->shape() == Dims(shape) && result->dtype() == dtype_ && !result->is_meta() &&
      result->device() == product.left.values.device()) {
    return result->unwrapped();
  }
  return in_context(invalid("the wrapper gave ", describe_operand(Value(*result)),
                            result->is_meta() ? " with no data" : "", " on ", result->device(),
                            ", not ", dtype_, bracketed(shape), " on ",
                            product.left.values.device()));
}

// The bounds of this rank's experts or batches, among this rank's rows.
absl::StatusOr<std::vector<int64_t>> Multiplication::local_bounds(const Sharding& sharding) const {
  if (bounds_.empty() && request_.form != Form::kBatched) return bounds_;
  FUNCOL_ASSIGN_OR_RETURN(const ShardExtent rows,
                          own_shard(input_.shape(), sharding.place(input_.labels)));
  std::vector<int64_t> bounds;
  if (request_.form == Form::kBatched) {
    for (int64_t batch = 0; batch <= rows.shape[0]; ++batch)
      bounds.push_back(batch * rows.shape[1]);
    return bounds;
  }
  FUNCOL_ASSIGN_OR_RETURN(const ShardExtent experts,
                          own_shard(weight_.shape(), sharding.place(weight_.labels)));
  const int64_t first = experts.shape[0] == 0 ? 0 : experts.offset[0];
  for (int64_t expert = first; expert <= first + experts.shape[0]; ++expert) {
    bounds.push_back(std::clamp<int64_t>(bounds_[expert] - rows.offset[0], 0, rows.shape[0]));
  }
  return bounds;
}

absl::StatusOr<ShardExtent> Multiplication::own_shard(Dims shape, Placements placements) const {
  if (!input_.spread) {
    return ShardExtent{std::vector<int64_t>(shape.size()), {shape.begin(), shape.end()}};
  }
  FUNCOL_ASSIGN_OR_RETURN(const Layout layout,
                          Layout::create(input_.spread->mesh(), placements, shape));
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int> coordinate, input_.spread->mesh().coordinate());
  return layout.shard(coordinate);
}

absl::StatusOr<Value> Multiplication::assemble(const Tensor& piece, Dims shape,
                                               Placements placements) const {
  FUNCOL_ASSIGN_OR_RETURN(const ShardExtent shard, own_shard(shape, placements));
  FUNCOL_ASSIGN_OR_RETURN(Tensor shaped, piece.reshape(shard.shape));
  if (!input_.spread) return Value(std::move(shaped));
  return spread_result(std::move(shaped), shape, placements);
}

absl::StatusOr<Value> Multiplication::empty_result(Dims shape, Placements placements) const {
  FUNCOL_ASSIGN_OR_RETURN(Tensor kind, Tensor::meta({0}, dtype_, input_.piece.device()));
  return spread_result(std::move(kind), shape, placements);
}

absl::StatusOr<Value> Multiplication::spread_result(Tensor piece, Dims shape,
                                                    Placements placements) const {
  FUNCOL_ASSIGN_OR_RETURN(
      DTensor spread,
      DTensor::from_local(std::move(piece), input_.spread->mesh(), placements,
                          {.shape = std::vector(shape.begin(), shape.end()), .agree = false},
                          request_.where));
  return Value(std::move(spread));
}

}  // namespace funcol::detail
