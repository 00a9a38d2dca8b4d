#pragma once

#include "support/tiny_pi05.h"

// The checkpoint that LeRobot saved in tests/fixtures/smolvla, and what LeRobot computed with it.
namespace sinew::test {

/// A copy of that checkpoint with its backbone's description.
class TinySmolVla : public TinyCheckpoint {
 public:
  TinySmolVla() : TinyCheckpoint("smolvla/checkpoint", "smolvla/smolvlm") {}
};

inline Batch smolvla_inputs() { return read_batch(fixture("smolvla/inputs.safetensors")); }

inline const SafetensorsFile& smolvla_results() {
  static const SafetensorsFile file(fixture("smolvla/expected.safetensors"));
  return file;
}

/// The `--policy.*` flags under which LeRobot computed the results of that name.
inline Json smolvla_variant(const std::string& name) {
  return Json::parse(smolvla_results().metadata().at("variants")).at(name);
}

}  // namespace sinew::test
