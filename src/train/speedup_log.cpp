#include "train/speedup_log.h"

#include "base/log.h"
#include "base/speedup_record.h"
#include "parallel/world.h"

namespace sinew {

void SpeedupLog::after_step(StepReport& /*report*/) {
  if (!world().is_leader()) return;
  std::size_t notes = 0;
  for (const Speedup speedup : all_speedups()) {
    if (notes_on(speedup).is_applied) ++notes;
    if (notes_on(speedup).obstacle != nullptr) ++notes;
  }
  if (recorded_ == notes) return;
  const fs::path path = folder_ / kSpeedupRecordFile;
  if (!recorded_) {
    require_named_speedups();
    log::info("{} of {} speed-ups apply. {} says which, and why the others do not.",
              applied_speedups().size(), kSpeedupCount, path);
  }
  write_json(path, speedup_record());
  recorded_ = notes;
}

}  // namespace sinew
