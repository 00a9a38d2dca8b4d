#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "layers/parameters.h"
#include "parallel/units.h"

namespace sinew {

/// What this rank holds of a tensor: consecutive values, in row-major order.
struct Piece {
  std::string name;
  /// Of the whole tensor.
  Shape shape;
  /// The index of the first value.
  std::int64_t begin = 0;
  /// One axis, perhaps empty, on the device. It is the live memory, which never moves, and needs no
  /// gradient. A frozen weight may have a 16-bit type that holds it exactly.
  at::Tensor values;
  /// Whether every rank holds all of it. Otherwise the ranks' pieces hold each value once.
  bool is_replicated = true;
};

/// A model's training over the ranks of `world()`. Unless a call says otherwise, every rank must
/// make it at the same point. One rank under ddp is left exactly as it would be without this.
class Sharding final : public Peers {
 public:
  /// Spreads `parameters`, which then own the result. Call it before they are loaded, so that each
  /// tensor is cut as it is read, or else afterwards.
  static Sharding& spread(ParameterSet& parameters, const ParallelOptions& options);
  /// The one that `spread` made. Without one, it spreads them for ddp.
  static Sharding& of(ParameterSet& parameters);

  ~Sharding() override;

  [[nodiscard]] ParallelMode mode() const;
  /// Whether it is one rank under ddp.
  [[nodiscard]] bool is_idle() const;

  /// What this rank keeps of a loaded parameter; of one that trains, what it updates. No
  /// collective.
  [[nodiscard]] Piece piece(const Parameter& parameter) const;
  /// Of every loaded parameter, buffers too, in their order.
  [[nodiscard]] std::vector<Piece> pieces() const;
  /// Makes the model compute with what the pieces of trained weights hold now.
  void publish_weights();

  /// Runs `work`, in which each rank may call the policy without gradients as often as it likes.
  /// Under fsdp, ranks that are done serve the others, so `work` must make no collective of its
  /// own, not even `World::any`.
  void run_apart(const std::function<void()>& work);

  /// One forward and backward pass: `forward` returns the scalar to differentiate, or an undefined
  /// tensor if this rank has no sample. Ranks may take different paths through the model.
  void run_pass(const std::function<at::Tensor()>& forward, bool is_last);

  /// After the last pass, the tensor whose `grad()` is the sum over ranks and passes: the
  /// parameter's own value where that is replicated, and else its piece's. No collective.
  [[nodiscard]] at::Tensor updated_tensor(const Parameter& parameter) const;
  /// Parts of those gradients, such that all ranks' together hold each value once. None if it is
  /// idle. No collective.
  [[nodiscard]] std::vector<at::Tensor> own_gradients() const;
  /// Frees the gradients, and publishes the weights that the optimizer has changed.
  void end_step();

  /// For an optimizer that needs whole matrices of sharded parameters. `input` gives a tensor like
  /// the piece of each of `parameters`, by index. Unless that is empty here, `use` is then given
  /// all ranks' inputs together, in the parameter's shape.
  void gather_each(const std::vector<const Parameter*>& parameters,
                   const std::function<at::Tensor(std::size_t)>& input,
                   const std::function<void(std::size_t, const at::Tensor&)>& use) const;

  void adopt(JoinedParameters& joined) override;
  void finish_loading() override;
  at::Tensor lend(const JoinedParameters& joined, WeightReader read) override;
  [[nodiscard]] bool shares_batches() const override;
  void sum_over_batch(const Parameter& owner, const at::Tensor& values) override;

 private:
  class State;

  Sharding(ParameterSet& parameters, const ParallelOptions& options);

  std::unique_ptr<State> state_;
};

}  // namespace sinew
