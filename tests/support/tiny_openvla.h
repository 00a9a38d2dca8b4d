#pragma once

#include <cstdint>
#include <string>

#include "support/formula.h"
#include "support/tiny_pi05.h"

// A tiny OpenVLA in the published layout, and what timm and transformers computed with it. See
// tools/fixtures/make_openvla.py.
namespace sinew::test {

/// Its pictures' side, at which nothing is resized.
inline constexpr std::int64_t kOpenVlaSide = 42;

/// The tensors under their published names. OFT adds its action head and its state's projector.
inline NamedTensors openvla_weights(bool is_oft = false) {
  NamedTensors weights;
  const Json shapes = read_json(fixture("openvla/shapes.json"));
  for (const auto& [name, shape] : shapes.items()) {
    if (!is_oft && (name.starts_with("action_head") || name.starts_with("proprio"))) continue;
    weights[name] = formula_weight(name, shape.get<std::vector<std::int64_t>>());
  }
  // So that action tokens win, as in a trained model.
  weights.at("language_model.lm_head.weight").slice(0, 31744, 32000).mul_(3);
  return weights;
}

/// A fine-tuned model's folder, which a test may damage. It has the real vocabulary's size, 7
/// action values and 8 of state. dataset_statistics.json has libero_spatial_no_noops, and without
/// that file config.json offers bridge_orig and taco_play.
class TinyOpenVla : public TinyCheckpoint {
 public:
  explicit TinyOpenVla(bool is_oft = false)
      : TinyCheckpoint("openvla/checkpoint", "openvla/shapes.json") {
    fs::remove(path() / "shapes.json");
    write_safetensors(path() / "model.safetensors", openvla_weights(is_oft));
  }
};

/// Three samples whose prompts differ in length, with two cameras, the state, and the actions that
/// the variant trains on.
inline Batch openvla_inputs(bool is_oft = false) {
  Batch batch = read_batch(fixture("openvla/inputs.safetensors"));
  if (!is_oft) batch.tensors[kAction] = batch.at(kAction).narrow(1, 0, 1).contiguous();
  return batch;
}

inline const SafetensorsFile& openvla_results() {
  static const SafetensorsFile file(fixture("openvla/expected.safetensors"));
  return file;
}

}  // namespace sinew::test
