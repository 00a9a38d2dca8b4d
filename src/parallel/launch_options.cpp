#include <string>
#include <vector>

#include "base/text.h"
#include "parallel/launch.h"

namespace sinew {
namespace {

Json default_launch_values() {
  LaunchOptions defaults;
  Options options;
  defaults.describe(options);
  return options.to_json();
}

}  // namespace

void LaunchOptions::describe(Options& options) {
  options.add("nproc", nproc, "ranks to start on this node, one for each card")
      .alias("nproc_per_node")
      .alias("nproc-per-node")
      .at_least(1)
      .at_most(1024);
  options.add("nnodes", nnodes, "nodes on which you run this command; overrides any launcher")
      .at_least(1)
      .at_most(4096);
  options.add("node_rank", node_rank, "this node's number, from 0").alias("node-rank").at_least(0);
  options.add("master_addr", master_addr, "the host of rank 0").alias("master-addr");
  options.add("master_port", master_port, "the port on which rank 0 listens")
      .alias("master-port")
      .at_least(1)
      .at_most(65535);
  options.add("join_timeout", join_timeout, "seconds for all ranks to start; by default 120")
      .at_least(0.1)
      .at_most(1e6);
  options.add("rank_timeout", rank_timeout, "seconds after which a silent rank ends the job")
      .at_least(0.5)
      .at_most(1e6);
  options.add("stall_timeout", stall_timeout, "seconds that ranks wait while none makes progress")
      .at_least(0.5)
      .at_most(1e6);
  options.add("bind_numa", bind_numa, "keep each rank on the cores of one NUMA node");
  options.group("log", log);
}

void LaunchOptions::erase_from(Json& values) {
  const Json names = default_launch_values();
  for (const auto& [name, unused] : names.items()) values.erase(name);
}

LaunchOptions LaunchOptions::among(std::span<const std::string> arguments) {
  const Json names = default_launch_values();
  std::vector<std::string> own;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (!word.starts_with("--")) continue;
    const std::size_t equals = word.find('=');
    const std::string name = replace_all(word.substr(2, equals - 2), "-", "_");
    std::string flag = word;
    if (equals == std::string::npos && i + 1 < arguments.size() &&
        !arguments[i + 1].starts_with("--")) {
      flag += "=" + arguments[i + 1];
    }
    // A folder or a name on the Hub stands for a checkpoint, which has none of these.
    std::error_code ignored;
    const bool is_file =
        name == "config_path" &&
        fs::is_regular_file(options_detail::expand_home(flag.substr(flag.find('=') + 1)), ignored);
    const bool is_of_log = name.starts_with("log.") && names["log"].contains(name.substr(4));
    if (is_file || is_of_log || name == "nproc_per_node" || names.contains(name)) {
      own.push_back(flag);
    }
  }
  LaunchOptions chosen;
  Json others = Json::object();
  Options options;
  chosen.describe(options);
  options.rest(others);
  options.parse(own);
  return chosen;
}

}  // namespace sinew
