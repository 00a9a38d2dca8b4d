#include "policies/mlp/config.h"

#include <algorithm>

#include "base/versioned.h"

namespace sinew::mlp {
namespace {

constexpr int kConfigVersion = 1;

}  // namespace

void Config::describe(Options& options) {
  options.add("actor_hidden_dims", actor_hidden_dims, "widths of the actor's hidden layers")
      .at_least(1)
      .at_most(kWidestLayer);
  options.add("critic_hidden_dims", critic_hidden_dims, "widths of the critic's hidden layers")
      .at_least(1)
      .at_most(kWidestLayer);
  options.add("activation", activation, "between the layers").one_of({"tanh", "elu", "relu"});
  options.add("init_std", init_std, "the exploration's first deviation, in half action ranges")
      .at_least(1e-6)
      .at_most(100);
  options.add("std_type", std_type, "whether the deviation is learned as it is, or as a logarithm")
      .one_of({"scalar", "log"});
  options.add("actor_output_gain", actor_output_gain, "scales the actor's last layer at the start")
      .at_least(0)
      .at_most(100);
  options.add("critic_output_gain", critic_output_gain, "the same for the critic")
      .at_least(0)
      .at_most(100);
  options.add("obs_normalization", obs_normalization,
              "centre and scale observations by their running mean and deviation");
}

void Config::check_sizes(std::string_view source) const {
  const auto check = [&](const char* name, const std::vector<std::int64_t>& widths) {
    const auto fits = [](std::int64_t width) { return width >= 1 && width <= kWidestLayer; };
    if (!widths.empty() && widths.size() <= kMostLayers && std::ranges::all_of(widths, fits))
      return;
    fail_usage("{}: {} is {}. A network must have 1 to {} hidden layers, each of 1 to {} units.",
               source, name, widths, kMostLayers, kWidestLayer);
  };
  check("actor_hidden_dims", actor_hidden_dims);
  check("critic_hidden_dims", critic_hidden_dims);
}

Config Config::read(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  Json values = read_versioned_json(path, kConfigVersion);
  values.erase("type");
  values.erase("version");
  Config config;
  Options options;
  config.describe(options);
  try {
    options.apply(values, path.string(), Options::Unknown::kWarn);
    config.check_sizes(path.string());
  } catch (const UsageError& error) {
    throw Error(error.what());  // The fault is the checkpoint's, not the command line's.
  }
  return config;
}

void Config::write(const fs::path& folder) const {
  Config copy = *this;
  Options options;
  copy.describe(options);
  Json values{{"type", kType}, {"version", kConfigVersion}};
  values.update(options.to_json());
  write_json(folder / "config.json", values);
}

}  // namespace sinew::mlp
