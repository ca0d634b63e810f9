#include "ops/inputs.h"

#include <algorithm>
#include <iterator>

#include "base/status.h"
#include "runtime/group_handle.h"

namespace funcol {
namespace {

template <class T>
detail::Ref<detail::Completion> source_of(const Future<T>& future) {
  const auto& source = detail::WorkAccess::completion(detail::FutureAccess::work(future));
  return source ? source : source_of(Future<T>(detail::empty_work_error()));
}

}  // namespace

Operand::Operand(const Future<Tensor>& future) : source_(source_of(future)) {}

Operand::Operand(absl::StatusOr<Tensor> tensor) {
  if (tensor.ok()) {
    tensor_ = *std::move(tensor);
  } else {
    source_ = source_of(Future<Tensor>(std::move(tensor)));
  }
}

OperandList::OperandList(const Future<std::vector<Tensor>>& future) : source_(source_of(future)) {}

namespace detail {

Inputs::Inputs(OperandList&& list)
    : operands_(std::make_move_iterator(list.operands_.begin()),
                std::make_move_iterator(list.operands_.end())),
      list_(std::move(list.source_)) {
  const auto is_future = [](const Operand& operand) { return static_cast<bool>(operand.source_); };
  has_futures_ = list_ || std::ranges::any_of(operands_, is_future);
}

Operand Inputs::item_of(const Future<std::vector<Tensor>>& list, size_t item) {
  Operand operand{Tensor()};
  operand.source_ = source_of(list);
  operand.item_ = static_cast<uint32_t>(item);
  return operand;
}

[[gnu::noinline]] const Tensor& Inputs::from_future(size_t index) const {
  if (list_) return (*listed())[index];
  const Operand& operand = operands_[index];
  return operand.source_ ? *shaped(operand) : operand.tensor_;
}

void Inputs::for_each_source(absl::FunctionRef<void(const Source&)> visit) const {
  const auto shaped_early = [](const Ref<Completion>& future) {
    return !future || static_cast<const ResultMeta&>(*future).shapes_known;
  };
  if (!shaped_early(list_)) return visit({nullptr, false, list_.get(), std::nullopt});
  for (size_t index = 0; index < size(); ++index) {
    if (list_) {
      visit({&(*this)[index], false, list_.get(), index});
      continue;
    }
    const Operand& operand = operands_[index];
    visit({shaped_early(operand.source_) ? &(*this)[index] : nullptr, operand.tensor_.is_borrowed(),
           operand.source_.get(), operand.item_.value_or(0)});
  }
}

template <class Visit>
void Inputs::for_each_future(Visit visit) const {
  if (!has_futures_) return;
  if (list_) visit(*list_);
  for (const Operand& operand : operands_) {
    if (operand.source_) visit(*operand.source_);
  }
}

absl::Status Inputs::failure() const {
  absl::Status first;
  for_each_future([&](const Completion& source) {
    if (source.ready()) first.Update(source.status());
  });
  return first;
}

bool Inputs::settled() const {
  if (!has_futures_) return true;
  if (list_) return list_->ready() || list_->enqueued();
  for (; arrived_ < operands_.size(); ++arrived_) {
    const Completion* source = operands_[arrived_].source_.get();
    if (source == nullptr) continue;
    if (source->ready()) {
      if (!source->status().ok()) return true;
    } else if (!source->enqueued()) {
      return some_failed_ != nullptr && some_failed_->load();
    }
  }
  return true;
}

bool Inputs::shapes_known() const {
  if (!has_futures_) return true;
  if (list_) return listed() != nullptr;
  return std::all_of(operands_.begin(), operands_.end(), [](const Operand& operand) {
    return !operand.source_ || shaped(operand) != nullptr;
  });
}

std::optional<DType> Inputs::dtype() const {
  if (list_ && listed() == nullptr) return static_cast<const ResultMeta&>(*list_).dtype;
  std::optional<DType> common;
  for (size_t index = 0; index < size(); ++index) {
    const bool unshaped = !list_ && operands_[index].source_ && shaped(operands_[index]) == nullptr;
    const std::optional<DType> dtype =
        unshaped ? static_cast<const ResultMeta&>(*operands_[index].source_).dtype
                 : (*this)[index].dtype;
    if (!dtype || (common && common != dtype)) return std::nullopt;
    common = dtype;
  }
  return common;
}

bool Inputs::held_alone() const {
  if (has_futures_) return true;
  if (operands_.empty()) return false;
  const TensorState& first = (*this)[0];
  // Relaxed: the answer only paces callers.
  return first.shares.load(std::memory_order_relaxed) == 1 && first.memory &&
         first.memory->exclusive();
}

std::optional<Device> Inputs::device() const {
  if (shapes_known()) return size() == 0 ? Device::cpu() : (*this)[0].device;
  // A call's future is the host's if it says so, or if it knows its dtype and has no launch.
  bool on_host = true;
  const bool dtype_known = dtype().has_value();
  for_each_future([&](const Completion& source) {
    const auto& known = static_cast<const ResultMeta&>(source);
    on_host &= known.on_host || ((dtype_known || known.shapes_known) && source.launch() == nullptr);
  });
  // A continuation's future has no launch either. It gives its dtype by finishing, which it may
  // have done since the first look, so the shaped operands are looked at last.
  if (shapes_known()) return device();
  for (const Operand& operand : operands_) {
    const Tensor* tensor = operand.source_ ? shaped(operand) : nullptr;
    on_host &= tensor == nullptr || tensor->device().is_cpu();
  }
  return on_host ? std::optional(Device::cpu()) : std::nullopt;
}

void Inputs::for_each_pending(absl::FunctionRef<void(Completion&)> visit) const {
  for_each_future([&](Completion& source) {
    if (!source.ready()) visit(source);
  });
}

void Inputs::for_each_memory(absl::FunctionRef<void(Memory&)> visit) const {
  const auto visit_tensor = [&](const Tensor* tensor) {
    if (tensor != nullptr && !tensor->is_meta()) visit(*state_of(*tensor).memory);
  };
  // A future that was enqueued may fail between the two tests, which leaves it no value.
  if (const auto* list = list_ && has_value(*list_) ? listed() : nullptr) {
    for (const Tensor& tensor : *list) visit_tensor(&tensor);
  }
  for (const Operand& operand : operands_) {
    if (!operand.source_) {
      visit_tensor(&operand.tensor_);
    } else if (has_value(*operand.source_)) {
      visit_tensor(shaped(operand));
    }
  }
}

void Inputs::drop_storage() {
  absl::InlinedVector<Operand, 1> metas;
  const size_t known = shapes_known() ? size() : 0;
  for (size_t index = 0; index < known; ++index) {
    metas.emplace_back(meta_like((*this)[index]));
  }
  operands_ = std::move(metas);
  list_ = {};
  has_futures_ = false;
}

void Inputs::wake_when_settled(const KeepAlive& keep_alive) {
  if (operands_.size() > 1) some_failed_ = std::make_shared<std::atomic<bool>>(false);
  for_each_future([&](Completion& source) {
    if (some_failed_ != nullptr && !keep_alive.engine().inherited()) {
      source.on_ready([failed = some_failed_, &source] {
        if (!source.status().ok()) failed->store(true);
      });
    }
    keep_alive.wake_after(source);
  });
}

std::string Inputs::describe() const {
  if (!shapes_known()) return failure().ok() ? "a pending operand" : "a failed operand";
  std::string described;
  for (size_t index = 0; index < size(); ++index) {
    // A message shows only part of a long list.
    const std::string label = size() > 8 ? text("#", index, " ") : "";
    described += text(index == 0 ? "" : ", ", label, detail::describe((*this)[index]));
  }
  return described;
}

}  // namespace detail
}  // namespace funcol
