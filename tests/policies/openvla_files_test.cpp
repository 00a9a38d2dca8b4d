// The files of OpenVLA that are not its published layout: Prismatic's, OFT's and PEFT's.

#include <ATen/ATen.h>

#include "formats/torch_file.h"
#include "layers/parameters.h"
#include "support/tiny_openvla.h"

namespace sinew::test {
namespace {

at::Tensor actions_from(const PolicyOptions& options, bool is_oft = false) {
  return predict(*plan_policy(options, {})->build(PolicyUse::kInference, 0),
                 openvla_inputs(is_oft));
}

/// See tools/fixtures/make_prismatic.py.
class PrismaticRun : public ::testing::Test {
 protected:
  PrismaticRun() {
    make_folder(run_ / "checkpoints");
    fs::copy(fixture("prismatic/vlm.pt"), run_ / "checkpoints/step-000100-epoch-00-loss=1.5.pt");
    fs::copy(fixture("prismatic/vla.pt"), latest_);
    fs::copy(fixture("openvla/checkpoint/dataset_statistics.json"), run_.path());
    write_json(run_ / "config.json", {{"vla", {{"base_vlm", "prism-dinosiglip-224px+7b"}}}});
  }

  static PolicyOptions options_for(const fs::path& path, const Json& more = Json::object()) {
    PolicyOptions options{
        .path = path,
        .settings = {
            {"tokenizer", fixture("openvla/checkpoint")}, {"vision_heads", 2}, {"sizes.heads", 2}}};
    options.settings.update(more);
    return options;
  }

  /// All but DINOv2's positions, which are returned.
  static at::Tensor expect_formula_weights(Policy& policy) {
    at::Tensor positions;
    for (const Parameter& parameter : policy.parameters().all()) {
      if (parameter.name == "vision_backbone.featurizer.pos_embed") {
        positions = parameter.value;
        continue;
      }
      const at::Tensor expected = formula_weight(parameter.name, parameter.shape).to(at::kBFloat16);
      EXPECT_TRUE(close(parameter.value, expected.to(at::kFloat), 0)) << parameter.name;
    }
    return positions;
  }

