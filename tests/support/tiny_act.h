#pragma once

#include <map>
#include <memory>
#include <string>

#include "formats/safetensors.h"
#include "layers/parameters.h"
#include "policies/registry.h"
#include "support/formula.h"
#include "support/support.h"

// The configurations that LeRobot saved in tests/fixtures/act, and what it computed with them.
namespace sinew::test {

inline const SafetensorsFile& act_results() {
  static const SafetensorsFile file(fixture("act/expected.safetensors"));
  return file;
}

inline Batch act_inputs() { return read_batch(fixture("act/inputs.safetensors")); }

/// One of them as a whole checkpoint, with LeRobot's tensor names and the formula's values. It is
/// written once and shared.
inline fs::path act_checkpoint(const std::string& name) {
  static const TemporaryFolder folder;
  fs::path path = folder / name;
  if (fs::exists(path)) return path;
  fs::copy(fixture("act") / name, path);
  NamedTensors weights;
  const Json shapes = Json::parse(act_results().metadata().at(name + "/shapes"));
  for (const auto& [tensor, shape] : shapes.items()) {
    weights[tensor] = formula_weight(tensor, shape.get<Shape>());
  }
  write_safetensors(path / "model.safetensors", weights);
  return path;
}

inline std::unique_ptr<Policy> load_act(const std::string& name, PolicyUse use,
                                        Json settings = Json::object()) {
  return plan_policy({.path = act_checkpoint(name), .settings = std::move(settings)}, {})
      ->build(use, 0);
}

}  // namespace sinew::test
