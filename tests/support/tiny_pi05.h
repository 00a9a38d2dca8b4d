#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "formats/safetensors.h"
#include "policies/inputs.h"
#include "policies/registry.h"
#include "support/support.h"

// The checkpoint that LeRobot saved in tests/fixtures/pi05, and what LeRobot computed with it.
namespace sinew::test {

/// A copy of that checkpoint with its tokenizer, which a test may damage.
class TinyCheckpoint {
 public:
  TinyCheckpoint() : TinyCheckpoint("pi05/checkpoint", "tokenizers/gemma") {}
  /// Another among the fixtures, with a folder that it names.
  TinyCheckpoint(const fs::path& checkpoint, const fs::path& named) {
    fs::copy(fixture(checkpoint), path());
    fs::copy(fixture(named), path() / named.filename());
  }

  [[nodiscard]] fs::path path() const { return folder_ / "policy"; }

  [[nodiscard]] std::unique_ptr<Policy> load(PolicyUse use, Json settings = Json::object()) const {
    return plan_policy({.path = path(), .settings = std::move(settings)}, {})->build(use, 0);
  }

  template <class Edit>
  void edit_json(const std::string& name, const Edit& edit) const {
    Json json = read_json(path() / name);
    edit(json);
    write_json(path() / name, json);
  }

  template <class Edit>
  void edit_tensors(const std::string& name, const Edit& edit) const {
    NamedTensors tensors = SafetensorsFile(path() / name).read_all();
    edit(tensors);
    write_safetensors(path() / name, tensors);
  }

 private:
  TemporaryFolder folder_;
};

inline Batch reference_inputs() { return read_batch(fixture("pi05/inputs.safetensors")); }

inline const SafetensorsFile& reference_results() {
  static const SafetensorsFile file(fixture("pi05/expected.safetensors"));
  return file;
}

inline at::Tensor predict(Policy& policy, const Batch& batch) {
  std::vector<Random> streams = sample_streams(0, "test", 0, batch.size());
  return policy.predict(batch, streams);
}

inline at::Tensor loss(Policy& policy, const Batch& batch) {
  std::vector<Random> streams = sample_streams(0, "test", 0, batch.size());
  return policy.loss(batch, streams);
}

/// The catalogue on, off, and with each entry alone on and alone off.
inline std::vector<SpeedupOptions> catalogue_choices() {
  std::vector<SpeedupOptions> choices{{.all = true}, {.all = false}};
  for (std::size_t entry = 0; entry < kSpeedupCount; ++entry) {
    for (const bool all : {true, false}) {
      choices.push_back({.all = all});
      choices.back().entries.at(entry) = !all;
    }
  }
  return choices;
}

}  // namespace sinew::test
