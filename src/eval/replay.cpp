#include "eval/replay.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "eval/running_episode.h"
#include "formats/safetensors.h"

namespace sinew {
namespace {

std::vector<std::int64_t> pictured_steps(const ReplayOptions& options, std::int64_t action_count) {
  if (!options.images) {
    std::vector<std::int64_t> all(action_count + 1);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  for (const std::int64_t step : *options.images) {
    if (step < 0 || step > action_count) {
      fail_usage("--images names step {}, but {} actions give only steps 0 to {}.", step,
                 action_count, action_count);
    }
  }
  return *options.images;
}

/// The values at those of `steps` that were reached.
std::vector<at::Tensor> at_steps(const std::vector<at::Tensor>& values,
                                 const std::vector<std::int64_t>& steps) {
  std::vector<at::Tensor> chosen;
  for (const std::int64_t step : steps) {
    if (step < std::ssize(values)) chosen.push_back(values[step]);
  }
  return chosen;
}

std::size_t chosen_task(const EnvSpec& spec, const ReplayOptions& options) {
  std::vector<std::string> names;
  std::vector<std::size_t> matches;
  for (const EnvTask& task : spec.tasks) {
    if ((options.task_group.empty() || options.task_group == task.group) &&
        options.task_id.value_or(task.id) == task.id) {
      matches.push_back(names.size());
    }
    names.push_back(fmt::format("{} {}", task.group, task.id));
  }
  if (matches.empty()) {
    fail_usage("--task_group and --task_id name none of the tasks that --env.* selects: {}.",
               fmt::join(names, ", "));
  }
  if (matches.size() > 1) {
    log::info("Playing {}, the first of {} tasks. Choose another with --task_group and --task_id.",
              names[matches.front()], matches.size());
  }
  return matches.front();
}

}  // namespace

void ReplayOptions::describe(Options& options) {
  options.add("seed", seed, "as in `sinew eval`");
  options.add("episode", episode, "the evaluation episode whose start is used").at_least(0);
  options.add("images", images, "steps whose pictures are kept: all by default, [] for none");
  options.add("task_group", task_group, "the suite, where --env.task names several");
  options.add("task_id", task_id, "the task within its suite; by default the first").at_least(0);
}

at::Tensor read_actions(const fs::path& path, const EnvSpec& spec) {
  const SafetensorsFile file(path);
  const std::int64_t width = spec.action.value_count();
  if (!file.entries().contains(kAction)) {
    fail("{} has no tensor named `action`. Save one of shape [T, {}].", path.string(), width);
  }
  at::Tensor actions = file.read(kAction).to(at::kFloat);
  if (actions.dim() != 2 || actions.size(1) != width) {
    fail("{}: `action` has shape [{}], but {} takes [T, {}]. Save one row for each step.",
         path.string(), fmt::join(actions.sizes(), ", "), spec.type, width);
  }
  const at::Tensor bad = actions.isfinite().logical_not().nonzero();
  if (bad.size(0) > 0) {
    fail("{}: row {} of `action` holds NaN or infinity. Repair or remove it.", path.string(),
         bad[0][0].item<std::int64_t>());
  }
  return actions;
}

Batch replay(const Simulator& simulator, const at::Tensor& actions, const ReplayOptions& options) {
  const EnvSpec& spec = simulator.spec();
  const std::vector<std::int64_t> pictured = pictured_steps(options, actions.size(0));
  const std::set<std::int64_t> is_pictured(pictured.begin(), pictured.end());
  const std::unique_ptr<Env> env = simulator.make_env();
  RunningEpisode episode(*env, spec,
                         {.task = chosen_task(spec, options),
                          .episode = options.episode,
                          .seed = options.seed + options.episode});

  std::map<std::string, std::vector<at::Tensor>> observed;
  std::vector<float> rewards;
  std::vector<std::uint8_t> successes;
  for (std::int64_t step = 0;; ++step) {
    for (const Feature& feature : spec.observations) {
      const bool wanted = !feature.is_camera() || is_pictured.contains(step);
      observed[feature.name].push_back(wanted ? episode.observe(feature.name) : at::Tensor());
    }
    if (episode.over() || step == actions.size(0)) break;
    const at::Tensor action = actions[step].contiguous();
    const StepResult result =
        episode.step({action.const_data_ptr<float>(), static_cast<std::size_t>(action.numel())});
    if (!result.fault.empty()) {
      log::warn("The episode failed after {} steps: {}.", step, result.fault);
      break;
    }
    rewards.push_back(static_cast<float>(result.reward));
    successes.push_back(result.success ? 1 : 0);
  }
  if (std::ssize(rewards) < actions.size(0)) {
    log::info("The episode ended after {} of {} actions.", rewards.size(), actions.size(0));
  }

  Batch output{.task = {episode.result().instruction}};
  output.tensors["reward"] = at::tensor(at::ArrayRef<float>(rewards));
  output.tensors["success"] = at::tensor(at::ArrayRef<std::uint8_t>(successes)).to(at::kBool);
  for (const Feature& feature : spec.observations) {
    std::vector<at::Tensor>& values = observed[feature.name];
    if (feature.is_camera()) values = at_steps(values, pictured);
    if (!values.empty()) output.tensors[feature.name] = at::stack(values);
  }
  return output;
}

}  // namespace sinew