  CapturedLog log_;
  TemporaryFolder run_;
  TemporaryFolder saved_;
  fs::path latest_ = run_ / "checkpoints/step-000200-epoch-00-loss=0.5.pt";
  Json towers_{{"dino_weights", fixture("prismatic/dino.safetensors")},
               {"siglip_weights", fixture("prismatic/siglip.safetensors")}};
  TrainingData data_{
      .features = {{.name = "observation.images.image", .dtype = "image", .shape = {8, 8, 3}},
                   {.name = kAction, .shape = {1}}},
      .statistics = {{kAction, {{"q01", {-1}}, {"q99", {1}}}}}};
};

TEST_F(PrismaticRun, IsTheModelOfItsConversion) {
  const auto policy = plan_policy(options_for(latest_), {})->build(PolicyUse::kTraining, 0);
  expect_formula_weights(*policy);
  policy->save(saved_.path(), saved_.path());
  const at::Tensor expected = actions_from({.path = saved_.path()});
  EXPECT_TRUE(actions_from(options_for(latest_)).equal(expected));
  EXPECT_TRUE(actions_from(options_for(run_.path())).equal(expected));
  EXPECT_EQ(log_.warnings, std::vector<std::string>());
}

TEST_F(PrismaticRun, TheBaseVlmTakesItsTowersFromTimm) {
  fs::remove(latest_);
  fs::remove(run_ / "dataset_statistics.json");
  PolicyOptions options = options_for({}, towers_);
  options.type = "openvla";
  options.pretrained_path = run_.path();
  const auto policy = plan_policy(options, {}, data_)->build(PolicyUse::kTraining, 0);
  EXPECT_TRUE(close(expect_formula_weights(*policy),
                    SafetensorsFile(fixture("prismatic/resampled.safetensors")).read("pos_embed"),
                    1e-6));
  EXPECT_TRUE(fails_with([&] { plan_policy(options, {}); }, {"step-000100", "fine-tune it"}));

  options.settings["dino_weights"] = towers_["siglip_weights"];
  EXPECT_TRUE(fails_with([&] { plan_policy(options, {}, data_); },
                         {"siglip.safetensors", "--policy.dino_weights"}));
  options.settings["dino_weights"] = run_ / "absent";
  EXPECT_TRUE(fails_with([&] { plan_policy(options, {}, data_); },
                         {"no vision towers", "--policy.dino_weights", "absent"}));
}

TEST_F(PrismaticRun, AnAdapterOnItFindsItsBaseAndTowersAgain) {
  PolicyOptions options = options_for(fixture("prismatic/vlm.pt"), towers_);
  options.peft.r = 2;
  const auto policy = plan_policy(options, {}, data_)->build(PolicyUse::kTraining, 0);
  for (Parameter& parameter : policy->parameters().all()) {
    if (parameter.trainable) parameter.value.detach().add_(0.05);
  }
  policy->save(saved_.path(), saved_.path());
  Batch batch = openvla_inputs();
  batch.tensors[kAction] = batch.at(kAction).narrow(2, 0, 1);
  const auto merged = plan_policy({.path = saved_.path()}, {})->build(PolicyUse::kInference, 0);
  const at::NoGradGuard no_gradients;
  EXPECT_TRUE(close(merged->loss(batch, {}), policy->loss(batch, {}), 1e-4));
}

TEST_F(PrismaticRun, OtherModelsAndFilesAreRefused) {
  const auto refuses = [&](const fs::path& path, std::initializer_list<std::string_view> parts) {
    return fails_with([&] { plan_policy(options_for(path), {}); }, parts);
  };
  EXPECT_TRUE(refuses(fixture("prismatic/proprio_projector--10_checkpoint.pt"),
                      {"not a whole checkpoint"}));
  EXPECT_TRUE(refuses(fixture("state_dicts/code.pt"), {"code.pt", "runs no code"}));
  write_json(run_ / "config.json", {{"vla", {{"base_vlm", "siglip-224px+7b"}}}});
  EXPECT_TRUE(refuses(latest_, {"config.json", "base_vlm is siglip-224px+7b"}));
  write_json(
      run_ / "config.json",
      {{"model", {{"llm_backbone_id", "llama2-7b-pure"}, {"image_resize_strategy", "letterbox"}}}});
  EXPECT_TRUE(refuses(run_.path(), {"config.json", "letterbox"}));
  fs::resize_file(latest_, fs::file_size(latest_) / 2);
  EXPECT_TRUE(refuses(latest_, {"step-000200", "truncated"}));
  fs::remove_all(run_ / "checkpoints");
  EXPECT_TRUE(refuses(run_.path(), {"latest-checkpoint.pt"}));
}

/// OFT's published layout, beside a folder that has the same tensors in one file.
class OftFiles : public ::testing::Test {
 protected:
  OftFiles() {
    write_torch_file(head_, SafetensorsFile(whole_.path() / "model.safetensors"), "action_head.");
    fs::copy(fixture("prismatic/proprio_projector--10_checkpoint.pt"), folder_);
  }

  [[nodiscard]] ::testing::AssertionResult is_refused(
      std::initializer_list<std::string_view> parts) const {
    return fails_with([&] { plan_policy({.path = folder_}, {}); }, parts);
  }

