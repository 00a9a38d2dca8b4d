#include "data/options.h"

#include "base/converted_option.h"
#include "base/text.h"
#include "data/augmentation.h"
#include "data/rlds/folder.h"
#include "data/rlds/mapping.h"
#include "storage/hub_cache.h"
#include "storage/object_url.h"

namespace sinew {

void ImageTransformOptions::describe(Options& options) {
  options.add("enable", enable, "augment the pictures of training samples");
  options.add("max_num_transforms", max_num_transforms, "transforms drawn for each picture")
      .at_least(0);
  options.add("random_order", random_order, "apply them in the order drawn, not as listed");
  options.add("tfs", tfs, "names to {weight, type, kwargs}; the default is LeRobot's six");
}

void RldsOptions::describe(Options& options) {
  options.add("split", split, "of RLDS: train by default, val, train[:95%], train+val or all");
  const auto set = [this](const Json& value, std::string_view what) {
    if (json_detail::means_null(value)) {
      mapping = nullptr;
    } else if (value.is_string() && !trim(value.get_ref<const std::string&>()).starts_with('{')) {
      // A file is read now, so that a run and its checkpoints do not depend on it later.
      mapping = rlds::self_contained(value);
    } else {
      mapping = json_detail::to_map(value, what);
    }
  };
  ConvertedOption option{.type = "TEXT", .set = set, .get = [this] { return mapping; }};
  options.add("mapping", option,
              "of RLDS: a file or map that says what its features are, bridge_orig, bridge_oxe or "
              "libero; auto is the one of those that has its name, and stored changes nothing");
  options.add("skip_unlabeled", skip_unlabeled,
              "of RLDS: leave out episodes with no instruction; by default only OpenVLA does");
}

std::string natural_name(const std::string& repo_id, const fs::path& root) {
  return repo_id.empty() ? rlds::name_of_folder(root) : repo_id;
}

void DatasetOptions::describe(Options& options) {
  describe_sources(options);
  rlds.describe(options);
  options.add("index_dir", index_dir, "for RLDS indices; the default is ~/.cache/sinew/rlds");
  options.add("revision", revision,
              "its branch, tag or commit; by default the newest format's tag");
  options.add("episodes", episodes, "use only these episodes").at_least(0);
  options.add("eval_split", eval_split, "the share of each task's episodes to hold out")
      .at_least(0)
      .at_most(1);
  options.group("image_transforms", image_transforms);
  options.add("use_imagenet_stats", use_imagenet_stats, "give cameras ImageNet's mean and std");
  options.add("recompute_stats", recompute_stats, "compute exact statistics, not the stored ones");
  options
      .add("cache_mb", cache_mb,
           "memory for decoded frames; the default is 4096, or a quarter of what is free if less")
      .at_least(0);
  options.unused("video_backend", "Sinew decodes with FFmpeg itself");
  options.unused("return_uint8", "pictures are always loaded as uint8");
  options.unused("depth_output_unit", "depth cameras are not read");
  options.unused("streaming", "datasets are always read from disk as needed");

  options.fixed("repo_type", "dataset", "download the bucket and name it with --dataset.root");
}

Json DatasetOptions::to_lerobot_json() const {
  const MixtureEntry first =
      is_mixture()
          ? members().front()
          : MixtureEntry{
                .root = root, .repo_id = repo_id, .revision = revision, .episodes = episodes};
  const std::string folder = first.root.empty() || is_object_url(first.root.native())
                                 ? first.root
                                 : fs::absolute(first.root).lexically_normal();
  const auto [name, named_revision] = split_revision(first.repo_id);
  const std::string version = first.revision.empty() ? named_revision : first.revision;
  return {
      {"repo_id", name.empty() ? "local/dataset" : name},
      {"revision", version.empty() ? Json() : Json(version)},
      {"root", folder.empty() ? Json() : Json(folder)},
      {"episodes", first.episodes ? Json(*first.episodes) : Json()},
      {"image_transforms",
       {{"enable", image_transforms.enable},
        {"max_num_transforms", image_transforms.max_num_transforms},
        {"random_order", image_transforms.random_order},
        {"tfs", chosen_transforms(image_transforms.tfs)}}},
      {"use_imagenet_stats", use_imagenet_stats},
      {"eval_split", eval_split},
  };
}

}  // namespace sinew
