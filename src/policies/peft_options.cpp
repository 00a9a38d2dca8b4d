#include "policies/peft_options.h"

namespace sinew {

template <>
ModuleNames json_as<ModuleNames>(const Json& value, std::string_view what) {
  if (value.is_string()) {
    // A pattern too may begin and end with a bracket, but not with a list of mere names between.
    const auto& text = value.get_ref<const std::string&>();
    const bool is_list = text.starts_with('[') && text.ends_with(']') &&
                         text.find_first_of("[]*+?|\\", 1) == text.size() - 1;
    if (!is_list) return {.pattern = text};
  }
  return {.suffixes = json_as<std::vector<std::string>>(value, what)};
}

void to_json(Json& value, const ModuleNames& names) {
  value = names.pattern.empty() ? Json(names.suffixes) : Json(names.pattern);
}

void PeftOptions::describe(Options& options) {
  options.add("method_type", method_type, "LORA; any --peft flag trains an adapter");
  options.add("target_modules", target_modules,
              "what to adapt: a list of names' last parts, a regular expression, or all-linear; "
              "by default the expert's q_proj and v_proj, and the state and action projections");
  options.add("full_training_modules", full_training_modules,
              "modules that are trained whole, and saved with the adapter");
  options.add("r", r, "the rank; by default 16").at_least(1).at_most(4096);
  options.add("lora_alpha", lora_alpha, "updates are scaled by lora_alpha / r; by default 8")
      .at_least(1);
  options.add("init_type", init_type, "gaussian or orthogonal, in place of PEFT's usual start");
}

Json PeftOptions::to_lerobot_json() const {
  Json values;
  const auto add = [&values](const char* key, const auto& field) {
    if (field) values[key] = *field;
  };
  add("method_type", method_type);
  add("target_modules", target_modules);
  add("full_training_modules", full_training_modules);
  add("r", r);
  add("lora_alpha", lora_alpha);
  add("init_type", init_type);
  return values;
}

}  // namespace sinew
