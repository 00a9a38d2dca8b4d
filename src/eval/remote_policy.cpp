#include "eval/remote_policy.h"

#include <ATen/ATen.h>

#include <utility>
#include <vector>

#include "base/log.h"
#include "eval/conventions.h"
#include "policies/greeting.h"
#include "policies/policy_features.h"

namespace sinew {
namespace {

Dialect choose_dialect(const PolicyServer& server, const EnvSpec& env, const RenameMap& keys) {
  std::string name = server.spec ? "sinew" : server.options.dialect;
  if (name == "auto") name = env.type == "aloha" ? "aloha" : "libero";
  Dialect dialect = Dialect::of(name, env, keys);
  if (dialect.is_sinews() && server.options.image_size) {
    fail_usage(
        "Sinew's server fits pictures as its policy needs them. Leave out --policy.image_size, or "
        "add --policy.dialect=libero.");
  }
  dialect.image_size = server.options.image_size.value_or(dialect.image_size);
  return dialect;
}

/// The server renames again whatever it is sent.
PolicySpec served_spec(PolicySpec spec, const Dialect& dialect, std::optional<std::int64_t> rows) {
  const RenameMap servers = spec.rename_map;
  for (const auto& [from, key] : dialect.keys) {
    if (from == kInstructionName || key == from) continue;
    spec.rename_map[from] = key.empty() ? from + " (left out)" : renamed(key, servers);
  }
  const std::int64_t most = spec.ensemble_coefficient ? 1 : spec.chunk_size;
  if (rows > most) {
    fail_usage("--policy.n_action_steps is {}, but the server's policy allows {}. Lower it.", *rows,
               most);
  }
  spec.n_action_steps = rows.value_or(spec.n_action_steps);
  return spec;
}

PolicySpec assumed_spec(const EnvSpec& env, const Dialect& dialect,
                        std::optional<std::int64_t> rows) {
  PolicySpec spec{.type = "remote", .inputs = env.observations, .action = env.action};
  std::erase_if(spec.inputs,
                [&](const Feature& input) { return dialect.keys.at(input.name).empty(); });
  spec.chunk_size = spec.n_action_steps = rows.value_or(dialect.usual_rows());
  return spec;
}

}  // namespace

void RemotePolicyOptions::describe(Options& options) {
  options.add("url", url, "in place of a checkpoint: ws://HOST:PORT of an openpi-protocol server");
  options.add("api_key_file", api_key_file, "with --policy.url: its key; by default SINEW_API_KEY");
  options
      .add("dialect", dialect,
           "with --policy.url: the requests of Sinew's server, or of that example client of openpi")
      .one_of({"auto", "sinew", "libero", "aloha"});
  options
      .add("image_size", image_size,
           "in openpi's dialects pictures are padded to this square, by default 224; 0 leaves them")
      .at_least(0)
      .at_most(4096);
  options.add("wait_s", wait_s, "with --policy.url: how long the server may take to come up")
      .at_least(0);
  options.add("timeout_s", timeout_s, "with --policy.url: how long a reply may take").above(0);
}

PolicyServer PolicyServer::reach(const RemotePolicyOptions& options) {
  PolicyServer server{
      .options = options,
      .address = ServerAddress::of(options.url, options.api_key_file, options.timeout_s)};
  const std::optional<Json> metadata = ServerLink(server.address).greeting(options.wait_s);
  if (!metadata) fail("Interrupted while waiting for the server at {}.", server.address.shown());
  if (options.dialect != "auto" && options.dialect != "sinew") return server;
  server.spec = spec_in_greeting(*metadata, server.address.shown());
  if (!server.spec && options.dialect == "sinew") {
    fail_usage("The server at {} is not Sinew's. Leave out --policy.dialect.",
               server.address.shown());
  }
  return server;
}

EnvOptions PolicyServer::suit(EnvOptions env) const {
  if (env.type != "libero") return env;
  if (spec && spec->gripper_is_openness && !spec->crops_centre) {
    log::warn(
        "The OpenVLA checkpoints that were published for LIBERO expect cropped pictures. If this "
        "is one, start its server with --policy.center_crop=true.");
  }
  if (spec) return with_conventions_of(*spec, std::move(env));
  if (!env.settings.contains("protocol")) {
    log::info("The requests are those of openpi's client, so --env.protocol is openpi.");
    env.settings["protocol"] = "openpi";
  }
  return env;
}

RemotePolicy::RemotePolicy(PolicyServer server, const EnvSpec& env, const RenameMap& keys,
                           std::optional<std::int64_t> rows)
    : server_(std::move(server)),
      dialect_(choose_dialect(server_, env, keys)),
      spec_(server_.spec ? served_spec(*server_.spec, dialect_, rows)
                         : assumed_spec(env, dialect_, rows)) {
  if (server_.spec) return;
  std::vector<std::string> pairs;
  for (const auto& [from, key] : dialect_.keys) {
    pairs.push_back(key.empty() ? "not " + from : fmt::format("{} as {}", from, key));
  }
  log::info("Sending {}. --rename_map chooses other keys.", fmt::join(pairs, ", "));
}

Json RemotePolicy::describe() const {
  Json description{{"url", address().shown()},
                   {"dialect", dialect_.name},
                   {"device", nullptr},
                   {"precision", nullptr},
                   {"speedups", nullptr}};
  if (server_.spec) return description;
  description.update({{"keys", dialect_.keys},
                      {"image_size", dialect_.image_size},
                      {"chunk_size", nullptr},
                      {"sampler_steps", nullptr}});
  return description;
}

at::Tensor RemotePolicy::actions_in(const Message& reply, std::int64_t rows) const {
  const auto found = reply.arrays.find("actions");
  if (found == reply.arrays.end()) {
    std::vector<std::string> keys;
    for (const auto& [key, array] : reply.arrays) keys.push_back(key);
    for (const auto& [key, value] : reply.values.items()) keys.push_back(key);
    fail("The reply of {} needs a NumPy array under \"actions\". Its keys are {}.",
         address().shown(), keys);
  }
  const at::Tensor& given = found->second;
  const at::Tensor chunk = given.dim() == 1 ? given.unsqueeze(0) : given;
  const std::int64_t width = spec_.action.value_count();
  if (chunk.dim() != 2 || chunk.size(0) == 0 || chunk.size(1) != width) {
    fail(
        "The server at {} gave actions of the shape {}, where this simulator takes [rows, {}]. "
        "Serve a policy that was trained for it, or change --env.type.",
        address().shown(), given.sizes().vec(), width);
  }
  if (chunk.size(0) < rows) {
    fail(
        "{0} actions are to be executed, but the server at {1} gave {2}. Add "
        "--policy.n_action_steps={2}.",
        rows, address().shown(), chunk.size(0));
  }
  at::Tensor actions = chunk.narrow(0, 0, rows).to(at::kFloat).contiguous();
  if (!actions.isfinite().all().item<bool>()) {
    fail(
        "The server at {} gave actions that are NaN or infinite. Check its weights and statistics.",
        address().shown());
  }
  return actions;
}

}  // namespace sinew
