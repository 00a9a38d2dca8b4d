#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace sinew {

/// What a finished step tells the hooks.
struct StepReport {
  /// Counted from 1.
  std::int64_t step = 0;
  bool is_last = false;
  /// Those of this step, and of the run so far.
  std::int64_t samples = 0;
  std::int64_t total_samples = 0;
  double lr = 0;
  /// Whether a profiler has slowed this step down.
  bool is_traced = false;
  /// Figures of the step itself, such as `loss`. The log shows their means.
  std::map<std::string, double> figures;
  /// Figures that a hook measured after this step, such as `eval_loss`. Later hooks see them.
  std::map<std::string, double> measurements;

  /// Whether something that is done every `period` steps, and at the end, is due. 0 means only at
  /// the end.
  [[nodiscard]] bool is_due(std::int64_t period) const {
    return is_last || (period > 0 && step % period == 0);
  }
};

/// Evaluation, logging and saving, of which the training loop knows nothing. Hooks run in order.
class Hook {
 public:
  Hook() = default;
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;
  virtual ~Hook() = default;

  /// Before the first step of a new run, or the next one of a resumed run.
  virtual void on_start(std::int64_t /*steps_done*/) {}
  virtual void after_step(StepReport& report) = 0;
  /// Whether `after_step` will use the policy or the learner. If no hook will, it may be called
  /// when the next step is under way. `report` has no figures yet.
  [[nodiscard]] virtual bool reads_weights(const StepReport& /*report*/) const { return true; }
  /// A signal ends the run early. `report` is the one that `after_step` has just been given.
  virtual void on_interrupt(const StepReport& /*report*/) {}
};

}  // namespace sinew
