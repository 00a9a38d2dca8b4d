#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

namespace sinew {

/// Memory for large tensors that come and go with every training step. Freed memory is reused,
/// which saves page faults, but is given back rather than let the heap outgrow the most that was
/// ever in use by more than `most_slack`. The C library's heap does neither for long: it returns
/// every large block at once, and small objects strand hundreds of megabytes between the others.
/// Thread-safe.
class TensorHeap {
 public:
  TensorHeap() = default;
  /// Everything must have been released.
  ~TensorHeap();
  TensorHeap(const TensorHeap&) = delete;
  TensorHeap& operator=(const TensorHeap&) = delete;

  /// On a cache line's boundary. Throws std::bad_alloc.
  void* allocate(std::size_t bytes);
  /// False if the memory is not this heap's.
  bool release(void* memory);

  struct Usage {
    std::size_t used = 0;
    std::size_t peak_used = 0;
    /// What it holds of the system's memory now, and all that it has ever asked for.
    std::size_t mapped = 0;
    std::size_t ever_mapped = 0;
  };
  [[nodiscard]] Usage usage() const;
  static std::size_t most_slack(std::size_t peak_used);

 private:
  void grow(std::size_t bytes);
  void add_free(std::byte* start, std::size_t bytes);
  void remove_free(std::byte* start, std::size_t bytes);

  mutable std::mutex mutex_;
  std::unordered_map<void*, std::size_t> used_;
  /// The free ranges, of which no two touch, by address and by size.
  std::map<std::byte*, std::size_t> free_;
  std::set<std::pair<std::size_t, std::byte*>> by_size_;
  Usage usage_;
};

/// From now on large CPU tensors come from one such heap. No other thread may be making tensors.
void use_tensor_heap();

}  // namespace sinew
