#include <algorithm>
#include <map>

#include "cli/commands.h"
#include "cli/train_options.h"
#include "envs/settings.h"
#include "support/markdown.h"

namespace sinew::test {
namespace {

/// By scope, and then by flag.
using Marks = std::map<std::string, std::map<std::string, std::string>>;

bool is_mark(std::string_view word) {
  return word == "Works" || word == "Ignored" || word == "Refused";
}

/// From the page's rows of scopes, a mark and flags.
Marks documented_marks() {
  Marks marks;
  for (const std::string& line : split_at(read_file(source_file("docs/from-lerobot.md")), '\n')) {
    const std::vector<std::string> cells = split_at(line, '|');
    if (cells.size() < 4) continue;
    const std::string mark(trim(cells[2]));
    if (!is_mark(mark)) continue;
    for (const std::string& scope : code_spans(cells[1])) {
      for (const std::string& flag : code_spans(cells[3])) {
        EXPECT_TRUE(marks[scope].emplace(flag.substr(2), mark).second) << flag << " is there twice";
      }
    }
  }
  return marks;
}

/// Gives one flag to a command that is made to stop just after it has read its flags.
class FlagTrial {
 public:
  explicit FlagTrial(std::string scope) : scope_(std::move(scope)) {
    write_file(folder_ / "empty.json", "{}");
  }

  /// A mark, or else the message that fits none.
  [[nodiscard]] std::string mark(const std::string& name, const Json& usual) const {
    // A refused flag passes with its usual value, and a flag with choices fails with another.
    if (std::string found = outcome(name, another_value(usual)); is_mark(found)) return found;
    return outcome(name, usual.is_null() ? example_value(name) : usual);
  }

 private:
  static Json another_value(const Json& usual) {
    if (usual.is_boolean()) return !usual.get<bool>();
    return usual.is_number() ? Json(usual.get<double>() + 1) : Json("other");
  }

  /// For a flag that LeRobot leaves unset.
  [[nodiscard]] Json example_value(const std::string& name) const {
    const Json examples{{"config_path", folder_ / "empty.json"},
                        {"dataset.episodes", {0}},
                        {"env.camera_name_mapping", {{"agentview_image", "front"}}},
                        {"env.task_ids", {0}},
                        {"env.type", "pusht"},
                        {"optimizer.type", "adam"},
                        {"peft.init_type", "gaussian"},
                        {"peft.full_training_modules", {"action_out_proj"}},
                        {"policy.action_feature_names", {"elbow"}},
                        {"policy.crop_shape", {8, 8}},
                        {"policy.device", "cpu"},
                        {"policy.pretrained_path", ""},
                        {"policy.resize_shape", {8, 8}},
                        {"policy.type", "act"},
                        {"scheduler.type", "diffuser"}};
    return examples.value(name, Json(1));
  }

  /// A type's flags are read in order, so an unknown one at the end stops it in time.
  void run(const std::string& flag) const {
    const std::string dataset = fmt::format("--dataset.root={}", fixture("data/lerobot"));
    if (scope_ == "train") {
      static_cast<void>(parse_train_options(std::vector{dataset, flag}, TrainOutput::kNone));
    } else if (scope_ == "eval") {
      eval_command(std::vector<std::string>{"--expert=true", "--policy.path=both", flag});
    } else if (std::ranges::count(simulators_, scope_, &TypeSettings::type) > 0) {
      eval_command(
          std::vector<std::string>{"--expert=true", "--env.type=" + scope_, flag, "--env.end=1"});
    } else {
      train_command(std::vector<std::string>{dataset,
                                             fmt::format("--output_dir={}", folder_ / "run"),
                                             "--policy.type=" + scope_, flag, "--policy.end=1"});
    }
  }

  [[nodiscard]] std::string outcome(const std::string& name, const Json& value) const {
    const CapturedLog log;
    try {
      run(fmt::format("--{}={}", name,
                      value.is_string() ? value.get<std::string>() : dump_json(value)));
    } catch (const Error& error) {
      std::string message = error.what();
      if (contains(message, {name, "is not supported"})) return "Refused";
      const bool is_the_end = contains(message, {".end is not an option"}) ||
                              contains(message, {"Give either --policy.path"});
      if (!is_the_end) return message;
    }
    const auto is_about_it = [&name](const std::string& warning) {
      return static_cast<bool>(contains(warning, {name, "has no effect here"}));
    };
    return std::ranges::any_of(log.warnings, is_about_it) ? "Ignored" : "Works";
  }

  std::string scope_;
  std::vector<TypeSettings> simulators_ = env_settings();
  TemporaryFolder folder_;
};

TEST(LeRobotFlags, EachIsTreatedAsThePageSays) {
  Marks marks = documented_marks();
  const Json scopes = read_json(fixture("lerobot_flags.json"));
  for (const auto& [scope, flags] : scopes.items()) {
    const FlagTrial trial(scope);
    for (const auto& [name, usual] : flags.items()) {
      EXPECT_EQ(marks[scope][name], trial.mark(name, usual)) << "--" << name << " of " << scope;
      marks[scope].erase(name);
    }
    if (marks[scope].empty()) marks.erase(scope);
  }
  EXPECT_EQ(marks, Marks{}) << "LeRobot has no such flags";
}

TEST(LeRobotFlags, OnlyAdamWDecaysWeightsByDefault) {
  const auto decay_with = [](std::vector<std::string> flags) {
    flags.emplace_back("--dataset.root=data");
    return parse_train_options(flags, TrainOutput::kNone)
        .value_or(TrainOptions{})
        .recipe.optimizer.weight_decay;
  };
  EXPECT_EQ(decay_with({"--optimizer.type=adamw"}), 0.01);
  EXPECT_EQ(decay_with({"--optimizer.type=adam"}), 0);
  EXPECT_EQ(decay_with({"--optimizer.type=adam", "--optimizer.weight_decay=0.5"}), 0.5);
}

}  // namespace
}  // namespace sinew::test
