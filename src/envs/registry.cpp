#include "envs/registry.h"

#include <array>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "envs/aloha/aloha.h"
#include "envs/hover/hover.h"
#include "envs/libero/libero.h"
#include "envs/pusht/pusht.h"
#include "envs/settings.h"
#include "envs/tabletop/tabletop.h"

namespace sinew {
namespace {

struct EnvType {
  std::string_view name;
  std::unique_ptr<Simulator> (*make)(const Json& settings);
  std::vector<Declaration> (*declare)();
};

/// The table's row for a simulator that `Make` starts from the options struct `Settings`.
template <class Settings, auto Make>
constexpr EnvType env_type(std::string_view name) {
  return {.name = name,
          .make =
              [](const Json& values) {
                Settings settings;
                Options options;
                options.group("env", settings);
                options.apply({{"env", values}}, "");
                return Make(settings);
              },
          .declare = [] { return declarations_of("env", Settings{}); }};
}

constexpr std::array kEnvTypes{
    env_type<TabletopOptions, make_tabletop>("tabletop"),
    env_type<LiberoOptions, make_libero>("libero"), env_type<AlohaOptions, make_aloha>("aloha"),
    env_type<PushtOptions, make_pusht>("pusht"), env_type<HoverOptions, make_hover>("hover")};

std::vector<std::string_view> env_type_names() {
  std::vector<std::string_view> names;
  names.reserve(kEnvTypes.size());
  for (const EnvType& type : kEnvTypes) names.push_back(type.name);
  return names;
}

}  // namespace

void EnvOptions::describe(Options& options) {
  options.add("type", type, fmt::format("the simulator: {}", fmt::join(env_type_names(), ", ")));
  options
      .add("max_parallel_tasks", max_parallel_tasks,
           "the most tasks in progress at once; by default as many as fill the batch")
      .at_least(0);
  options.unused("disable_env_checker", "there is no Gymnasium checker to disable");
  options.unused("features", "the simulator declares its own features");
  options.unused("features_map", "use --rename_map to give features other names");
  options.rest(settings);
}

std::unique_ptr<Simulator> make_simulator(const EnvOptions& options) {
  for (const EnvType& type : kEnvTypes) {
    if (type.name == options.type) return type.make(options.settings);
  }
  const std::string names = fmt::to_string(fmt::join(env_type_names(), ", "));
  if (options.type.empty()) fail_usage("Name a simulator with --env.type. Sinew has: {}.", names);
  fail_usage("--env.type={} is not one of Sinew's simulators. It has: {}.", options.type, names);
}

std::vector<TypeSettings> env_settings() {
  std::vector<TypeSettings> all;
  all.reserve(kEnvTypes.size());
  for (const EnvType& type : kEnvTypes) {
    all.push_back({.type = std::string(type.name), .flags = type.declare()});
  }
  return all;
}

std::string env_settings_help() {
  std::string help;
  for (const EnvType& type : kEnvTypes) {
    help += fmt::format("With --env.type={}:\n{}", type.name, format_help(type.declare()));
  }
  return help;
}

}  // namespace sinew
