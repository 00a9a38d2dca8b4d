#include "data/options.h"

#include <ATen/ATen.h>

#include "data/augmentation.h"
#include "data/dataset.h"
#include "data/picture_edits.h"
#include "formats/safetensors.h"
#include "support/support.h"

namespace sinew::test {
namespace {

using Indices = std::vector<std::int64_t>;

DatasetOptions parse_dataset_flags(const std::vector<std::string>& flags) {
  DatasetOptions dataset;
  Options options;
  options.group("dataset", dataset);
  options.parse(flags);
  return dataset;
}

TEST(DatasetFlags, LeRobotsApplyWarnOrAreRefused) {
  const CapturedLog log;
  const DatasetOptions options = parse_dataset_flags(
      {"--dataset.repo_id=a/b", "--dataset.episodes=[3, 1]",
       "--dataset.image_transforms.enable=True", "--dataset.video_backend=pyav"});
  EXPECT_EQ(options.episodes, (Indices{3, 1}));
  EXPECT_TRUE(options.image_transforms.enable);
  EXPECT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(fails_with(
      [] { open_dataset(parse_dataset_flags({"--dataset.repo_id=a/b", "--dataset.revision=v2"})); },
      {"revision"}));

  DatasetOptions saved;
  Options reader;
  saved.describe(reader);
  reader.apply(options.to_lerobot_json(), "train_config.json");
  EXPECT_EQ(saved.to_lerobot_json(), options.to_lerobot_json());
}

TEST(EpisodeSplit, HoldsOutTheLastOfEachTaskRoundingUp) {
  DatasetInfo info;
  for (const char* task : {"a", "b", "a", "a", "b", "a", "a", "c"}) {
    info.episodes.push_back({.index = std::ssize(info.episodes), .tasks = {task, "valid"}});
  }
  EXPECT_EQ(split_episodes(info, {}).train, info.episode_indices());
  EXPECT_EQ(split_episodes(info, {.eval_split = 0.3}).train, (Indices{0, 1, 2, 3}));
  EXPECT_EQ(split_episodes(info, {.eval_split = 0.3}).held_out, (Indices{4, 5, 6, 7}));
  EXPECT_EQ(split_episodes(info, {.episodes = {{5, 0, 2}}, .eval_split = 0.1}).held_out,
            Indices{2});
  const auto refused = [&](const Indices& episodes, std::string_view cause) {
    return fails_with([&] { split_episodes(info, {.episodes = episodes, .eval_split = 0.1}); },
                      {cause});
  };
  EXPECT_TRUE(refused({0, 1}, "holds out all 2"));
  EXPECT_TRUE(refused({0, 0}, "twice"));
  EXPECT_TRUE(refused({8}, "no episode 8"));
  EXPECT_TRUE(refused({}, "empty"));
}

TEST(PictureEdits, AreTorchvisions) {
  const SafetensorsFile expected(fixture("data/torchvision.safetensors"));
  const auto matches = [&](const char* name, const auto& edit, const auto& argument, int levels) {
    const at::Tensor picture = expected.read("original");
    edit(picture, argument);
    EXPECT_LT(picture.ne(expected.read(name)).to(at::kFloat).mean().item<float>(), 0.02) << name;
    EXPECT_TRUE(close(picture, expected.read(name), levels)) << name;
  };
  matches("brightness", adjust_brightness, 1.17, 1);
  matches("contrast", adjust_contrast, 0.83, 1);
  matches("saturation", adjust_saturation, 1.41, 1);
  matches("sharpness", adjust_sharpness, 1.37, 1);
  matches("hue", adjust_hue, -0.043, 1);
  matches("affine", apply_affine, AffineMotion{13, {2, -1}, 1.1, {7, -4}}, 0);
}

/// How often each grey level results from augmenting the level 10.
std::map<int, int> augmented_levels(const ImageTransformOptions& options) {
  const Augmentation augmentation(options);
  std::map<int, int> seen;
  for (int sample = 0; sample < 1000; ++sample) {
    const at::Tensor picture = at::full({1, 1, 3}, 10, at::kByte);
    Random random(0, "test", 0, sample);
    augmentation.apply(picture, random);
    ++seen[*picture.const_data_ptr<std::uint8_t>()];
  }
  return seen;
}

TEST(Augmentation, DrawsByWeightWithoutReplacement) {
  ImageTransformOptions options{.enable = true, .max_num_transforms = 1};
  options.tfs = parse_json(R"({
    "a": {"weight": 3, "type": "ColorJitter", "kwargs": {"brightness": [0.25, 0.25]}},
    "b": {"weight": 1, "type": "ColorJitter", "kwargs": {"brightness": [4, 4]}},
    "c": {"weight": 0, "type": "Unknown"}})",
                           "");
  EXPECT_NEAR(augmented_levels(options)[2], 750, 50);
  options.max_num_transforms = 3;
  EXPECT_EQ(augmented_levels(options), (std::map<int, int>{{8, 1000}}));
  options.random_order = true;
  EXPECT_NEAR(augmented_levels(options)[10], 250, 50);
}

TEST(Augmentation, RefusesWhatItWouldIgnore) {
  const auto refused = [](std::string_view transform, std::string_view cause) {
    const ImageTransformOptions options{.enable = true, .tfs = {{"x", parse_json(transform, "")}}};
    return fails_with([&] { const Augmentation augmentation(options); }, {"tfs.x", cause});
  };
  EXPECT_TRUE(refused(R"({"type": "ElasticTransform"})", "ColorJitter"));
  EXPECT_TRUE(refused(R"({"type": "RandomAffine", "kwargs": {"fill": 9}})", "fill"));
  EXPECT_TRUE(refused(R"({"type": "ColorJitter", "kwargs": {"hue": [0, 0.7]}})", "0.5"));
}

}  // namespace
}  // namespace sinew::test
