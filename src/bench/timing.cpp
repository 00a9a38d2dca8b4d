#include "bench/timing.h"

#include <algorithm>

#include "base/progress.h"
#include "kernels/matrix_rate.h"

namespace sinew {

void TimingOptions::describe(Options& options) {
  options.add("steps", steps, "timed runs, at least").at_least(1).at_most(1e6);
  options.add("seconds", seconds, "time to measure for, at least").at_least(0).at_most(3600);
  options.add("warmup", warmup, "runs before the timed ones").at_least(0).at_most(1e6);
}

std::vector<double> time_runs(const TimingOptions& options, const std::function<void()>& work) {
  for (std::int64_t i = 0; i < options.warmup; ++i) work();
  std::vector<double> times_ms;
  const Stopwatch total;
  while (std::ssize(times_ms) < options.steps || total.seconds() < options.seconds) {
    const Stopwatch run;
    work();
    times_ms.push_back(1e3 * run.seconds());
  }
  std::ranges::sort(times_ms);
  return times_ms;
}

double measure_matrix_rate(const Placement& placement) { return kernels::matrix_rate(placement); }

}  // namespace sinew
