#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace sinew {

struct BlockInfo {
  /// The prefix of its parameters' names, ending in a dot.
  std::string name;
  /// Its place in `BlockSet::all()`.
  std::size_t index = 0;
  bool is_recomputed = false;
};

enum class BlockPass : std::uint8_t { kForward, kRecomputation, kBackward };

struct BlockCall {
  const BlockInfo& block;
  BlockPass pass;
  /// After a forward pass: whether any of its results requires a gradient.
  bool expects_backward = false;
};

/// Hears of every pass through a block.
///
/// - Every run has a forward pass, also without gradients, and also for a block that runs again.
/// - A run has one backward pass if a gradient reaches any of its results, be the block frozen or
///   its inputs constant, and otherwise none. Backward passes come in the reverse order of the
///   runs.
/// - A recomputation lies within its backward pass. No other passes overlap.
/// - `after` a backward pass, the run has computed all its gradients, but the last ones have not
///   yet been added to the parameters' own. Use hooks on the parameters to learn of that.
/// - On a card, backward passes and recomputations are reported from autograd's thread.
/// - A pass that throws gets no `after`.
class BlockObserver {
 public:
  BlockObserver() = default;
  BlockObserver(const BlockObserver&) = delete;
  BlockObserver& operator=(const BlockObserver&) = delete;
  virtual ~BlockObserver() = default;

  virtual void before(const BlockCall& call) = 0;
  virtual void after(const BlockCall& call) = 0;
};

/// A model's blocks, in the order of their construction, and what happens around them.
class BlockSet {
 public:
  /// The reference stays valid as long as the set.
  const BlockInfo& declare(std::string name);
  [[nodiscard]] const std::deque<BlockInfo>& all() const { return blocks_; }
  [[nodiscard]] std::vector<std::string> names() const;

  /// The blocks whose index is a multiple of `stride` will keep only their inputs, and be run again
  /// for their backward pass. With 0, none will.
  void recompute_every(std::int64_t stride);

  /// Observers hear `before` in the order in which they were added, and `after` in reverse. Add and
  /// remove them between steps.
  void add_observer(BlockObserver& observer) { observers_.push_back(&observer); }
  void remove_observer(BlockObserver& observer) { std::erase(observers_, &observer); }
  [[nodiscard]] bool is_observed() const { return !observers_.empty(); }
  void tell_before(const BlockCall& call) const;
  void tell_after(const BlockCall& call) const;

 private:
  std::deque<BlockInfo> blocks_;
  std::vector<BlockObserver*> observers_;
};

}  // namespace sinew
