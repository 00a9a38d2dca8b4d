#include "train/checkpoints.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/log.h"
#include "base/progress.h"

namespace sinew {

std::string step_name(std::int64_t step, std::int64_t total_steps) {
  return fmt::format("{:0{}}", step, std::max<std::size_t>(6, std::to_string(total_steps).size()));
}

fs::path last_checkpoint(const fs::path& output_dir) {
  const fs::path folder = output_dir / "checkpoints";
  if (fs::exists(folder / "last")) return folder / "last";
  // A kill may come between the first checkpoint and its link, and a copy may lose the link.
  std::string newest;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    if (std::ranges::all_of(name, [](unsigned char c) { return std::isdigit(c) != 0; }) &&
        std::pair(name.size(), name) > std::pair(newest.size(), newest)) {
      newest = name;
    }
  }
  if (newest.empty()) {
    fail("{} holds no checkpoint to resume from. Start again without --resume, in a new folder.",
         folder);
  }
  return folder / newest;
}

void prepare_output(const fs::path& output_dir, std::int64_t bytes) {
  const AtomicFile probe(output_dir / "metrics.jsonl");
  std::error_code error;
  const std::uintmax_t available = fs::space(output_dir, error).available;
  if (!error && std::cmp_less(available, bytes)) {
    fail(
        "The disk of {} is too full: a checkpoint takes about {}, and {} is free. Free some space "
        "or name another --output_dir.",
        output_dir, format_bytes(static_cast<double>(bytes)),
        format_bytes(static_cast<double>(available)));
  }
}

Checkpointer::Checkpointer(const Learner& learner, const fs::path& output_dir, std::int64_t period,
                           WriteOptions write_options)
    : learner_(&learner),
      folder_(output_dir / "checkpoints"),
      period_(period),
      write_options_(std::move(write_options)) {
  if (!fs::exists(folder_)) return;
  // What a killed run was writing.
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.') && name.ends_with(".tmp")) fs::remove_all(entry.path());
  }
}

void Checkpointer::after_step(StepReport& report) {
  if (report.is_due(period_)) save(report.step);
}

void Checkpointer::on_interrupt(const StepReport& report) {
  if (!report.is_due(period_)) save(report.step);
}

void Checkpointer::save(std::int64_t step) {
  const std::string name = step_name(step, learner_->total_steps());
  AtomicFolder checkpoint(folder_ / name);
  const fs::path policy_folder = checkpoint.temporary_path() / kPolicyFolder;
  learner_->policy().save(policy_folder, folder_ / name / kPolicyFolder);
  write_options_(policy_folder);
  learner_->save_state(checkpoint.temporary_path() / kStateFolder);
  checkpoint.commit();
  replace_symlink(folder_ / "last", name);
  log::info("Saved {}", folder_ / name);
}

}  // namespace sinew
