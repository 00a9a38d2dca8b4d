#include "cli/ranks.h"

#include <map>

#include "cli/actor.h"
#include "cli/training_setup.h"
#include "data/fingerprint.h"
#include "device/runtime.h"
#include "parallel/launch.h"
#include "parallel/world.h"

namespace sinew {
namespace {

/// By the number of the dataset, if it is a mixture. Each rank normalises with its own copy.
Json stored_statistics_of(const Dataset& dataset) {
  const std::vector<DatasetPart>& parts = dataset.info().parts;
  if (parts.empty()) return dataset.stored_statistics();
  Json all;
  for (const DatasetPart& part : parts) {
    all[std::to_string(all.size())] = part.dataset->stored_statistics();
  }
  return all;
}

}  // namespace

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
                                    {"dataset", "index_dir"},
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

void require_same_precision(const ParameterSet& parameters, WeightUse use,
                            const std::optional<Arithmetic>& arithmetic) {
  const std::optional<PrecisionRequest> request = requested_precision();
  if (world().size() == 1 || (request && request->named)) return;
  const Arithmetic able = arithmetic.value_or(Arithmetic::of(parameters.placement().device));
  const Precision own = choose_precision(std::nullopt, able, parameters, use).precision;
  const std::vector<std::string> names = world().exchange(name_of(own));
  std::map<std::string, std::vector<int>> choosers;
  for (int rank = 0; rank < world().size(); ++rank) choosers[names[rank]].push_back(rank);
  if (choosers.size() == 1) return;
  std::vector<std::string> choices;
  choices.reserve(choosers.size());
  for (const auto& [name, ranks] : choosers) {
    choices.push_back(fmt::format("{} on {}", name, name_ranks(ranks)));
  }
  fail("The ranks' devices differ, so --precision=auto would be {}. Give all --precision=fp32.",
       fmt::join(choices, ", and "));
}

void require_same_inputs(const TrainingSetup& setup) {
  if (world().size() == 1) return;
  const Dataset& dataset = *setup.dataset;
  world().require_same("data",
                       {{"the number of episodes", setup.split.train.size()},
                        {"the number of frames", dataset.info().frame_count(setup.split.train)},
                        {"the dataset's fingerprint",
                         data_fingerprint(dataset, setup.loading.sample, setup.split.train)}});
  if (!setup.options.dataset.recompute_stats) {
    world().require_same("data's statistics", stored_statistics_of(dataset));
  }
  require_same_checkpoint(setup.options.policy);
  require_same_precision(setup.plan->parameters(), WeightUse::kTraining);
}

}  // namespace sinew
