#pragma once

#include <cstdint>
#include <functional>

#include "base/files.h"
#include "train/hook.h"
#include "train/learner.h"

namespace sinew {

inline constexpr const char* kPolicyFolder = "pretrained_model";
inline constexpr const char* kStateFolder = "training_state";

/// "000200": the name of what belongs to a step of a run.
std::string step_name(std::int64_t step, std::int64_t total_steps);

/// The newest complete checkpoint of a run. Fails if it has none.
fs::path last_checkpoint(const fs::path& output_dir);

/// Creates a run's folder. Fails unless it can be written and has `bytes` free.
void prepare_output(const fs::path& output_dir, std::int64_t bytes);

/// Saves OUTPUT/checkpoints/STEP every `period` steps, at the end and on a signal. A checkpoint
/// appears whole or not at all, and only then does the link `last` move to it.
class Checkpointer final : public Hook {
 public:
  /// Adds the run's options to a policy's folder.
  using WriteOptions = std::function<void(const fs::path& policy_folder)>;

  Checkpointer(const Learner& learner, const fs::path& output_dir, std::int64_t period,
               WriteOptions write_options);
  void after_step(StepReport& report) override;
  [[nodiscard]] bool reads_weights(const StepReport& report) const override {
    return report.is_due(period_);
  }
  void on_interrupt(const StepReport& report) override;

 private:
  void save(std::int64_t step);

  const Learner* learner_;
  fs::path folder_;
  std::int64_t period_;
  WriteOptions write_options_;
};

}  // namespace sinew
