#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace sinew {

/// What no computation reveals. What a card can compute is found by trying: see probes.h.
struct CardProperties {
  /// "NVIDIA H100 80GB HBM3".
  std::string name;
  /// Whether bf16, if it works at all, is no faster than fp32.
  bool emulates_bf16 = false;
  /// Whether `Card::record` may be called.
  bool has_graphs = false;
};

/// All that Sinew needs of an accelerator beyond ATen's operators. Work for a card is queued, and
/// done in order while the host goes on.
class Card {
 public:
  /// A place in the queue.
  struct Fence {
    /// Whether the card has done all work before it.
    std::function<bool()> is_passed;
    std::function<void()> wait;
  };
  /// Queues recorded work again, on the same memory.
  using Replay = std::function<void()>;

  Card() = default;
  Card(const Card&) = delete;
  Card& operator=(const Card&) = delete;
  virtual ~Card() = default;

  [[nodiscard]] virtual c10::Device device() const = 0;
  [[nodiscard]] virtual const CardProperties& properties() const = 0;
  /// What new tensors could take.
  [[nodiscard]] virtual std::int64_t free_bytes() const = 0;
  /// The most that tensors have held at once.
  [[nodiscard]] virtual std::int64_t peak_bytes() const = 0;
  /// Has `peak_bytes` start again from what is held now. False if the card cannot.
  virtual bool restart_peak() { return false; }

  /// Uninitialised host memory that the card copies from and to without the host's help. It is not
  /// reused while such a copy is queued.
  virtual at::Tensor allocate_pinned(at::IntArrayRef sizes, at::ScalarType type) = 0;
  /// A copy of a pinned tensor. It may overtake queued work, and later work waits for it.
  virtual at::Tensor upload(const at::Tensor& pinned) = 0;
  virtual Fence fence() = 0;
  /// Calls `rehearse`, whose work is done, so that libraries can set themselves up. Then calls
  /// `work`, whose work is only recorded. No tensor that `work` allocates may be used after it.
  virtual Replay record(const std::function<void()>& /*rehearse*/,
                        const std::function<void()>& /*work*/) {
    TORCH_CHECK(false, properties().name, " has no graphs");
  }
};

/// Makes a card known, in place of any earlier one for its device.
Card& add_card(std::unique_ptr<Card> card);

/// Null for the CPU.
Card* card_of(c10::Device device);

/// The known card whose device has this name, such as "cuda:0", or null.
Card* card_named(std::string_view name);

}  // namespace sinew
