#include "device/tensor_heap.h"

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <new>
#include <vector>

#include "device/huge_pages.h"

namespace sinew {
namespace {

constexpr std::size_t kCacheLineBytes = 64;
constexpr std::size_t kLeastHeapTensor = std::size_t{32} << 10U;
constexpr std::size_t kLeastGrowth = 16 * kHugePage;

constexpr std::size_t multiple_above(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

/// The whole huge pages within a range, which may be none.
std::pair<std::byte*, std::size_t> huge_pages_within(void* start, std::size_t bytes) {
  if (std::align(kHugePage, kHugePage, start, bytes) == nullptr) return {};
  return {static_cast<std::byte*>(start), bytes / kHugePage * kHugePage};
}

std::byte* map_huge_pages(std::size_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  // The highest part is the likeliest to adjoin the last mapping, as the system works downwards.
  auto* first = static_cast<std::byte*>(mapping);
  std::byte* start = huge_pages_within(first + 1, 2 * kHugePage).first;
  munmap(first, start - first);
  if (start < first + kHugePage) munmap(start + bytes, first + kHugePage - start);
  ask_for_huge_pages(start, bytes);
  return start;
}

class HeapAllocator final : public c10::Allocator {
 public:
  /// Never destroyed, since tensors may outlive any other object.
  static HeapAllocator& instance() {
    static auto* const allocator = new HeapAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes < kLeastHeapTensor) return usual_->allocate(bytes);
    void* memory = heap_.allocate(bytes);
    c10::profiledCPUMemoryReporter().New(memory, bytes);
    return {memory, memory, &release, c10::DeviceType::CPU};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* destination, const void* source, std::size_t bytes) const override {
    default_copy_data(destination, source, bytes);
  }

 private:
  static void release(void* memory) {
    if (instance().heap_.release(memory)) {
      c10::profiledCPUMemoryReporter().Delete(memory);
    } else {
      instance().usual_->raw_deallocate(memory);
    }
  }

  c10::Allocator* usual_ = c10::GetDefaultCPUAllocator();
  TensorHeap heap_;
};

}  // namespace

TensorHeap::~TensorHeap() {
  for (const auto& [start, bytes] : free_) munmap(start, bytes);
}

std::size_t TensorHeap::most_slack(std::size_t peak_used) {
  constexpr std::size_t kShare = 16;
  return (peak_used / kShare) + kLeastGrowth;
}

void TensorHeap::add_free(std::byte* start, std::size_t bytes) {
  if (bytes == 0) return;
  if (const auto after = free_.find(start + bytes); after != free_.end()) {
    bytes += after->second;
    remove_free(after->first, after->second);
  }
  if (const auto next = free_.lower_bound(start); next != free_.begin()) {
    const auto [earlier, size] = *std::prev(next);
    if (earlier + size == start) {
      remove_free(earlier, size);
      start = earlier;
      bytes += size;
    }
  }
  free_[start] = bytes;
  by_size_.emplace(bytes, start);
}

void TensorHeap::remove_free(std::byte* start, std::size_t bytes) {
  free_.erase(start);
  by_size_.erase({bytes, start});
}

// The smallest ranges go first, so that what stays suits ever more requests.
void TensorHeap::grow(std::size_t bytes) {
  const std::size_t growth = std::max(multiple_above(bytes, kHugePage), kLeastGrowth);
  const std::size_t peak = std::max(usage_.peak_used, usage_.used + bytes);
  const std::vector ranges(by_size_.lower_bound({kHugePage, nullptr}), by_size_.end());
  for (const auto& [size, start] : ranges) {
    if (usage_.mapped + growth <= peak + most_slack(peak)) break;
    const auto [pages, page_bytes] = huge_pages_within(start, size);
    if (page_bytes == 0 || munmap(pages, page_bytes) != 0) continue;
    usage_.mapped -= page_bytes;
    remove_free(start, size);
    add_free(start, pages - start);
    add_free(pages + page_bytes, (start + size) - (pages + page_bytes));
  }
  add_free(map_huge_pages(growth), growth);
  usage_.mapped += growth;
  usage_.ever_mapped += growth;
}

void* TensorHeap::allocate(std::size_t bytes) {
  // An odd number of lines keeps tensors of one size out of each other's sets in the cache.
  bytes = multiple_above(bytes, 2 * kCacheLineBytes) + kCacheLineBytes;
  const std::scoped_lock lock(mutex_);
  if (by_size_.empty() || by_size_.rbegin()->first < bytes) grow(bytes);
  const auto [size, start] = *by_size_.lower_bound({bytes, nullptr});
  remove_free(start, size);
  // From the top, so that the rest adjoins the next mapping.
  add_free(start, size - bytes);
  std::byte* memory = start + (size - bytes);
  used_[memory] = bytes;
  usage_.used += bytes;
  usage_.peak_used = std::max(usage_.peak_used, usage_.used);
  return memory;
}

bool TensorHeap::release(void* memory) {
  const std::scoped_lock lock(mutex_);
  const auto found = used_.extract(memory);
  if (found.empty()) return false;
  usage_.used -= found.mapped();
  add_free(static_cast<std::byte*>(memory), found.mapped());
  return true;
}

TensorHeap::Usage TensorHeap::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

void use_tensor_heap() { c10::SetCPUAllocator(&HeapAllocator::instance()); }

}  // namespace sinew
