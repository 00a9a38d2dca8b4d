// The network's numbers are compared with torchvision's through ACT and Diffusion Policy.

#include "layers/resnet.h"

#include <ATen/ATen.h>

#include "formats/safetensors.h"
#include "support/formula.h"
#include "support/support.h"

namespace sinew::test {
namespace {

void load_from_formula(ParameterSet& parameters, WeightUse use) {
  parameters.load(
      [](const Parameter& parameter, const at::Tensor& value) {
        value.copy_(formula_weight(parameter.name, parameter.shape));
      },
      use);
}

/// A folder like timm's, with a classifier and without batch counters.
const fs::path& pretrained_resnet() {
  static const TemporaryFolder folder;
  if (fs::exists(folder / "model.safetensors")) return folder.path();
  ParameterSet parameters;
  const ResNet network(Scope(parameters), {.norm = ResNetNorm::kFrozenBatch});
  load_from_formula(parameters, WeightUse::kTraining);
  NamedTensors tensors = parameters.values();
  tensors["fc.bias"] = at::zeros({1000});
  write_safetensors(folder / "model.safetensors", tensors);
  return folder.path();
}

TEST(ResNet, StartsFromAFolderUnderNumberedNames) {
  const CapturedLog log;
  ParameterSet parameters;
  ResNet network(Scope(parameters) / "eye", {.numbered = true});
  network.start_from(pretrained_resnet());
  parameters.initialize(0, WeightUse::kTraining);
  const NamedTensors values = parameters.values();
  for (const auto& [ours, theirs] : {std::pair{"eye.0.weight", "conv1.weight"},
                                     {"eye.1.running_var", "bn1.running_var"},
                                     {"eye.7.0.downsample.1.bias", "layer4.0.downsample.1.bias"}}) {
    EXPECT_TRUE(values.at(ours).equal(formula_weight(theirs, values.at(ours).sizes()))) << ours;
  }
  EXPECT_EQ(network(at::zeros({1, 33, 64, 3})).sizes(),
            at::IntArrayRef({1, network.cells(33), network.cells(64), network.channels()}));
}

TEST(ResNet, RefusesOtherWeights) {
  const auto starting = [](const ResNetOptions& options, const std::string& weights) {
    return [options, weights] {
      ParameterSet parameters;
      ResNet(Scope(parameters), options).start_from(weights);
    };
  };
  EXPECT_TRUE(fails_with(starting({.architecture = "resnet34"}, pretrained_resnet()),
                         {"not torchvision's resnet34", "layer1.2"}));
  EXPECT_TRUE(fails_with(starting({.architecture = "resnet50"}, "ResNet18_Weights.IMAGENET1K_V1"),
                         {"ResNet50_Weights.IMAGENET1K_V2"}));
  EXPECT_TRUE(fails_with(starting({.norm = ResNetNorm::kGroup}, pretrained_resnet()), {"null"}));
  EXPECT_TRUE(fails_with(starting({}, fixture("act/cameras/config.json")), {"no pickles"}));
  EXPECT_TRUE(fails_with(starting({.architecture = "vgg16"}, ""), {"resnet18"}));
}

TEST(ResNet, OnlyTorchvisionsNamesAreSavedForLeRobot) {
  EXPECT_EQ(backbone_weights_for_lerobot("ResNet34_Weights.DEFAULT"), "ResNet34_Weights.DEFAULT");
  EXPECT_EQ(backbone_weights_for_lerobot("timm/resnet18.a1_in1k"), std::nullopt);
}

TEST(ResNet, AFrozenOneFollowsChangesToItsWeights) {
  ParameterSet parameters;
  const ResNet network(Scope(parameters), {.norm = ResNetNorm::kFrozenBatch});
  parameters.freeze("");
  load_from_formula(parameters, WeightUse::kTraining);
  const at::Tensor pictures = formula_values("pictures", {1, 20, 20, 3});
  const at::Tensor before = network(pictures);
  parameters.values().at("bn1.weight").mul_(2);
  const at::Tensor after = network(pictures);
  EXPECT_FALSE(close(after, before, 1e-2));
  const ScopedSpeedups plain({.all = false});
  EXPECT_TRUE(close(after, network(pictures), 1e-4));
}

TEST(ResNet, ReducedPrecisionStaysCloseAndIsUsed) {
  const at::Tensor pictures = formula_values("pictures", {1, 48, 40, 3});
  const auto features_in = [&](Precision precision) {
    ParameterSet parameters;
    const ResNet network(Scope(parameters), {});
    parameters.place({.precision = precision});
    load_from_formula(parameters, WeightUse::kInference);
    return network(pictures).flatten();
  };
  const at::Tensor exact = features_in(Precision::kFp32);
  for (const Precision precision : {Precision::kBf16, Precision::kInt8}) {
    const at::Tensor features = features_in(precision);
    EXPECT_GT(at::cosine_similarity(features, exact, 0).item<double>(), 0.999);
    EXPECT_FALSE(close(features, exact, 1e-4));
  }
}

}  // namespace
}  // namespace sinew::test
