#include "policies/mlp/rsl_rl.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/text.h"
#include "formats/pickle.h"
#include "formats/torch_file.h"

namespace sinew::mlp {
namespace {

/// The start of a tensor's name in some release, and what it is in release 5. The first match
/// holds. Whatever matches none, such as the optimizer's state, is no part of the policy.
constexpr std::array<std::pair<std::string_view, std::string_view>, 16> kReleaseNames{{
    // Release 4.
    {"actor_state_dict.std", "actor.distribution.std_param"},
    {"actor_state_dict.log_std", "actor.distribution.log_std_param"},
    // Releases 4 to 6.
    {"actor_state_dict.", "actor."},
    {"critic_state_dict.", "critic."},
    // Releases 2 and 3.
    {"model_state_dict.std", "actor.distribution.std_param"},
    {"model_state_dict.log_std", "actor.distribution.log_std_param"},
    {"model_state_dict.actor.", "actor.mlp."},
    {"model_state_dict.critic.", "critic.mlp."},
    {"model_state_dict.actor_obs_normalizer.", "actor.obs_normalizer."},
    {"model_state_dict.critic_obs_normalizer.", "critic.obs_normalizer."},
    {"obs_norm_state_dict.", "actor.obs_normalizer."},
    {"critic_obs_norm_state_dict.", "critic.obs_normalizer."},
    {"privileged_obs_norm_state_dict.", "critic.obs_normalizer."},
    // What remains of these has no place in an actor, and is thus refused by name.
    {"model_state_dict.", "actor."},
    {"student_state_dict.", "actor.student."},
    {"teacher_state_dict.", "actor.teacher."},
}};

std::string name_in_release_5(std::string_view name) {
  for (const auto& [start, replacement] : kReleaseNames) {
    if (name.starts_with(start)) return fmt::format("{}{}", replacement, name.substr(start.size()));
  }
  return {};
}

[[noreturn]] void refuse_model(const fs::path& path, std::string_view cause) {
  fail(
      "{} is not a policy that Sinew can run: {}. Of rsl_rl's models it reads PPO's plain MLP with "
      "one learned deviation per action, and no recurrent, convolutional or distilled one. Name "
      "another with --policy.path.",
      path, cause);
}

/// One of rsl_rl's two models, taken out of its state dict.
struct Network {
  /// From the inputs to the outputs.
  std::vector<std::int64_t> sizes;
  /// "mlp.0.weight" and so on.
  NamedTensors layers;

