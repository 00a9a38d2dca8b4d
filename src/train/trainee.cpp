#include "train/trainee.h"

#include "base/versioned.h"
#include "parallel/world.h"

namespace sinew {
namespace {

constexpr const char* kPositionFile = "training_step.json";
constexpr int kStateVersion = 1;

}  // namespace

// An optimizer that is made before the policy is spread over the ranks works on this rank alone.
Trainee::Trainee(Policy& policy, const OptimizerOptions& optimizer, std::int64_t total_steps,
                 GradientSums sums)
    : policy_(&policy),
      sharding_(sums == GradientSums::kBySharding ? &Sharding::of(policy.parameters()) : nullptr),
      optimizer_(policy.parameters(), optimizer),
      total_steps_(total_steps) {
  if (sharding_ == nullptr) sharding_ = &Sharding::spread(policy.parameters(), {});
}

void Trainee::announce_update() const {
  for (const auto& call : before_update_) call();
}

void Trainee::confirm_update(const at::Tensor& skip) const {
  for (const auto& call : after_update_) call(skip);
}

void Trainee::save_state(const fs::path& folder) const {
  optimizer_.save(folder / kOptimizerFile);
  save_progress(folder);
}

void Trainee::save_progress(const fs::path& folder) const {
  write_json(folder / kPositionFile, {{"version", kStateVersion},
                                      {"step", position_.step},
                                      {"samples", position_.samples},
                                      {"num_processes", world().size()}});
}

void Trainee::load_state(const fs::path& folder) {
  position_ = read_position(folder);
  optimizer_.load(folder / kOptimizerFile);
}

RunPosition read_position(const fs::path& state_folder) {
  const fs::path path = state_folder / kPositionFile;
  const std::string source = path.string();
  const Json state = read_json(path);
  const std::int64_t step = json_get<std::uint32_t>(state, "step", source);
  if (!state.contains("version")) {
    const std::int64_t batch_size = json_get_or<std::uint16_t>(state, "batch_size", 1, source);
    return {.step = step, .samples = step * batch_size};
  }
  const auto samples =
      json_get<std::int64_t>(read_versioned_json(path, kStateVersion), "samples", source);
  if (samples < 0) fail("{} counts {} samples. Restore the file.", path, samples);
  return {.step = step, .samples = samples};
}

}  // namespace sinew
