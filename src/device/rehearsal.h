#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>
#include <limits>
#include <vector>

namespace sinew {

/// The memory of one tensor. Time counts allocations and releases.
struct Allocation {
  static constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();

  const void* address = nullptr;
  std::int64_t bytes = 0;
  std::int64_t made = 0;
  std::int64_t released = kNever;
};

/// Runs code for the memory that it would take, at next to no cost in time or memory. While it
/// lives, this thread's new CPU tensors are zeros on pages that the system has yet to provide, and
/// arithmetic on all but small ones is left out. Shapes are right, and values mean nothing.
///
/// No other thread may make tensors while one begins or ends.
class Rehearsal {
 public:
  /// `is_for_card` takes the operators and types that a card would, as far as the CPU has them.
  explicit Rehearsal(bool is_for_card);
  ~Rehearsal();
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  /// Those that were made since the last call, in order.
  static std::vector<Allocation> take_allocations();
  /// A cache calls this with memory of its own that it will keep for every sample of a run.
  static void note_cached(const void* address, std::int64_t budget_bytes);
  struct Cached {
    std::int64_t bytes = 0;
    std::int64_t budget_bytes = 0;
  };
  /// What was noted since the last call. It is not among the allocations.
  static Cached take_cached();

 private:
  c10::impl::IncludeDispatchKeyGuard skips_operators_;
};

/// Code that computes on raw pointers, or writes files, must ask this.
bool is_rehearsing();
bool is_rehearsing_for_card();

}  // namespace sinew