  [[nodiscard]] std::vector<std::int64_t> hidden_sizes() const {
    return {sizes.begin() + 1, sizes.end() - 1};
  }
};

at::Tensor take(NamedTensors& state, const std::string& name) {
  auto node = state.extract(name);
  return node.empty() ? at::Tensor() : std::move(node.mapped());
}

/// The buffers of `RunningMoments`, or none.
NamedTensors take_moments(NamedTensors& state, std::int64_t size, const fs::path& path) {
  const at::Tensor mean = take(state, "obs_normalizer._mean");
  if (!mean.defined()) return {};
  const at::Tensor variance = take(state, "obs_normalizer._var");
  at::Tensor count = take(state, "obs_normalizer.count");
  take(state, "obs_normalizer._std");
  // The first releases did not save it.
  if (!count.defined()) count = at::zeros({}, at::kLong);
  if (!variance.defined() || mean.numel() != size || variance.numel() != size ||
      count.numel() != 1 || count.lt(0).item<bool>()) {
    refuse_model(path, fmt::format("its normaliser does not fit its {} inputs", size));
  }
  return {{"mean", mean.flatten()},
          {"variance", variance.flatten()},
          {"count", RunningMoments::digits_of(count.reshape({}).to(at::kLong))}};
}

/// Leaves in `state` what belongs to no layer.
Network take_network(NamedTensors& state, const fs::path& path) {
  Network network;
  for (int i = 0; state.contains(fmt::format("mlp.{}.weight", i)); i += 2) {
    const at::Tensor weight = take(state, fmt::format("mlp.{}.weight", i));
    const at::Tensor bias = take(state, fmt::format("mlp.{}.bias", i));
    if (weight.dim() != 2 || !weight.is_floating_point() || !bias.defined() ||
        bias.sizes() != weight.sizes().slice(0, 1) ||
        (i > 0 && weight.size(1) != network.sizes.back())) {
      refuse_model(path, fmt::format("layer {} is no linear layer that fits the one before", i));
    }
    if (i == 0) network.sizes.push_back(weight.size(1));
    network.sizes.push_back(weight.size(0));
    network.layers[fmt::format("mlp.{}.weight", i)] = weight;
    network.layers[fmt::format("mlp.{}.bias", i)] = bias;
  }
  return network;
}

void add_under(std::string_view prefix, const NamedTensors& tensors, NamedTensors& all) {
  for (const auto& [name, tensor] : tensors) all[fmt::format("{}{}", prefix, name)] = tensor;
}

/// Both of our networks see the same normalised observations, and rsl_rl's need not.
void add_critic(NamedTensors state, Saved& saved) {
  const Network critic = take_network(state, saved.path);
  const std::int64_t inputs = saved.interface.input_size();
  if (critic.sizes.size() < 3 || critic.sizes.front() != inputs || critic.sizes.back() != 1) {
    saved.lack_of_critic = "its critic is no MLP over the actor's observations";
    return;
  }
  const NamedTensors moments = take_moments(state, inputs, saved.path);
  // Without observations of its own, release 2's critic leaves its normaliser as it began.
  const bool is_unused = !moments.empty() && !moments.at("mean").any().item<bool>();
  const auto is_shared = [&](const auto& moment) {
    const at::Tensor& own = saved.values.at("obs_normalizer." + moment.first);
    return moment.first == "count" || own.to(at::kFloat).allclose(moment.second.to(at::kFloat));
  };
  if (!state.empty() || moments.empty() == saved.config.obs_normalization ||
      !(is_unused || std::ranges::all_of(moments, is_shared))) {
    saved.lack_of_critic = "its critic sees the observations otherwise than its actor";
    return;
  }
  saved.lack_of_critic.clear();
  saved.config.critic_hidden_dims = critic.hidden_sizes();
  add_under("critic.", critic.layers, saved.values);
}

/// The value under `key` if `dict` is a dict that has it, and otherwise null.
const Pickled* member_of(const Pickled* dict, std::string_view key) {
  if (dict == nullptr || dict->kind != Pickled::Kind::kDict) return nullptr;
  for (std::size_t i = 0; i < dict->items.size(); i += 2) {
    if (dict->items[i]->text == key) return dict->items[i + 1];
  }
  return nullptr;
}

/// Genesis pickles a list of settings, among them the runner's. Those have an entry for each
/// network, or until rsl_rl 3 one for the "policy". Empty if none names an activation.
std::string activation_in(const Pickled& settings, std::string_view network) {
  for (const Pickled* part : settings.items) {
    for (const std::string_view key : {network, std::string_view("policy")}) {
      const Pickled* name = member_of(member_of(part, key), "activation");
      if (name != nullptr && name->kind == Pickled::Kind::kText) return lower_case(name->text);
    }
  }
  return {};
}

void read_genesis_settings(const fs::path& path, Saved& saved) {
  constexpr std::size_t kMostBytes = std::size_t{16} << 20U;
  const Pickle pickle(read_file(path, kMostBytes), path);
  if (pickle.root().kind != Pickled::Kind::kList && pickle.root().kind != Pickled::Kind::kTuple) {
    fail(
        "{} is not Genesis's list of settings, and Sinew runs no code from files. Move it away, "
        "and give --policy.activation.",
        path);
  }
  const std::string activation = activation_in(pickle.root(), "actor");
  if (activation.empty()) return;
  if (!is_activation(activation)) {
    fail("{} names the activation {:?}, and Sinew has only tanh, elu and relu. Train with one.",
         path, activation);
  }
  saved.config.activation = activation;
  if (const std::string other = activation_in(pickle.root(), "critic");
      !other.empty() && other != activation) {
    saved.lack_of_critic = "its critic has another activation than its actor";
    std::erase_if(saved.values, [](const auto& pair) { return pair.first.starts_with("critic."); });
  }
}

}  // namespace

bool is_rsl_rl_file(const fs::path& path) {
  // The section passes over what else Prismatic's checkpoints hold.
  const TorchFile file(path, "model");
  return std::ranges::any_of(
      file.entries(), [](const auto& entry) { return !name_in_release_5(entry.first).empty(); });
}

std::optional<fs::path> latest_rsl_rl_file(const fs::path& folder) {
  constexpr std::string_view kStart = "model_";
  std::map<std::uint64_t, fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kStart)) continue;
    std::uint64_t number = 0;
    const auto [rest, error] =
        std::from_chars(&name[kStart.size()], std::to_address(name.end()), number);
    if (error == std::errc() && std::string_view(rest) == ".pt") files[number] = entry.path();
  }
  if (files.empty()) return std::nullopt;
  return files.rbegin()->second;
}

