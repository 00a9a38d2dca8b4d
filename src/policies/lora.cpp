#include "policies/lora.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "layers/low_rank.h"
#include "policies/adapted_policy.h"
#include "policies/module_tree.h"
#include "storage/bucket_copy.h"
#include "storage/hub_cache.h"

namespace sinew {
namespace {

/// Declares an adapter's parameters, and freezes all that is not part of it.
class AdapterBuilder {
 public:
  explicit AdapterBuilder(ParameterSet& parameters) : parameters_(&parameters), tree_(parameters) {
    for (Parameter& parameter : parameters.all()) originals_.push_back(&parameter);
  }

  [[nodiscard]] const ModuleTree& tree() const { return tree_; }
  /// The model's own parameters, in its order.
  [[nodiscard]] const std::vector<Parameter*>& originals() const { return originals_; }

  /// Call it in the model's order. Returns the two factors.
  const std::vector<Parameter*>& adapt(Parameter& weight, std::int64_t rank, double scale,
                                       LowRankStart start) {
    const auto [down, up] = add_low_rank(*parameters_, weight, rank, scale, start);
    const Parameter* attention = tree_.attention_around(weight);
    const bool is_nested = attention != nullptr && factors_.contains(attention);
    for (Parameter* factor : {down, up}) {
      contents_.factors[is_nested ? replace_all(factor->name, ".out_proj.", ".base_layer.out_proj.")
                                  : factor->name] = factor;
    }
    // PyTorch's attention reads that weight itself, and so never runs PEFT's layer around it.
    if (attention != nullptr && !is_nested) {
      weight.update = {};
      down->trainable = up->trainable = false;
      idle_example_ = module_of(*attention);
    }
    return factors_[&weight] = {down, up};
  }

  std::unique_ptr<Policy> finish(std::unique_ptr<Policy> policy, const PolicyTraits& traits,
                                 AdapterContents described) {
    described.factors = std::move(contents_.factors);
    contents_ = std::move(described);
    for (Parameter* parameter : originals_) {
      parameter->is_saved = whole_module_of(*parameter) != nullptr;
      parameter->trainable =
          parameter->is_saved && parameter->gets_gradient && !parameter->is_buffer;
      // What is neither read nor saved need not be loaded.
      if (parameter->presence == Presence::kUnread && !parameter->gets_gradient &&
          !parameter->is_saved) {
        parameter->presence = Presence::kListed;
      }
    }
    if (!idle_example_.empty()) {
      log::warn(
          "As in PEFT, an adapter on an attention's out_proj alone has no effect. To adapt all "
          "four projections, name the attention itself, such as {}.",
          idle_example_);
    }
    if (std::ranges::none_of(parameters_->all(), &Parameter::trainable)) {
      fail(
          "No action depends on any module that is adapted, so there is nothing to train. Name "
          "others with --peft.target_modules.");
    }
    number_as_peft(traits.groups_only_trained);
    log::info("LoRA adapts {} modules of {}{}", factors_.size(), contents_.base.name,
              contents_.whole_modules.empty()
                  ? ""
                  : fmt::format(", and trains {} whole", contents_.whole_modules.size()));
    return saved_as_adapter(std::move(policy), std::move(contents_));
  }

 private:
  /// One entry of `parameters()` of the model that PEFT has wrapped.
  struct Listed {
    Parameter* parameter;
    bool is_base;
  };

  [[nodiscard]] const std::string* whole_module_of(const Parameter& parameter) const {
    const auto found = std::ranges::find_if(
        contents_.whole_modules,
        [&](const std::string& module) { return lies_within(parameter.name, module); });
    return found == contents_.whole_modules.end() ? nullptr : &*found;
  }

  /// PEFT's wrapper of a module lists the original first, and then its factors or its copy.
  [[nodiscard]] std::vector<Listed> peft_order() const {
    struct Wrapper {
      std::string module;
      std::vector<Parameter*> own;
    };
    std::vector<Listed> listed;
    std::vector<Wrapper> open;
    const auto close_before = [&](std::string_view name) {
      for (; !open.empty() && !lies_within(name, open.back().module); open.pop_back()) {
        for (Parameter* own : open.back().own) listed.push_back({own, false});
      }
    };
    for (Parameter* parameter : originals_) {
      if (parameter->is_buffer) continue;
      close_before(parameter->name);
      listed.push_back({parameter, true});
      if (const auto found = factors_.find(parameter); found != factors_.end()) {
        open.push_back({module_of(*parameter), found->second});
      } else if (const std::string* whole = whole_module_of(*parameter)) {
        if (open.empty() || open.back().module != *whole) open.push_back({*whole, {}});
        open.back().own.push_back(parameter);
      }
    }
    close_before("");
    return listed;
  }

