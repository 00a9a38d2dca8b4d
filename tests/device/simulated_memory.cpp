#include "device/simulated_memory.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <atomic>
#include <bit>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

namespace sinew::test::simulated {
namespace {

using Work = std::vector<std::function<void()>>;

/// NaN in every floating type.
constexpr int kSpoiled = 0xFF;

std::atomic<std::int64_t> waits = 0;
Work* recording = nullptr;

struct Block {
  explicit Block(std::size_t size) : bytes(size), memory(c10::alloc_cpu(size + 1)) { spoil(); }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { c10::free_cpu(memory); }

  void spoil() const { std::memset(memory, kSpoiled, bytes); }

  std::size_t bytes;
  void* memory;
};

/// Freed blocks that a graph may still name.
struct Quarantine {
  std::mutex mutex;
  std::vector<std::unique_ptr<Block>> blocks;
};
std::weak_ptr<Quarantine> current_quarantine;

void free_block(void* context) {
  std::unique_ptr<Block> block(static_cast<Block*>(context));
  if (const auto quarantine = current_quarantine.lock()) {
    block->spoil();
    const std::scoped_lock lock(quarantine->mutex);
    quarantine->blocks.push_back(std::move(block));
  }
}

void* toggle_mark(const void* address) {
  return std::bit_cast<void*>(std::bit_cast<std::uint64_t>(address) ^ kAddressMark);
}

struct MarkingAllocator final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    auto* block = new Block(bytes);
    return {toggle_mark(block->memory), block, free_block, kDevice};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(toggle_mark(to), toggle_mark(from), bytes);
  }
} allocator;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

/// Like Ascend's cards, it has no float64.
at::ScalarType checked_type(std::optional<at::ScalarType> type) {
  TORCH_CHECK(type != at::kDouble, "the simulated card has no float64");
  return type.value_or(at::kFloat);
}

at::Tensor new_empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                     std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
                     std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, kKeys, checked_type(type), format);
}

at::Tensor new_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                       std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                       std::optional<at::Device> /*device*/, std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, kKeys, checked_type(type));
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): the signature is LibTorch's.
/// It keeps no values, as only results are resized.
const at::Tensor& resize(const at::Tensor& tensor, at::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> format) {
  if (tensor.sizes() == sizes) return tensor;
  const at::Tensor fresh = at::empty(sizes, tensor.options(), format);
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, fresh.strides(), 0);
  return tensor;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (from.is_cpu() || to.is_cpu()) {
    TORCH_CHECK(recording == nullptr, "a graph holds a copy between the host and the card");
    if (!non_blocking) note_wait("a blocking copy");
  }
  enqueue([source = host_alias(from), target = host_alias(to)] { target.copy_(source); });
  return to;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", new_empty);
  library.impl("empty_strided", new_strided);
  library.impl("resize_", resize);
  library.impl("_copy_from", copy_from);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("unfold", at::native::unfold);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

}  // namespace

at::Tensor host_alias(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_cpu()) return tensor;
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), tensor.scalar_type());
  return at::from_blob(toggle_mark(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(),
                       tensor.scalar_type());
}

void enqueue(const std::function<void()>& work) {
  work();
  keep_for_replay(work);
}

void keep_for_replay(std::function<void()> work) {
  if (recording != nullptr) recording->push_back(std::move(work));
}

void note_wait(const std::string& cause) {
  TORCH_CHECK(recording == nullptr, "the host waits for the card inside a graph, in ", cause);
  ++waits;
}

std::int64_t wait_count() { return waits; }

std::function<void()> record(const std::function<void()>& work) {
  auto quarantine = current_quarantine.lock();
  if (quarantine == nullptr) current_quarantine = quarantine = std::make_shared<Quarantine>();
  Work recorded;
  {
    const std::unique_ptr<Work, void (*)(Work*)> guard(recording = &recorded,
                                                       [](Work*) { recording = nullptr; });
    work();
  }
  return [quarantine, recorded = std::move(recorded)] {
    for (const auto& piece : recorded) piece();
  };
}

}  // namespace sinew::test::simulated
