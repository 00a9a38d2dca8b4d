#include "policies/processors.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "storage/hub.h"
#include "storage/hub_cache.h"

namespace sinew {
namespace {

constexpr const char* kTokenizerCopy = "tokenizer";
constexpr std::int64_t kMostTokens = 1 << 16;

struct Step {
  std::string name;
  Json config;
  std::optional<fs::path> state_file;
};

/// One processor file, whose steps are claimed one by one. None may be left over.
class Pipeline {
 public:
  Pipeline(const fs::path& folder, std::string_view name)
      : path_(folder / fmt::format("{}.json", name)) {
    if (!fs::exists(path_)) {
      fail(
          "{} does not exist, so the policy's normalisation is unknown. Copy the whole "
          "pretrained_model folder.",
          path_);
    }
    const std::string source = path_.string();
    for (const Json& step : json_get<std::vector<Json>>(read_json(path_), "steps", source)) {
      const auto state_file = json_get_or<std::string>(step, "state_file", "", source);
      steps_.push_back({.name = json_get<std::string>(
                            step, step.contains("class") ? "class" : "registry_name", source),
                        .config = json_get_or(step, "config", Json::object(), source)});
      if (!state_file.empty()) steps_.back().state_file = path_inside(folder, state_file, path_);
    }
    // Neither changes a value on its way to a float32 model.
    std::erase_if(steps_, [](const Step& step) {
      return step.name == "to_batch_processor" || step.name == "device_processor";
    });
  }

  /// The next step, if it has this name.
  std::optional<Step> take(std::string_view name) {
    if (next_ == steps_.size() || steps_[next_].name != name) return std::nullopt;
    return steps_[next_++];
  }

  Step require(std::string_view name) {
    std::optional<Step> step = take(name);
    if (step) return *step;
    finish();
    fail("{} lacks the step {}. Restore the file from the checkpoint.", path_, name);
  }

