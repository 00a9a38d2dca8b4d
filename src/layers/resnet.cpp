#include "layers/resnet.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "layers/resnet_weights.h"

namespace sinew {
namespace {

constexpr std::int64_t kStemChannels = 64;
constexpr std::int64_t kBottleneckExpansion = 4;
constexpr std::int64_t kFirstStageNumber = 4;

struct ResNetLayout {
  std::string_view name;
  bool has_bottlenecks;
  std::array<std::int64_t, 4> depths;
};

constexpr std::array<ResNetLayout, 5> kResNetLayouts{{
    {"resnet18", false, {2, 2, 2, 2}},
    {"resnet34", false, {3, 4, 6, 3}},
    {"resnet50", true, {3, 4, 6, 3}},
    {"resnet101", true, {3, 4, 23, 3}},
    {"resnet152", true, {3, 8, 36, 3}},
}};

const ResNetLayout& layout_of(const ResNetOptions& options) {
  const auto* layout = std::ranges::find(kResNetLayouts, options.architecture, &ResNetLayout::name);
  if (layout == kResNetLayouts.end()) {
    fail("vision_backbone is '{}'. Use one of: {}.", options.architecture,
         fmt::join(resnet_architectures(), ", "));
  }
  if (options.dilate_last_stage && !layout->has_bottlenecks) {
    fail(
        "replace_final_stride_with_dilation does not work with {}, here or in LeRobot. Turn it "
        "off, or use --policy.vision_backbone=resnet50.",
        options.architecture);
  }
  return *layout;
}

/// The convolutions of a block whose 3 x 3 one has the shape `core`, but for its inputs.
std::vector<UnitShape> block_path(const UnitShape& core, bool is_bottleneck) {
  const std::int64_t width = core.outputs;
  if (!is_bottleneck) return {core, {.inputs = width, .outputs = width}};
  return {{.inputs = core.inputs, .outputs = width, .kernel = 1},
          {.inputs = width, .outputs = width, .stride = core.stride, .dilation = core.dilation},
          {.inputs = width, .outputs = width * kBottleneckExpansion, .kernel = 1}};
}

/// From "0.weight" to "conv1.weight", and from "4.0.bn1.bias" to "layer1.0.bn1.bias".
std::string unnumbered(const std::string& name) {
  const std::int64_t child = name.front() - '0';
  if (child == 0) return "conv1" + name.substr(1);
  if (child == 1) return "bn1" + name.substr(1);
  return fmt::format("layer{}{}", child - kFirstStageNumber + 1, name.substr(1));
}

}  // namespace

std::vector<std::string> resnet_architectures() {
  std::vector<std::string> names;
  names.reserve(kResNetLayouts.size());
  for (const ResNetLayout& layout : kResNetLayouts) names.emplace_back(layout.name);
  return names;
}

ResNetStem::ResNetStem(const Scope& convolution, const Scope& norm, ResNetNorm kind)
    : NamedBlock(convolution),
      unit_(convolution, norm, {.inputs = 3, .outputs = kStemChannels, .kernel = 7, .stride = 2},
            kind) {}

at::Tensor ResNetStem::forward(const at::Tensor& pictures, bool training) const {
  return kernels::max_pool(unit_(pictures, training, {.relu = true}));
}

ResNetBlock::ResNetBlock(const Scope& scope, const std::vector<UnitShape>& path, ResNetNorm norm)
    : NamedBlock(scope) {
  UnitShape whole{.inputs = path.front().inputs, .outputs = path.back().outputs, .kernel = 1};
  for (const UnitShape& shape : path) {
    const std::size_t number = path_.size() + 1;
    path_.push_back(std::make_unique<ResNetUnit>(scope / fmt::format("conv{}", number),
                                                 scope / fmt::format("bn{}", number), shape, norm));
    whole.stride *= shape.stride;
  }
  if (whole.stride != 1 || whole.inputs != whole.outputs) {
    shortcut_ =
        std::make_unique<ResNetUnit>(scope / "downsample.0", scope / "downsample.1", whole, norm);
  }
}

at::Tensor ResNetBlock::forward(const at::Tensor& x, bool training) const {
  at::Tensor y = x;
  for (std::size_t i = 0; i + 1 < path_.size(); ++i) y = (*path_[i])(y, training, {.relu = true});
  const at::Tensor residual = shortcut_ ? (*shortcut_)(x, training, {}) : x;
  return (*path_.back())(y, training, {.residual = residual, .relu = true});
}

ResNet::ResNet(const Scope& scope, const ResNetOptions& options)
    : options_(options), scope_(scope), channels_(kStemChannels) {
  const ResNetLayout& layout = layout_of(options);
  stem_ = std::make_unique<ResNetStem>(scope / (options.numbered ? "0" : "conv1"),
                                       scope / (options.numbered ? "1" : "bn1"), options.norm);
  for (std::int64_t stage = 0, width = kStemChannels; stage < 4; ++stage, width *= 2) {
    const Scope stage_scope = options.numbered ? scope / (kFirstStageNumber + stage)
                                               : scope / fmt::format("layer{}", stage + 1);
    const bool dilates = stage == 3 && options.dilate_last_stage;
    for (std::int64_t i = 0; i < layout.depths.at(stage); ++i) {
      const std::vector<UnitShape> path =
          block_path({.inputs = channels_,
                      .outputs = width,
                      .stride = i == 0 && stage > 0 && !dilates ? 2 : 1,
                      .dilation = i > 0 && dilates ? 2 : 1},
                     layout.has_bottlenecks);
      blocks_.emplace_back(stage_scope / i, path, options.norm);
      channels_ = path.back().outputs;
    }
  }
}

at::Tensor ResNet::operator()(const at::Tensor& pictures, bool training) const {
  at::Tensor x = run_block(*stem_, pictures, training);
  for (const ResNetBlock& block : blocks_) x = run_block(block, x, training);
  return x;
}

std::int64_t ResNet::cells(std::int64_t pixels) const {
  const std::int64_t stride = options_.dilate_last_stage ? 16 : 32;
  return (pixels + stride - 1) / stride;
}

void ResNet::start_from(const std::string& weights) {
  if (options_.norm == ResNetNorm::kGroup) {
    fail(
        "Pretrained backbone weights were trained with batch norm, and group norm would ruin them. "
        "Pass --policy.pretrained_backbone_weights=null or --policy.use_group_norm=false.");
  }
  std::map<std::string, Parameter*> by_name;
  for (Parameter& parameter : scope_.set().all()) {
    if (!parameter.name.starts_with(scope_.prefix())) continue;
    const std::string name = parameter.name.substr(scope_.prefix().size());
    by_name[options_.numbered ? unnumbered(name) : name] = &parameter;
  }
  initialize_from_resnet_file(locate_resnet_weights(weights, options_.architecture),
                              options_.architecture, by_name);
}

}  // namespace sinew
