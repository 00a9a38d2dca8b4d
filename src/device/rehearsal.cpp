#include "device/rehearsal.h"

#include <ATen/ATen.h>
#include <ATen/ExpandUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <torch/library.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace sinew {
namespace {

/// Smaller tensors, among them the indices and masks that the host reads, get their true values.
constexpr std::size_t kLargeTensorBytes = std::size_t{64} << 10U;

/// A key that LibTorch leaves to others, just above the CPU's. Composite operators count it as a
/// backend, so it sees the `out=` operators that they and the structured ones end in.
constexpr c10::DispatchKey kSkippingKey = c10::DispatchKey::CustomRNGKeyId;

enum class Rehearsed : std::uint8_t { kNothing, kCpu, kCard };
thread_local Rehearsed rehearsed = Rehearsed::kNothing;

class LedgerAllocator final : public c10::Allocator {
 public:
  /// Tensors point to their allocator for as long as they live.
  static LedgerAllocator& instance() {
    static auto* const allocator = new LedgerAllocator;
    return *allocator;
  }

  void install() {
    usual_ = c10::GetCPUAllocator();
    c10::SetCPUAllocator(this);
  }

  void uninstall() const { c10::SetCPUAllocator(usual_); }

  c10::DataPtr allocate(std::size_t bytes) override {
    if (!is_rehearsing() || bytes == 0) return usual_->allocate(bytes);
    void* memory = nullptr;
    if (bytes < kLargeTensorBytes) {
      memory = std::memset(usual_->raw_allocate(bytes), 0, bytes);
    } else {
      memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (memory == MAP_FAILED) throw std::bad_alloc();
    }
    const std::scoped_lock lock(mutex_);
    live_[memory] = {.address = memory, .bytes = static_cast<std::int64_t>(bytes), .made = ++time_};
    return {memory, memory, &release, at::kCPU};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* destination, const void* source, std::size_t bytes) const override {
    default_copy_data(destination, source, bytes);
  }

  std::vector<Allocation> take_allocations() {
    const std::scoped_lock lock(mutex_);
    std::vector<Allocation> all = std::exchange(released_, {});
    for (const auto& [address, allocation] : live_) all.push_back(allocation);
    std::erase_if(all, [this](const Allocation& one) { return one.made <= taken_until_; });
    std::ranges::sort(all, {}, &Allocation::made);
    taken_until_ = time_;
    return all;
  }

  void note_cached(const void* address, std::int64_t budget_bytes) {
    const std::scoped_lock lock(mutex_);
    Allocation& allocation = live_.at(address);
    allocation.made = 0;
    cached_ = {.bytes = cached_.bytes + allocation.bytes, .budget_bytes = budget_bytes};
  }

  Rehearsal::Cached take_cached() { return std::exchange(cached_, {}); }

 private:
  static void release(void* memory) {
    LedgerAllocator& self = instance();
    const std::scoped_lock lock(self.mutex_);
    auto found = self.live_.extract(memory);
    const std::size_t bytes = found.empty() ? 0 : found.mapped().bytes;
    if (!found.empty() && found.mapped().made > self.taken_until_) {
      self.released_.emplace_back(found.mapped()).released = ++self.time_;
    }
    if (bytes < kLargeTensorBytes) {
      self.usual_->raw_deallocate(memory);
    } else {
      munmap(memory, bytes);
    }
  }

  c10::Allocator* usual_ = nullptr;
  std::mutex mutex_;
  std::unordered_map<const void*, Allocation> live_;
  std::vector<Allocation> released_;
  std::int64_t time_ = 0;
  std::int64_t taken_until_ = 0;
  Rehearsal::Cached cached_;
};

/// The arguments of a call, which are the last values of the dispatcher's stack.
class OperatorCall {
 public:
  OperatorCall(const c10::FunctionSchema& schema, const torch::jit::Stack& stack)
      : schema_(&schema), values_(torch::jit::last(stack, schema.arguments().size())) {}

  const c10::IValue& operator[](std::string_view name) const {
    return values_[schema_->argumentIndexWithName(name).value_or(values_.size())];
  }
  [[nodiscard]] at::Tensor tensor(std::string_view name) const {
    return (*this)[name].isTensor() ? (*this)[name].toTensor() : at::Tensor();
  }
  [[nodiscard]] at::Tensor like(std::string_view name) const {
    return tensor(name).defined() ? at::empty_like(tensor(name)) : at::Tensor();
  }

  [[nodiscard]] bool is_large() const {
    return std::ranges::any_of(values_, [](const c10::IValue& value) {
      return value.isTensor() && value.toTensor().defined() &&
             value.toTensor().nbytes() >= kLargeTensorBytes;
    });
  }

  /// The tensors that it writes to and returns, provided that they have their sizes already.
  [[nodiscard]] std::vector<at::Tensor> destinations() const {
    std::vector<at::Tensor> written;
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const c10::AliasInfo* alias = schema_->arguments()[i].alias_info();
      if (alias == nullptr || !alias->isWrite()) continue;
      if (!values_[i].isTensor() || values_[i].toTensor().numel() == 0) return {};
      written.push_back(values_[i].toTensor());
    }
    if (written.size() != schema_->returns().size()) return {};
    return written;
  }

 private:
  const c10::FunctionSchema* schema_;
  c10::ArrayRef<c10::IValue> values_;
};

using Results = std::vector<at::Tensor>;

/// A norm's statistics are too small to count, and its backward pass, which alone reads them, is as
/// large and so left out too.
Results of_norm(const OperatorCall& call) {
  return {call.like("input"), at::empty({1}), at::empty({1})};
}