Saved from_actor_state_dict(NamedTensors state, const fs::path& path) {
  const Network actor = take_network(state, path);
  const bool is_log = state.contains("distribution.log_std_param");
  const std::string deviation_name =
      is_log ? "distribution.log_std_param" : "distribution.std_param";
  const at::Tensor deviation = take(state, deviation_name);
  for (const auto& [name, tensor] : state) {
    if (!name.starts_with("obs_normalizer.")) refuse_model(path, fmt::format("it has {:?}", name));
  }
  if (actor.sizes.size() < 3) refuse_model(path, "it has no actor with a hidden layer");
  if (!deviation.defined() || deviation.sizes() != at::IntArrayRef(actor.sizes.back())) {
    refuse_model(path, "it has no fixed deviation for each of its outputs");
  }
  const NamedTensors moments = take_moments(state, actor.sizes.front(), path);
  if (!state.empty()) refuse_model(path, fmt::format("it has {:?}", state.begin()->first));

  Saved saved{.path = path,
              .config = {.actor_hidden_dims = actor.hidden_sizes(),
                         .critic_hidden_dims = actor.hidden_sizes(),
                         .activation = "",
                         .std_type = is_log ? "log" : "scalar",
                         .obs_normalization = !moments.empty()},
              .interface = {.inputs = {{.name = kState, .shape = {actor.sizes.front()}}},
                            .action_size = actor.sizes.back()},
              .values = {{"actor." + deviation_name, deviation}},
              .lack_of_critic = "it holds only an actor"};
  add_under("actor.", actor.layers, saved.values);
  add_under("obs_normalizer.", moments, saved.values);
  saved.interface.check(path.string());
  return saved;
}

Saved read_rsl_rl_file(const fs::path& path) {
  const TorchFile file(path);
  NamedTensors actor;
  NamedTensors critic;
  std::size_t bytes = 0;
  for (const auto& [stored_name, entry] : file.entries()) {
    const std::string name = name_in_release_5(stored_name);
    if (name.empty()) continue;
    // Tensors may share their values, so the file's size does not bound their sum.
    constexpr std::size_t kMostBytes = std::size_t{2} << 30U;
    if (bytes += entry.bytes.size(); bytes > kMostBytes) refuse_model(path, "it has over 2 GB");
    (name.starts_with("actor.") ? actor : critic)[name.substr(name.find('.') + 1)] =
        file.read(stored_name);
  }
  Saved saved = from_actor_state_dict(std::move(actor), path);
  if (!critic.empty()) add_critic(std::move(critic), saved);
  if (const fs::path settings = path.parent_path() / "cfgs.pkl"; fs::exists(settings)) {
    read_genesis_settings(settings, saved);
  }
  return saved;
}

NamedTensors actor_state_dict(const ActorCritic& policy) {
  NamedTensors state;
  const auto add = [&](const Parameter& parameter) {
    state[parameter.name.substr(parameter.name.find('.') + 1)] = parameter.value;
  };
  add(policy.deviation_parameter());
  for (const auto& [weight, bias] : policy.actor().layers()) {
    add(*weight);
    add(*bias);
  }
  if (const RunningMoments* moments = policy.moments()) {
    state["obs_normalizer._mean"] = moments->mean().unsqueeze(0);
    state["obs_normalizer._var"] = moments->variance().unsqueeze(0);
    state["obs_normalizer._std"] = moments->variance().sqrt().unsqueeze(0);
    state["obs_normalizer.count"] = moments->count();
  }
  for (auto& [name, tensor] : state) {
    TORCH_CHECK(tensor.defined(), "only a policy that was loaded for training has its weights");
    tensor = tensor.detach().cpu();
  }
  return state;
}

}  // namespace sinew::mlp
