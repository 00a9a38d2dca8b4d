#pragma once

#include <ATen/ATen.h>

#include <map>
#include <memory>
#include <string>

#include "layers/parameters.h"
#include "policies/policy_features.h"
#include "support/formula.h"
#include "support/tiny_pi05.h"

// The cases of tools/fixtures/make_diffusion.py, and what LeRobot computed in them.
namespace sinew::test {

/// A checkpoint with LeRobot's config.json and processors, and the formula's weights.
class DiffusionCase {
 public:
  /// Made once, and not to be changed.
  static const DiffusionCase& named(const std::string& name) {
    static std::map<std::string, DiffusionCase> cases;
    return cases.try_emplace(name, name).first->second;
  }

  explicit DiffusionCase(const std::string& name)
      : name_(name), config_(read_json(fixture("diffusion/configs.json")).at(name)) {
    const CapturedLog log;
    Json settings = config_;
    for (const char* key : {"type", "device", "pretrained_path", "pretrained_revision"})
      settings.erase(key);
    settings.emplace("use_separate_rgb_encoder_per_camera", false);
    settings["normalization_mapping"] = Json::object();
    const auto policy =
        plan_policy({.type = "diffusion", .settings = settings}, {}, {.features = features()})
            ->build(PolicyUse::kTraining, 0);
    NamedTensors weights = policy->parameters().values();
    for (auto& [key, value] : weights) {
      if (!key.ends_with("pos_grid")) value = formula_weight(key, value.sizes());
    }
    fs::copy(fixture("diffusion/processors"), path());
    write_json(path() / "config.json", config_);
    write_safetensors(path() / "model.safetensors", weights);
  }

  [[nodiscard]] const fs::path& path() const { return folder_.path(); }

  [[nodiscard]] Features features() const {
    Features all = features_from_json(config_["input_features"], name_);
    all.push_back(features_from_json(config_["output_features"], name_).front());
    return all;
  }

  [[nodiscard]] std::unique_ptr<Policy> load(PolicyUse use, Json settings = Json::object()) const {
    return plan_policy({.path = path(), .settings = std::move(settings)}, {})->build(use, 0);
  }

  [[nodiscard]] Batch inputs() const {
    const auto horizon = config_["horizon"].get<std::int64_t>();
    const auto steps = json_get_or<std::int64_t>(config_, "num_inference_steps", 100, name_);
    NamedShapes shapes{{kAction, {2, horizon, 3}},
                       {"noise", {2, horizon, 3}},
                       {"step_noise", {2, steps - 1, horizon, 3}}};
    for (Feature& feature : features_from_json(config_["input_features"], name_)) {
      feature.shape.insert(feature.shape.begin(), {2, config_["n_obs_steps"].get<std::int64_t>()});
      shapes[feature.name] = feature.shape;
    }
    Batch batch{.task = {"", ""}};
    for (const auto& [name, shape] : shapes) {
      const at::Tensor values = formula_values(name, shape);
      batch.tensors[name] = shape.size() == 5 ? (values * 128 + 128).to(at::kByte) : values;
    }
    batch.tensors[kActionIsPad] = formula_values("pad", {2, horizon}) > 0.3;
    batch.tensors["time"] = at::tensor({3, 61});
    return batch;
  }

  [[nodiscard]] at::Tensor expected(const std::string& result) const {
    return SafetensorsFile(fixture("diffusion/expected.safetensors")).read(name_ + "/" + result);
  }

 private:
  std::string name_;
  Json config_;
  TemporaryFolder folder_;
};

}  // namespace sinew::test
