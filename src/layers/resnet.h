#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "layers/block.h"
#include "layers/resnet_unit.h"

namespace sinew {

struct ResNetOptions {
  /// torchvision's name: one of `resnet_architectures()`.
  std::string architecture = "resnet18";
  ResNetNorm norm = ResNetNorm::kBatch;
  /// Whether its children are named 0, 1, 4, 5, 6 and 7, as in an `nn.Sequential`, and not conv1,
  /// bn1 and layer1 to layer4.
  bool numbered = false;
  /// The last stage dilates in place of its stride. torchvision has this from resnet50 on.
  bool dilate_last_stage = false;
};

std::vector<std::string> resnet_architectures();

/// The first convolution, its norm and the pooling, whose activations are the network's largest.
class ResNetStem : public NamedBlock {
 public:
  ResNetStem(const Scope& convolution, const Scope& norm, ResNetNorm kind);
  [[nodiscard]] at::Tensor forward(const at::Tensor& pictures, bool training) const;

 private:
  ResNetUnit unit_;
};

class ResNetBlock : public NamedBlock {
 public:
  /// `path` is the main branch's convolutions. The shortcut has one if the shape changes.
  ResNetBlock(const Scope& scope, const std::vector<UnitShape>& path, ResNetNorm norm);
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, bool training) const;

 private:
  std::vector<std::unique_ptr<ResNetUnit>> path_;
  std::unique_ptr<ResNetUnit> shortcut_;
};

/// torchvision's residual network (He et al., 2016), without its last pooling and its classifier.
class ResNet {
 public:
  /// Fails for an architecture that it does not know, or that cannot dilate.
  ResNet(const Scope& scope, const ResNetOptions& options);

  /// Pictures [N, H, W, 3] to features [N, cells(H), cells(W), channels()], both float32. With
  /// `training`, a `kBatch` norm uses the batch's statistics and updates its running ones.
  at::Tensor operator()(const at::Tensor& pictures, bool training = false) const;

  [[nodiscard]] std::int64_t channels() const { return channels_; }
  [[nodiscard]] std::int64_t cells(std::int64_t pixels) const;

  /// Makes `ParameterSet::initialize` read the parameters from `weights`, a value of
  /// --policy.pretrained_backbone_weights: torchvision's name ("ResNet18_Weights.IMAGENET1K_V1"),
  /// a Hub name, a folder with model.safetensors, or such a file. Fetches and checks them at once.
  void start_from(const std::string& weights);

 private:
  ResNetOptions options_;
  Scope scope_;
  std::int64_t channels_ = 0;
  std::unique_ptr<ResNetStem> stem_;
  std::vector<ResNetBlock> blocks_;
};

/// What config.json may say of `weights`. LeRobot takes only torchvision's names, so any other
/// becomes null, which is harmless: a checkpoint holds the backbone.
std::optional<std::string> backbone_weights_for_lerobot(const std::optional<std::string>& weights);

}  // namespace sinew