  void number_as_peft(bool groups_only_trained) const {
    std::vector<Listed> listed = peft_order();
    for (std::int64_t i = 0; i < std::ssize(listed); ++i) {
      if (!listed[i].is_base) listed[i].parameter->position = OptimizerPosition{.in_one_list = i};
    }
    if (groups_only_trained) std::erase_if(listed, [](const Listed& one) { return one.is_base; });
    std::ranges::stable_sort(listed, {}, [](const Listed& one) { return one.parameter->group; });
    for (std::int64_t i = 0; i < std::ssize(listed); ++i) {
      std::optional<OptimizerPosition>& position = listed[i].parameter->position;
      if (position && !listed[i].is_base) position->in_groups = i;
    }
  }

  ParameterSet* parameters_;
  ModuleTree tree_;
  std::vector<Parameter*> originals_;
  /// By the weight that they adapt.
  std::map<const Parameter*, std::vector<Parameter*>> factors_;
  AdapterContents contents_;
  std::string idle_example_;
};

void check_lora_method(const PolicyTraits& traits, const PeftOptions& options) {
  if (!traits.lora_refusal.empty()) {
    fail_usage("{} cannot be trained with --peft.*: {}", traits.title, traits.lora_refusal);
  }
  if (const std::string method = options.method_type.value_or("lora");
      lower_case(method) != "lora") {
    fail_usage("--peft.method_type is {}, and of PEFT's methods Sinew trains only LORA.", method);
  }
}

LowRankStart low_rank_start(const PeftOptions& options, std::int64_t rank) {
  if (!options.init_type) return LowRankStart::kUsual;
  const std::string type = lower_case(*options.init_type);
  if (type == "gaussian") return LowRankStart::kGaussian;
  if (type != "orthogonal") {
    fail_usage(
        "--peft.init_type is {}. Use gaussian or orthogonal, or leave it out: starts that change "
        "the base's weights, such as pissa, olora and loftq, are not supported.",
        *options.init_type);
  }
  if (rank % 2 != 0)
    fail_usage("--peft.init_type=orthogonal needs an even --peft.r, not {}.", rank);
  return LowRankStart::kOrthogonal;
}

[[noreturn]] void refuse_to_continue(const Adapter& adapter, std::string_view what) {
  fail(
      "{} has {}, which Sinew can run and merge, but not train. Merge it with `sinew merge`, and "
      "start a new adapter on the result.",
      adapter.config_path(), what);
}

void check_continuable(const Adapter& adapter) {
  const Json neutral{
      {"use_dora", false}, {"lora_bias", false}, {"lora_dropout", 0}, {"bias", "none"}};
  for (const auto& [key, usual] : neutral.items()) {
    const Json value = adapter.config().value(key, usual);
    if (!value.is_null() && value != usual) {
      refuse_to_continue(adapter, fmt::format("{} = {}", key, dump_json(value)));
    }
  }
}

void warn_of_overruled(const PeftOptions& options, const Adapter& adapter) {
  const auto in_order = [](Json value) {
    if (value.is_array()) std::ranges::sort(value.get_ref<Json::array_t&>(), std::less());
    return value.empty() ? Json() : value;
  };
  const Json given = options.to_lerobot_json();
  std::vector<std::string> overruled;
  for (const auto& [flag, key] : {std::pair{"r", "r"},
                                  {"lora_alpha", "lora_alpha"},
                                  {"target_modules", "target_modules"},
                                  {"full_training_modules", "modules_to_save"}}) {
    const Json saved = adapter.config().value(key, Json());
    // PEFT saves all-linear as the list that it stood for.
    if (!given.contains(flag) || (given[flag] == "all-linear" && saved.is_array())) continue;
    if (in_order(given[flag]) != in_order(saved)) {
      overruled.push_back(fmt::format("--peft.{} stays {}", flag, dump_json(saved)));
    }
  }
  if (overruled.empty()) return;
  log::warn(
      "As in LeRobot, an adapter goes on as it was made: {}. For other settings, merge it with "
      "`sinew merge` and start a new one.",
      fmt::join(overruled, ", "));
}

}  // namespace

AdapterBase describe_base(const std::string& name, const fs::path& folder,
                          const StoredWeights& weights) {
  // Links and branches move, so neither is named.
  AdapterBase base{.name = url_or_path(fs::canonical(folder)),
                   .fingerprint = weights.fingerprint()};
  const std::string repository = split_revision(name).first;
  const std::string cached = "models--" + replace_all(repository, "/", "--");
  for (fs::path at = folder; at.has_relative_path(); at = at.parent_path()) {
    const fs::path snapshots = at.parent_path();
    if (snapshots.filename() != "snapshots" || snapshots.parent_path().filename() != cached ||
        !at.has_filename()) {
      continue;
    }
    base.name = repository;
    base.revision = at.filename().string();
  }
  return base;
}

std::unique_ptr<Policy> start_adapter(std::unique_ptr<Policy> policy, const PolicyTraits& traits,
                                      const PeftOptions& options, const AdapterBase& base) {
  check_lora_method(traits, options);
  const std::int64_t rank = options.r.value_or(PeftOptions::kUsualRank);
  const std::int64_t alpha = options.lora_alpha.value_or(PeftOptions::kUsualAlpha);
  const LowRankStart start = low_rank_start(options, rank);
  const ModuleNames targets =
      options.target_modules.value_or(ModuleNames{.pattern = std::string(traits.lora_targets)});
  AdapterBuilder builder(policy->parameters());
  if (!options.target_modules && targets.pattern.empty()) {
    fail_usage(
        "As in LeRobot, {} has no default modules to adapt. Name some, as in "
        "--peft.target_modules='[\"NAME\"]'. {}",
        traits.title, builder.tree().choices());
  }
  const auto whole_names = options.full_training_modules.value_or(std::vector<std::string>{});
  const std::vector<std::string> whole =
      builder.tree().whole_modules(whole_names, "--peft.full_training_modules");
  for (Parameter* weight : builder.tree().targets(targets, whole, "--peft.target_modules")) {
    builder.adapt(*weight, rank, static_cast<double>(alpha) / static_cast<double>(rank), start);
  }
  const Json config{
      {"peft_type", "LORA"},
      {"r", rank},
      {"lora_alpha", alpha},
      {"lora_dropout", 0.0},
      {"bias", "none"},
      {"target_modules", targets},
      {"modules_to_save", whole_names},
      {"init_lora_weights", options.init_type ? Json(lower_case(*options.init_type)) : Json(true)},
      {"inference_mode", true},
      {"task_type", nullptr}};
  return builder.finish(std::move(policy), traits,
                        {.config = config, .base = base, .whole_modules = whole});
}

std::unique_ptr<Policy> continue_adapter(std::unique_ptr<Policy> policy, const PolicyTraits& traits,
                                         const PeftOptions& options, const AdapterBase& base,
                                         const std::shared_ptr<const Adapter>& adapter) {
  check_lora_method(traits, options);
  check_continuable(*adapter);
  AdapterBuilder builder(policy->parameters());
  const std::string source = adapter->config_path().string();
  const std::vector<std::string> whole = builder.tree().whole_modules(
      json_get_or(adapter->config(), "modules_to_save", std::vector<std::string>{}, source),
      source + ": modules_to_save");
  const auto from_file = [&adapter](const std::string& key, double factor) -> Initializer {
    return [adapter, key, factor](const at::Tensor& destination, Random& /*random*/) {
      adapter->file().read_into(key, destination);
      destination.mul_(factor);
    };
  };
  for (Parameter* weight : builder.originals()) {
    const bool is_attention = weight->adaptable == Adaptable::kAttention;
    const auto found =
        adapter->changes().find(is_attention ? module_of(*weight) + ".weight" : weight->name);
    if (found == adapter->changes().end()) continue;
    const Adapter::Change& change = found->second;
    if (change.up.empty()) {
      if (lies_within_any(weight->name, whole)) continue;
      refuse_to_continue(*adapter, fmt::format("{} outside its modules_to_save", weight->name));
    }
    if (weight->adaptable == Adaptable::kNo || !change.replacement.empty()) {
      refuse_to_continue(*adapter, fmt::format("an update of {}", weight->name));
    }
    const std::int64_t rank = adapter->file().entries().at(change.down).shape.at(0);
    const auto& factors = builder.adapt(*weight, rank, change.scale, LowRankStart::kUsual);
    factors[0]->initializer = from_file(change.down, 1);
    factors[1]->initializer = from_file(change.up, change.up_factor);
  }
  warn_of_overruled(options, *adapter);
  return builder.finish(std::move(policy), traits,
                        {.config = adapter->config(), .base = base, .whole_modules = whole});
}

}  // namespace sinew
