#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace sinew {

/// A collective that is under way. Its tensors must be left alone until `wait` has returned.
class Pending {
 public:
  Pending() = default;
  explicit Pending(std::function<void()> wait) : wait_(std::move(wait)) {}

  /// On a card it is the current stream that waits, and not the host. Later calls do nothing.
  void wait();

 private:
  std::function<void()> wait_;
};

/// What this rank has handed to collectives so far, and how long the host has waited for them.
struct Traffic {
  std::int64_t calls = 0;
  std::int64_t all_reduce_bytes = 0;
  /// Of the whole tensor: the input of one, and the output of the other.
  std::int64_t reduce_scatter_bytes = 0;
  std::int64_t all_gather_bytes = 0;
  std::int64_t other_bytes = 0;
  double wait_s = 0;
};

/// The processes of a job. Every rank must make the same calls in the same order. Tensors are
/// contiguous, and on the CPU or this rank's card. A rank that dies or hangs ends the others with
/// an error that names it, so no call waits for ever.
class World {
 public:
  /// This process alone, whose collectives cost nothing.
  World();
  /// See connection.h.
  class Connection;
  explicit World(std::unique_ptr<Connection> connection);
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  /// Among the ranks of this node.
  [[nodiscard]] int local_rank() const;
  [[nodiscard]] int local_size() const;
  /// The one that logs, and writes what only one should.
  [[nodiscard]] bool is_leader() const { return rank() == 0; }

  /// Sums in place. Every rank gets the same bits.
  [[nodiscard]] Pending all_reduce(const at::Tensor& values) const;
  /// `whole` has `size()` parts of the size of `part`. Rank r gets the sum of everybody's part r.
  /// Here and in `all_gather`, `part` may be a view of this rank's own part of `whole`.
  [[nodiscard]] Pending reduce_scatter(const at::Tensor& part, const at::Tensor& whole) const;
  [[nodiscard]] Pending all_gather(const at::Tensor& whole, const at::Tensor& part) const;
  [[nodiscard]] Pending broadcast(const at::Tensor& values, int from) const;

  /// Everybody's text, by rank. This and the calls below are made by the host, which waits.
  [[nodiscard]] std::vector<std::string> exchange(std::string_view text) const;
  [[nodiscard]] bool any(bool condition) const;
  void barrier() const;
  /// Fails on all ranks alike unless all give the same values. The message names the ranks and the
  /// keys that differ, and `what` they are: "flags".
  void require_same(std::string_view what, const Json& values) const;

  /// Calls `compute` on the leader alone, and gives its text to all.
  [[nodiscard]] std::string from_leader(const std::function<std::string()>& compute) const;

  /// A signal to one rank reaches the others a moment later. Once the ranks have agreed to stop,
  /// each calls this, which makes `stop_requested` true at once.
  void spread_stop() const;

  /// No collective: any thread of a rank other than the leader may call it at any time.
  void tell_leader(std::string_view text) const;
  /// What the leader has been told since the last call.
  [[nodiscard]] std::vector<std::string> take_notices() const;

  [[nodiscard]] Traffic traffic() const;

 private:
  std::unique_ptr<Connection> connection_;
};

/// The job that this process has joined, or else this process alone.
const World& world();

}  // namespace sinew
