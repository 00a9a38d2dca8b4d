#include "bench/workload.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <utility>

#include "data/dataset.h"
#include "data/loader.h"
#include "layers/parameters.h"
#include "policies/policy_features.h"
#include "train/examples.h"

namespace sinew {
namespace {

// With LIBERO's state, the new policy's word tokenizer makes about 56 tokens of this, as many as
// PaliGemma's makes of a usual LIBERO prompt.
constexpr const char* kLiberoTask =
    "pick up the black bowl that stands between the plate and the ramekin on the left side of the "
    "wooden table and place it gently on the empty white plate";
constexpr const char* kTabletopTask = "pick up the red cube";

TrainingData robot_shapes(const std::vector<std::string>& cameras, std::int64_t side,
                          std::int64_t state_size, std::int64_t action_size, std::string task) {
  TrainingData data{.tasks = {std::move(task)}};
  for (const std::string& camera : cameras) {
    data.features.push_back(
        {.name = "observation.images." + camera, .dtype = "video", .shape = {side, side, 3}});
  }
  data.features.push_back({.name = kState, .shape = {state_size}});
  data.features.push_back({.name = kAction, .shape = {action_size}});
  for (const Feature& feature : data.features) {
    for (const auto& [name, value] : {std::pair{"mean", 0.0},
                                      {"std", 1},
                                      {"min", -1},
                                      {"max", 1},
                                      {"q01", -1},
                                      {"q10", -1},
                                      {"q90", 1},
                                      {"q99", 1}}) {
      data.statistics[feature.name][name].assign(feature.shape.back(), value);
    }
  }
  return data;
}

TrainingData shapes_named(std::string_view name, std::string_view policy_type) {
  if (name == "tabletop") return robot_shapes({"scene", "wrist"}, 32, 4, 4, kTabletopTask);
  if (name == "aloha") return robot_shapes({"high", "left", "right"}, 224, 14, 14, kLiberoTask);
  std::vector<std::string> cameras{"image", "image2"};
  // Its published LIBERO checkpoints have a third camera, which no observation holds.
  if (policy_type == "pi05") cameras.emplace_back("empty_camera_0");
  return robot_shapes(cameras, 256, 8, 7, kLiberoTask);
}

/// Time does not depend on the weights' values, so a new policy fetches none unless it is told to.
PolicyOptions without_downloads(PolicyOptions policy) {
  if (!policy.checkpoint().empty()) return policy;
  if (policy.type == "smolvla") policy.settings.emplace("load_vlm_weights", false);
  if (policy.type == "act" || policy.type == "diffusion") {
    policy.settings.emplace("pretrained_backbone_weights", nullptr);
  }
  return policy;
}

Batch random_batch(const PolicySpec& spec, const std::string& task, const WorkloadOptions& options,
                   PolicyUse use) {
  const at::Generator generator = at::detail::createCPUGenerator(options.seed);
  Batch batch{.task = std::vector(options.batch_size, task)};
  for (const Feature& feature : spec.inputs) {
    if (is_placeholder_camera(feature)) continue;
    std::vector<std::int64_t> sizes = feature.shape;
    if (spec.history_steps) sizes.insert(sizes.begin(), *spec.history_steps);
    sizes.insert(sizes.begin(), options.batch_size);
    batch.tensors[feature.name] = feature.is_camera()
                                      ? at::randint(256, sizes, generator, at::kByte)
                                      : at::empty(sizes).uniform_(-1, 1, generator);
  }
  if (use == PolicyUse::kTraining) {
    const std::int64_t rows = spec.training_actions ? spec.training_actions->size : spec.chunk_size;
    batch.tensors[kAction] =
        at::randn({options.batch_size, rows, spec.action.value_count()}, generator);
  }
  return batch;
}

Workload dataset_workload(const WorkloadOptions& options, PolicyUse use) {
  const std::unique_ptr<Dataset> dataset =
      open_for_training(options.dataset, options.rename_map.value_or(RenameMap{}), options.policy);
  const DatasetInfo& info = dataset->info();
  const TrainingData data =
      describe_for_training(*dataset, options.dataset, options.rename_map.value_or(RenameMap{}));
  Workload workload{
      .plan = plan_policy(without_downloads(options.policy), options.rename_map, data),
      .source = info.source};
  SampleSpec sample = sample_for(workload.plan->spec(), info);
  if (use == PolicyUse::kInference) sample.chunk_size = 0;
  workload.batch =
      Loader(*dataset, split_episodes(info, options.dataset).train,
             {.sample = sample, .batch_size = options.batch_size, .seed = options.seed})
          .next();
  return workload;
}

}  // namespace

void WorkloadOptions::describe(Options& options) {
  options.group("policy", policy);
  options
      .add("shapes", shapes,
           "of a new policy's random inputs; by default tabletop's if it is tiny, else LIBERO's")
      .one_of({"libero", "aloha", "tabletop"});
  options.group("dataset", dataset);
  options.add("rename_map", rename_map, "from the dataset's names to the policy's");
  options.add("batch_size", batch_size, "samples computed at once").at_least(1).at_most(1 << 16);
  options.add("seed", seed, "decides the weights and the inputs");
}

Workload make_workload(const WorkloadOptions& options, PolicyUse use) {
  const bool has_dataset = !options.dataset.root.empty() || !options.dataset.repo_id.empty();
  const bool has_checkpoint = !options.policy.checkpoint().empty();
  if (!options.shapes.empty() && (has_dataset || has_checkpoint)) {
    fail_usage("--shapes is for a new policy without a dataset. Leave it out.");
  }
  if (has_dataset) return dataset_workload(options, use);

  const bool is_tiny = options.policy.size == "tiny";
  Workload workload{.source = options.shapes};
  if (workload.source.empty()) workload.source = is_tiny ? "tabletop" : "libero";
  const TrainingData data = shapes_named(workload.source, options.policy.type);
  if (has_checkpoint) {
    workload.source = "checkpoint";
    workload.plan = plan_policy(options.policy, RenameMap{});
  } else {
    workload.plan = plan_policy(without_downloads(options.policy), RenameMap{}, data);
    if (options.policy.type == "openvla" && use == PolicyUse::kInference) {
      // As its weights are published. In float32 they would take 30 GB.
      for (Parameter& weight : workload.plan->parameters().all())
        weight.stored_type = at::kBFloat16;
    }
  }
  // A checkpoint's tokenizer may know none of the longer instruction's words.
  workload.batch = random_batch(workload.plan->spec(),
                                has_checkpoint ? kTabletopTask : data.tasks.front(), options, use);
  return workload;
}

}  // namespace sinew