  CapturedLog log_;
  TinyOpenVla whole_{/*is_oft=*/true};
  TinyOpenVla published_;
  fs::path folder_ = published_.path();
  fs::path head_ = folder_ / "action_head--10_checkpoint.pt";
  TemporaryFolder saved_;
};

TEST_F(OftFiles, AreReadAndWritten) {
  const at::Tensor expected = actions_from({.path = whole_.path()}, true);
  EXPECT_TRUE(actions_from({.path = folder_}, true).equal(expected));

  plan_policy({.path = folder_}, {})->build(PolicyUse::kTraining, 0)->save(saved_.path(), {});
  const NamedTensors weights = openvla_weights(true);
  std::size_t count = 0;
  for (const std::string module : {"action_head", "proprio_projector"}) {
    const TorchFile file(saved_ / (module + "--latest_checkpoint.pt"));
    for (const auto& [name, tensor] : file.read_all()) {
      EXPECT_TRUE(tensor.equal(weights.at(fmt::format("{}.{}", module, name)))) << name;
    }
    count += file.entries().size();
  }
  EXPECT_EQ(count, weights.size() - openvla_weights().size());
  EXPECT_TRUE(actions_from({.path = saved_.path()}, true).equal(expected));
}

TEST_F(OftFiles, OfOtherVariantsOrOfSeveralStepsAreRefused) {
  for (const auto& [name, cause] : {std::pair{"vision_backbone--10_checkpoint.pt", "FiLM"},
                                    {"noisy_action_projector--10_checkpoint.pt", "diffusion"},
                                    {"action_head--20_checkpoint.pt", "several files"}}) {
    fs::copy(head_, folder_ / name);
    EXPECT_TRUE(is_refused({name, cause}));
    fs::remove(folder_ / name);
  }
  write_safetensors(saved_ / "head", {{"module.noise_predictor.fc1.weight", at::ones(1)}});
  write_torch_file(head_, SafetensorsFile(saved_ / "head"), "");
  EXPECT_TRUE(is_refused({"action_head--10", "diffusion"}));
  fs::resize_file(head_, 100);
  EXPECT_TRUE(is_refused({"action_head--10", "truncated"}));
}

TEST_F(OftFiles, MayLieBesideAnAdapterThatWasNeverMerged) {
  const std::string layer = "language_model.model.layers.0.self_attn.v_proj";
  const at::Tensor down = formula_values("down", {2, 40});
  NamedTensors weights = openvla_weights(true);
  const at::Tensor up = formula_values("up", {weights.at(layer + ".weight").size(0), 2});
  weights.at(layer + ".weight") += up.mm(down);
  write_safetensors(whole_.path() / "model.safetensors", weights);

  const TinyOpenVla base;
  fs::remove(base.path() / "dataset_statistics.json");
  for (const char* name : {"config.json", "model.safetensors", "tokenizer.json"}) {
    fs::remove(folder_ / name);
  }
  write_json(folder_ / "lora_adapter/adapter_config.json",
             {{"peft_type", "LORA"},
              {"lora_alpha", 2},
              {"base_model_name_or_path", base.path()},
              {"auto_mapping", {{"base_model_class", "OpenVLAForActionPrediction"}}}});
  write_safetensors(folder_ / "lora_adapter/adapter_model.safetensors",
                    {{"base_model.model." + layer + ".lora_A.weight", down},
                     {"base_model.model." + layer + ".lora_B.weight", up}});
  const at::Tensor expected = actions_from({.path = whole_.path()}, true);
  EXPECT_TRUE(close(actions_from({.path = folder_}, true), expected, 1e-5));
  EXPECT_TRUE(close(actions_from({.path = folder_ / "lora_adapter"}, true), expected, 1e-5));
  EXPECT_TRUE(
      fails_with([&] { plan_policy({.path = folder_, .peft = {.r = 2}}, {}); }, {"sinew merge"}));

  plan_policy({.path = folder_}, {})->write_merged(saved_.path(), saved_.path());
  EXPECT_TRUE(fs::exists(saved_ / "action_head--latest_checkpoint.pt"));
  EXPECT_TRUE(close(actions_from({.path = saved_.path()}, true), expected, 1e-5));

  fs::remove(folder_ / "dataset_statistics.json");
  EXPECT_TRUE(is_refused({"bridge_orig"}));
  EXPECT_TRUE(contains(log_.warnings.back(), {"dataset_statistics.json is missing"}));
}

}  // namespace
}  // namespace sinew::test
