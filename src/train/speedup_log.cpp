#include "train/speedup_log.h"

#include "base/log.h"
#include "base/speedup_record.h"
#include "parallel/world.h"

namespace sinew {

void SpeedupLog::after_step(StepReport& /*report*/) {
  if (!world().is_leader()) return;
  const std::vector<std::string_view> applied = applied_speedups();
  if (recorded_ == applied.size()) return;
  const fs::path path = folder_ / kSpeedupRecordFile;
  if (!recorded_) {
    require_named_speedups(to_come_);
    log::info("{} of {} speed-ups apply. {} says which, and why the others do not.", applied.size(),
              kSpeedupCount, path);
  }
  write_json(path, speedup_record());
  recorded_ = applied.size();
}

}  // namespace sinew
