#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "base/json.h"
#include "base/random.h"
#include "data/options.h"

namespace sinew {

/// The transforms that `tfs` stands for. Null means LeRobot's defaults, and a dotted key, such as
/// `hue.weight`, changes one value of them.
Json chosen_transforms(const Json& tfs);

/// LeRobot's image augmentation: each picture gets a few transforms, drawn by weight without
/// replacement, each with parameters drawn from its ranges.
class Augmentation {
 public:
  using Transform = std::function<void(const at::Tensor&, Random&)>;

  /// If enabled, fails on a type or argument that it does not implement.
  explicit Augmentation(const ImageTransformOptions& options);

  [[nodiscard]] bool is_active() const { return count_ > 0; }
  /// In place, on a contiguous uint8 [height, width, 3].
  void apply(const at::Tensor& picture, Random& random) const;

 private:
  std::vector<Transform> transforms_;
  std::vector<double> weights_;
  std::int64_t count_ = 0;
  bool random_order_;
};

}  // namespace sinew
