#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "base/files.h"
#include "train/checkpoint_series.h"
#include "train/checkpoint_writer.h"
#include "train/hook.h"
#include "train/trainee.h"

namespace sinew {

class WeightAverage;

/// "000200": the name of what belongs to a step of a run.
std::string step_name(std::int64_t step, std::int64_t total_steps);

/// The newest complete checkpoint of a run. Fails if it has none.
fs::path last_checkpoint(const fs::path& output_dir);

/// Creates a run's folder. Fails unless it can be written and has `bytes` free.
void prepare_output(const fs::path& output_dir, std::int64_t bytes);

/// Saves OUTPUT/checkpoints/STEP every `period` steps, at the end and on a signal. A checkpoint
/// appears whole or not at all, and only then does the link `last` move to it. Every rank has one,
/// after all hooks that measure or that touch the weights.
class Checkpointer final : public Hook {
 public:
  /// Adds the run's options to a policy's folder.
  using WriteOptions = std::function<void(const fs::path& policy_folder)>;

  struct Settings {
    fs::path output_dir;
    std::int64_t period = 0;
    WriteOptions write_options;
    CheckpointSeries::Settings series;
    /// Whether a step whose metric is the best so far is saved even if it is not due.
    bool saves_improvements = false;
    /// Null for none.
    const WeightAverage* average = nullptr;
  };

  /// Writes while the trainee takes its next step, so it must last as long as the trainee steps.
  Checkpointer(Trainee& trainee, Settings settings);
  /// Training waits for each checkpoint, and all are kept.
  Checkpointer(const Trainee& trainee, const fs::path& output_dir, std::int64_t period,
               WriteOptions write_options);

  void after_step(StepReport& report) override;
  [[nodiscard]] bool reads_weights(const StepReport& report) const override {
    return report.is_due(settings_.period);
  }
  void on_interrupt(const StepReport& report) override;

 private:
  Checkpointer(const Trainee& trainee, Settings settings, bool is_in_background);

  /// The leader's answer is the one that counts.
  [[nodiscard]] bool is_best_so_far(const StepReport& report) const;
  void save(const StepReport& report, bool is_extra);
  [[nodiscard]] std::vector<TensorFile> tensor_files();
  void add_small_files(const fs::path& folder, const fs::path& final_folder) const;

  const Trainee* trainee_;
  Settings settings_;
  bool is_in_background_;
  WeightFile weights_;
  /// The frozen tensors that bfloat16 holds exactly, once the first checkpoint has found out.
  std::optional<std::set<std::string>> narrow_;
  std::int64_t saved_step_ = -1;
  std::optional<double> best_value_;
  /// The leader's. The writer's thread uses it.
  std::optional<CheckpointSeries> series_;
  CheckpointWriter writer_;
};

}  // namespace sinew
