#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <vector>

namespace sinew {

/// Temporal ensembling (Zhao et al., 2023), for one episode. A chunk is predicted at every step,
/// and a step's action is the mean of all predictions for it, of which number i, oldest first, has
/// the weight exp(-coefficient * i).
class TemporalEnsemble {
 public:
  explicit TemporalEnsemble(double coefficient);

  /// Takes this step's chunk [rows, A], and gives this step's action.
  std::vector<float> next_action(const at::Tensor& chunk);

 private:
  struct Pending {
    std::vector<double> mean;
    /// The sum of the weights so far, as a multiple of the latest. A sum of the weights themselves
    /// would overflow in a long chunk.
    double relative_weight = 0;
  };

  /// Of one weight to the next.
  double ratio_;
  std::deque<Pending> steps_;
};

}  // namespace sinew