  void finish() const {
    if (next_ == steps_.size()) return;
    fail(
        "{} has the step \"{}\", which Sinew cannot apply at that place, and skipping it could "
        "change the actions. Save the checkpoint with the policy's standard processors.",
        path_, steps_[next_].name);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  std::vector<Step> steps_;
  std::size_t next_ = 0;
};

void require_setting(const Json& config, std::string_view key, const std::string& expected,
                     const fs::path& source) {
  if (json_get_or(config, key, expected, source.string()) != expected) {
    fail("{}: {} must be \"{}\". No other value is supported.", source, key, expected);
  }
}

Json step_json(std::string_view name, Json config) {
  return {{"registry_name", name}, {"config", std::move(config)}};
}

void add_normalizer_step(Json& pipeline, std::string_view name, const Normalizer& normalizer,
                         const Features& features, const fs::path& folder) {
  Json& steps = pipeline["steps"];
  const std::string state_file = fmt::format(
      "{}_step_{}_{}.safetensors", pipeline["name"].get<std::string>(), steps.size(), name);
  normalizer.write_statistics(folder / state_file, features);
  steps.push_back(step_json(name, normalizer.config(features)));
  steps.back()["state_file"] = state_file;
}

void read_relative_step(Pipeline& before, RelativeActions& relative) {
  const std::string source = before.path().string();
  for (const char* name : {"relative_actions_processor", "delta_actions_processor"}) {
    if (const auto step = before.take(name)) {
      using Words = std::vector<std::string>;
      relative = {.enabled = json_get_or(step->config, "enabled", false, source),
                  .exclude_joints = json_get_or<Words>(step->config, "exclude_joints", {}, source),
                  .action_names =
                      json_get_or<std::optional<Words>>(step->config, "action_names", {}, source)};
    }
  }
}

void read_text_steps(Pipeline& before, std::string_view prompt_step, Processors& result) {
  const std::string source = before.path().string();
  require_setting(before.require(prompt_step).config, "task_key", "task", before.path());
  const Json tokenizer = before.require("tokenizer_processor").config;
  require_setting(tokenizer, "task_key", "task", before.path());
  // Padding is masked and takes no position, so neither its side nor its length matters.
  result.tokenizer_name = json_get_or<std::string>(tokenizer, "tokenizer_name", "", source);
  result.max_tokens = json_get<std::int64_t>(tokenizer, "max_length", source);
  if (result.max_tokens < 2 || result.max_tokens > kMostTokens ||
      !json_get_or(tokenizer, "truncation", true, source)) {
    fail("{}: the tokenizer needs truncation, and a max_length from 2 to {}.", source, kMostTokens);
  }
}

Json device_step() {
  return step_json("device_processor", {{"device", "cpu"}, {"float_dtype", nullptr}});
}

/// `text` holds the prompt's and the tokenizer's steps, or none.
void write_pipelines(const Processors& processors, const fs::path& folder, Features features,
                     const Feature& action, const std::vector<Json>& text, bool holds_state) {
  features.push_back(action);
  const auto& [is_relative, exclude_joints, action_names] = processors.relative_actions;

  Json before{{"name", "policy_preprocessor"}, {"steps", Json::array()}};
  const auto add = [&before](Json step) { before["steps"].push_back(std::move(step)); };
  add(step_json("rename_observations_processor", {{"rename_map", processors.rename_map}}));
  add(step_json("to_batch_processor", Json::object()));
  if (holds_state) {
    add(step_json("relative_actions_processor",
                  {{"enabled", is_relative},
                   {"exclude_joints", exclude_joints},
                   {"action_names", action_names ? Json(*action_names) : Json()}}));
    add_normalizer_step(before, "normalizer_processor", processors.normalizer, features, folder);
  }
  std::ranges::for_each(text, add);
  add(device_step());
  if (!holds_state) {
    add_normalizer_step(before, "normalizer_processor", processors.normalizer, features, folder);
  }
  write_json(folder / "policy_preprocessor.json", before);

  Json after{{"name", "policy_postprocessor"}, {"steps", Json::array()}};
  add_normalizer_step(after, "unnormalizer_processor", processors.unnormalizer, {action}, folder);
  if (holds_state) {
    after["steps"].push_back(step_json("absolute_actions_processor", {{"enabled", is_relative}}));
  }
  after["steps"].push_back(device_step());
  write_json(folder / "policy_postprocessor.json", after);
  write_robots(processors.robots, folder);
}

}  // namespace

at::Tensor RelativeActions::offset(const at::Tensor& state, std::int64_t size) const {
  if (state.size(1) < size) {
    fail(
        "Relative actions need a state value for each of the {} action values, and the state has "
        "{}. Use --policy.use_relative_actions=false.",
        size, state.size(1));
  }
  std::vector<float> mask(size, 1);
  for (std::size_t i = 0; action_names && i < std::min(mask.size(), action_names->size()); ++i) {
    const std::string name = lower_case((*action_names)[i]);
    for (const std::string& word : exclude_joints) {
      if (!word.empty() && name.find(lower_case(word)) != std::string::npos) mask[i] = 0;
    }
  }
  return (state.narrow(1, 0, size) * at::tensor(mask)).unsqueeze(1);
}

Processors Processors::read(const fs::path& folder, const ProcessorSteps& steps) {
  Processors result;
  Pipeline before(folder, "policy_preprocessor");
  const std::string source = before.path().string();
  if (const auto step = before.take("rename_observations_processor")) {
    result.rename_map = json_get_or<RenameMap>(step->config, "rename_map", {}, source);
  }
  if (steps.prompt_holds_state) read_relative_step(before, result.relative_actions);
  // A prompt without the state may be written on either side of the normaliser.
  std::optional<Step> normalizer = steps.prompt_holds_state ? before.require("normalizer_processor")
                                                            : before.take("normalizer_processor");
  if (!steps.prompt.empty()) read_text_steps(before, steps.prompt, result);
  if (!normalizer) normalizer = before.require("normalizer_processor");
  result.normalizer = Normalizer::read(normalizer->config, normalizer->state_file, before.path());
  before.finish();

  Pipeline after(folder, "policy_postprocessor");
  const Step unnormalizer = after.require("unnormalizer_processor");
  result.unnormalizer =
      Normalizer::read(unnormalizer.config, unnormalizer.state_file, after.path());
  const auto absolute = after.take("absolute_actions_processor");
  if ((absolute && json_get_or(absolute->config, "enabled", false, after.path().string())) !=
      result.relative_actions.enabled) {
    fail("{} and {} disagree on whether actions are relative. Enable both steps or neither.",
         before.path(), after.path());
  }
  after.finish();
  result.robots = read_robots(folder);
  return result;
}

void Processors::write(const fs::path& folder, const Features& inputs,
                       const Feature& action) const {
  write_pipelines(*this, folder, inputs, action, {}, false);
}

void Processors::write(const fs::path& folder, const fs::path& final_folder, const Features& inputs,
                       const Feature& action, const PromptStep& prompt,
                       const Tokenizer& tokenizer) const {
  tokenizer.save(folder / kTokenizerCopy);
  // LeRobot resolves a relative name against the current folder, so a folder's name is absolute.
  const std::string name =
      find_in_hub_cache(tokenizer_name)
          ? tokenizer_name
          : fs::absolute(final_folder / kTokenizerCopy).lexically_normal().string();
  const Json tokenizer_step = step_json("tokenizer_processor", {{"max_length", max_tokens},
                                                                {"task_key", "task"},
                                                                {"padding_side", "right"},
                                                                {"padding", prompt.padding},
                                                                {"truncation", true},
                                                                {"tokenizer_name", name}});
  write_pipelines(*this, folder, inputs, action,
                  {step_json(prompt.name, prompt.config), tokenizer_step}, prompt.holds_state);
}

Tokenizer find_tokenizer(const std::string& name, const fs::path& checkpoint) {
  if (!checkpoint.empty() && fs::is_directory(checkpoint / kTokenizerCopy)) {
    return Tokenizer::load(checkpoint / kTokenizerCopy);
  }
  fs::path place;
  try {
    place =
        locate_model({.name = name,
                      .what = checkpoint.empty() ? "The tokenizer"
                                                 : fmt::format("The tokenizer of {}", checkpoint),
                      .files = tokenizer_files(),
                      .beside = checkpoint});
  } catch (const Error& error) {
    fail(
        "{} --policy.tokenizer=PATH names a folder, a tokenizer.json or a SentencePiece .model "
        "file.",
        error.what());
  }
  return Tokenizer::load(place);
}

}  // namespace sinew