Results of_layer_backward(const OperatorCall& call) {
  const at::Tensor weight = call.tensor("weight");
  const c10::List<bool> is_wanted = call["output_mask"].toBoolList();
  return {is_wanted[0] ? call.like("input") : at::Tensor(),
          is_wanted[1] ? call.like("weight") : at::Tensor(),
          is_wanted[2] ? weight.new_empty({weight.size(0)}) : at::Tensor()};
}

Results of_convolution(const OperatorCall& call) {
  TORCH_CHECK(!call["transposed"].toBool(), "a transposed convolution cannot be rehearsed");
  const at::Tensor input = call.tensor("input");
  const at::Tensor weight = call.tensor("weight");
  std::vector<std::int64_t> sizes{input.size(0), weight.size(0)};
  for (std::int64_t axis = 2; axis < input.dim(); ++axis) {
    const auto along = [&](std::string_view name) {
      const std::vector<std::int64_t> values = call[name].toIntVector();
      return values[(axis - 2) % std::ssize(values)];
    };
    const std::int64_t reach = along("dilation") * (weight.size(axis) - 1);
    sizes.push_back(((input.size(axis) + (2 * along("padding")) - reach - 1) / along("stride")) +
                    1);
  }
  return {at::empty(sizes, input.options(), input.suggest_memory_format())};
}

Results of_selection(const OperatorCall& call) {
  const at::Tensor table = call.tensor("self");
  std::vector<std::int64_t> sizes = table.sizes().vec();
  sizes[at::maybe_wrap_dim(call["dim"].toInt(), table.dim())] = call.tensor("index").numel();
  return {table.new_empty(sizes)};
}

Results of_choice(const OperatorCall& call) {
  const at::Tensor one = call.tensor("self");
  const at::Tensor other = call.tensor("other");
  return {at::empty(
      at::infer_size(call.tensor("condition").sizes(), at::infer_size(one.sizes(), other.sizes())),
      at::result_type(one, other))};
}

/// A check such as `isfinite().all()` passes, at every size: nobody may have computed its operand.
Results of_check(const OperatorCall& /*call*/) { return {at::ones({}, at::kBool)}; }

Results of_attention(const OperatorCall& call) {
  return {call.like("query"), at::empty(call.tensor("query").sizes().slice(0, 3))};
}

Results of_attention_backward(const OperatorCall& call) {
  return {call.like("query"), call.like("key"), call.like("value")};
}

/// The costly operators that allocate their results and compute them in one call. One that is
/// missing here is simply computed.
const std::map<std::string, Results (*)(const OperatorCall&)>& result_makers() {
  static const std::map<std::string, Results (*)(const OperatorCall&)> makers{
      {"aten::copy_", [](const OperatorCall& call) { return Results{call.tensor("self")}; }},
      {"aten::all", of_check},
      {"aten::convolution", of_convolution},
      {"aten::convolution_backward", of_layer_backward},
      {"aten::native_batch_norm", of_norm},
      {"aten::native_batch_norm_backward", of_layer_backward},
      {"aten::native_group_norm", of_norm},
      {"aten::native_group_norm_backward", of_layer_backward},
      {"aten::native_layer_norm", of_norm},
      {"aten::native_layer_norm_backward", of_layer_backward},
      {"aten::index_select", of_selection},
      {"aten::where.self", of_choice},
      {"aten::_scaled_dot_product_flash_attention_for_cpu", of_attention},
      {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", of_attention_backward}};
  return makers;
}

void skip_if_large(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  const OperatorCall call(op.schema(), *stack);
  const auto maker = result_makers().find(c10::toString(op.operator_name()));
  Results results;
  if (maker != result_makers().end() && (call.is_large() || maker->second == of_check)) {
    results = maker->second(call);
  } else if (call.is_large() && !op.hasTag(at::Tag::inplace_view)) {
    results = call.destinations();
  }
  if (results.empty()) {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kSkippingKey),
                       stack);
    return;
  }
  torch::jit::drop(*stack, op.schema().arguments().size());
  stack->insert(stack->end(), results.begin(), results.end());
}

struct SkippingKernels {
  SkippingKernels() {
    any.fallback(torch::CppFunction::makeFromBoxedFunction<&skip_if_large>());
    for (const auto& [name, maker] : result_makers()) {
      named.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&skip_if_large>());
    }
  }

  torch::Library any{torch::Library::IMPL, "_", kSkippingKey, __FILE__, __LINE__};
  torch::Library named{torch::Library::IMPL, "aten", kSkippingKey, __FILE__, __LINE__};
};

}  // namespace

Rehearsal::Rehearsal(bool is_for_card) : skips_operators_(kSkippingKey) {
  TORCH_CHECK(!is_rehearsing(), "rehearsals do not nest");
  static const SkippingKernels kernels;
  LedgerAllocator::instance().install();
  rehearsed = is_for_card ? Rehearsed::kCard : Rehearsed::kCpu;
}

Rehearsal::~Rehearsal() {
  rehearsed = Rehearsed::kNothing;
  LedgerAllocator::instance().uninstall();
  take_allocations();
  take_cached();
}

std::vector<Allocation> Rehearsal::take_allocations() {
  return LedgerAllocator::instance().take_allocations();
}

void Rehearsal::note_cached(const void* address, std::int64_t budget_bytes) {
  LedgerAllocator::instance().note_cached(address, budget_bytes);
}

Rehearsal::Cached Rehearsal::take_cached() { return LedgerAllocator::instance().take_cached(); }

bool is_rehearsing() { return rehearsed != Rehearsed::kNothing; }

bool is_rehearsing_for_card() { return rehearsed == Rehearsed::kCard; }

}  // namespace sinew
