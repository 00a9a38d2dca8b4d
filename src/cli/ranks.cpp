#include "cli/ranks.h"

#include "cli/actor.h"
#include "cli/training_setup.h"
#include "data/fingerprint.h"
#include "parallel/launch.h"
#include "parallel/world.h"

namespace sinew {

void require_same_flags(const Options& options) {
  if (world().size() == 1) return;
  Json values = options.to_json();
  LaunchOptions::erase_from(values);
  values.erase("threads");
  for (const auto& [group, name] : {std::pair{"policy", "device"},
                                    {"policy", "path"},
                                    {"policy", "pretrained_path"},
                                    {"dataset", "root"},
                                    {"dataset", "mixture"},
                                    {"env", "assets"},
                                    {"feature_cache", "dir"}}) {
    if (values.contains(group)) values[group].erase(name);
  }
  world().require_same("flags", values);
}

void require_same_checkpoint(const PolicyOptions& policy) {
  if (world().size() == 1) return;
  const bool has_checkpoint = !policy.checkpoint().empty();
  world().require_same("weights", {{"the digest of --policy.path",
                                    has_checkpoint ? sampled_digest_of(policy) : "none"}});
}

void require_same_inputs(const TrainingSetup& setup) {
  if (world().size() == 1) return;
  const Dataset& dataset = *setup.dataset;
  world().require_same(
      "data", {{"the number of episodes", setup.split.train.size()},
               {"the number of frames", frames_of(dataset.info(), setup.split.train).size()},
               {"the dataset's fingerprint",
                data_fingerprint(dataset, setup.loading.sample, setup.split.train)}});
  require_same_checkpoint(setup.options.policy);
}

}  // namespace sinew
