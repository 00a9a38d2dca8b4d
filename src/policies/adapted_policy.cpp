#include "policies/adapted_policy.h"

#include <algorithm>

#include "policies/module_tree.h"

namespace sinew {
namespace {

class AdaptedPolicy final : public Policy {
 public:
  AdaptedPolicy(std::unique_ptr<Policy> policy, AdapterContents contents)
      : policy_(std::move(policy)), contents_(std::move(contents)) {}

  [[nodiscard]] const PolicySpec& spec() const override { return policy_->spec(); }
  at::Tensor predict(const Batch& observations, std::span<Random> streams) override {
    return policy_->predict(observations, streams);
  }
  at::Tensor predict_first(const Batch& observations, std::span<Random> streams,
                           std::int64_t rows) override {
    return policy_->predict_first(observations, streams, rows);
  }
  at::Tensor loss(const Batch& batch, std::span<Random> streams) override {
    return policy_->loss(batch, streams);
  }
  MeasuredLoss measured_loss(const Batch& batch, std::span<Random> streams) override {
    return policy_->measured_loss(batch, streams);
  }
  void cache_features(const FeatureCacheOptions& options, std::int64_t frames) override {
    policy_->cache_features(options, frames);
  }
  ParameterSet& parameters() override { return policy_->parameters(); }
  [[nodiscard]] TrainingPreset training_preset() const override {
    return policy_->training_preset();
  }

  [[nodiscard]] WeightFile weight_file() const override {
    const std::string prefix(Adapter::kKeyPrefix);
    WeightFile file{.name = Adapter::kWeightFile};
    for (const auto& [name, factor] : contents_.factors) {
      file.tensors[prefix + name] = {.parameter = factor, .shape = factor->shape};
    }
    const WeightFile whole = policy_->weight_file();
    for (const std::string& module : contents_.whole_modules) {
      for (const auto& [name, tensor] : whole.tensors) {
        if (lies_within(name, module)) file.tensors[prefix + name] = tensor;
      }
    }
    return file;
  }

  void save_settings(const fs::path& folder, const fs::path& final_folder) const override {
    policy_->save_settings(folder, final_folder);
    Json settings = read_json(folder / "config.json");
    settings["use_peft"] = true;
    write_json(folder / "config.json", settings);

    const auto& [name, revision, fingerprint] = contents_.base;
    Json config = contents_.config;
    config["peft_version"] = Adapter::kPeftVersion;
    config["base_model_name_or_path"] = name;
    config["revision"] = revision.empty() ? Json() : Json(revision);
    write_json(folder / Adapter::kConfigFile, config);
    write_json(folder / Adapter::kBaseFile,
               {{"version", Adapter::kBaseFileVersion}, {"base_fingerprint", fingerprint}});
  }

 private:
  std::unique_ptr<Policy> policy_;
  AdapterContents contents_;
};

}  // namespace

std::unique_ptr<Policy> saved_as_adapter(std::unique_ptr<Policy> policy, AdapterContents contents) {
  return std::make_unique<AdaptedPolicy>(std::move(policy), std::move(contents));
}

}  // namespace sinew
