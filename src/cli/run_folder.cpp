#include "cli/run_folder.h"

#include <utility>

#include "base/log.h"
#include "base/log_output.h"
#include "base/system.h"
#include "base/text.h"
#include "base/variables.h"
#include "cli/saved_options.h"
#include "parallel/job.h"
#include "parallel/world.h"
#include "train/mirror_fetch.h"

namespace sinew {
namespace {

/// Without links, or empty.
fs::path resolved_last_checkpoint(const fs::path& output_dir) {
  const std::optional<fs::path> found = find_last_checkpoint(output_dir);
  return found ? fs::canonical(*found) : fs::path();
}

void require_unused_folder(const fs::path& folder, bool is_automatic) {
  if (log::holds_only_logs(folder)) return;
  const bool has_checkpoint = find_last_checkpoint(folder).has_value();
  if (RunLock::marks(folder) && !has_checkpoint &&
      (is_automatic || !fs::exists(folder / "metrics.jsonl"))) {
    return;
  }
  require_new_folder(folder, has_checkpoint
                                 ? "--output_dir, or continue that run with --resume=true"
                                 : "--output_dir");
}

/// The saved name may be relative to another folder, or the run may have been moved.
fs::path folder_to_go_on_in(const fs::path& checkpoint, const fs::path& named) {
  fs::path run = checkpoint.parent_path().parent_path();
  if (named.empty()) {
    if (checkpoint.parent_path().filename() == "checkpoints") return run;
    fail_usage("{} was moved out of its run. Name a new folder with --output_dir.", checkpoint);
  }
  // `checkpoints` may be a link to a larger disk.
  if (std::error_code error;
      !fs::equivalent(named, run, error) &&
      !fs::equivalent(named / "checkpoints", checkpoint.parent_path(), error)) {
    require_unused_folder(named, /*is_automatic=*/false);
  }
  return named;
}

/// A checkpoint in a bucket: RUN/checkpoints/NAME.
struct NamedInBucket {
  ObjectUrl run;
  std::string name;

  explicit NamedInBucket(const fs::path& config_path)
      : run(parse_object_url(config_path.string(), "--config_path")) {
    const fs::path checkpoint = fs::path(run.key).parent_path().parent_path();
    if (checkpoint.parent_path().filename() != "checkpoints") {
      fail_usage("To resume from a bucket, --config_path must end in checkpoints/STEP/{}/{}.",
                 kPolicyFolder, kSavedOptionsFile);
    }
    name = checkpoint.filename().string();
    run.key = checkpoint.parent_path().parent_path().string();
  }
};

/// One that is the same at every start of the command, or empty.
fs::path lasting_folder(const TrainOptions& flags, const fs::path& config_path) {
  if (fs::path folder = modelarts_output(); !folder.empty()) return folder;
  if (!flags.remote.is_on() && config_path.empty()) return {};
  const ObjectUrl url =
      flags.remote.is_on() ? flags.remote.place() : NamedInBucket(config_path).run;
  return path_for_key("outputs/train", fs::path(url.bucket).append(url.key).string(), url);
}

/// `name` is a step's, or "last".
void catch_up_with_bucket(const ObjectUrl& url, const std::string& name,
                          const fs::path& output_dir) {
  if (!find_last_checkpoint(output_dir)) require_unused_folder(output_dir, /*is_automatic=*/true);
  const RunLock lock(output_dir);
  if (name == "last") {
    fetch_newest_checkpoint(url, output_dir);
  } else {
    fetch_named_checkpoint(url, name, output_dir);
  }
}

/// The checkpoint and the output folder, or nothing for a new run.
std::vector<fs::path> look_for_checkpoint(const TrainOptions& flags, fs::path config_path) {
  if (!flags.output_dir.empty()) RunLock::require_free(flags.output_dir);
  if (is_object_url(config_path.string())) {
    const NamedInBucket source(std::exchange(config_path, {}));
    catch_up_with_bucket(source.run, source.name, flags.output_dir);
  } else if (flags.remote.is_on() && config_path.empty()) {
    catch_up_with_bucket(flags.remote.place(), "last", flags.output_dir);
  }
  if (flags.resumes_automatically() && !find_last_checkpoint(flags.output_dir)) return {};
  if (config_path.empty()) {
    config_path = last_checkpoint(flags.output_dir) / kPolicyFolder / kSavedOptionsFile;
  }
  require_file(config_path);
  const fs::path checkpoint = fs::canonical(fs::absolute(config_path).parent_path() / "..");
  if (!fs::exists(checkpoint / kStateFolder)) {
    fail(
        "{} is not in a checkpoint with a {} folder, so there is nothing to resume. To train "
        "saved weights in a new run, use --policy.path. To go on with the run that a recipe "
        "started, use --resume=auto.",
        config_path, kStateFolder);
  }
  return {checkpoint, folder_to_go_on_in(checkpoint, flags.output_dir)};
}

/// Nodes with disks of their own may come back in another order.
void require_newest_on_leader(const fs::path& output_dir) {
  if (world().size() == 1) return;
  std::int64_t own = 0;
  if (const auto found = find_last_checkpoint(output_dir)) {
    const std::optional<CheckpointRecord> record = CheckpointRecord::read(*found);
    own = record ? record->step : 0;
  }
  const std::vector<std::string> steps = world().exchange(std::to_string(own));
  for (std::size_t rank = 1; rank < steps.size(); ++rank) {
    if (std::stoll(steps[rank]) <= std::stoll(steps.front())) continue;
    fail(
        "The node of rank {} has a checkpoint of step {} in {}, and the node of rank 0 does not. "
        "Start that node first, or copy its folder to rank 0's.",
        rank, steps[rank], output_dir);
  }
}

}  // namespace

fs::path modelarts_output() {
  const fs::path mount = first_variable({"MA_MOUNT_PATH"});
  if (mount.empty()) return {};
  if (std::string named = first_variable({kModelArtsOutput}); !named.empty()) return named;
  std::vector<fs::path> outputs;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(mount / "outputs", error)) {
    if (entry.is_directory(error)) outputs.push_back(entry.path());
  }
  return outputs.size() == 1 ? outputs.front() : fs::path();
}

fs::path find_resumed_run(TrainOptions flags, const fs::path& config_path, TrainOptions& chosen) {
  const bool is_automatic = flags.resumes_automatically();
  if (!flags.resume && !is_automatic) return {};
  if (is_object_url(flags.output_dir.string())) {
    fail_usage("--output_dir is a folder on a disk. To resume from {}, give that as --remote.url.",
               flags.output_dir);
  }
  // Under `auto` the file holds flags, and names no checkpoint.
  const fs::path named = is_automatic ? fs::path() : config_path;
  if (flags.output_dir.empty() && (named.empty() || is_object_url(named.string()))) {
    flags.output_dir = lasting_folder(flags, named);
  }
  if (flags.output_dir.empty() && is_automatic) {
    fail_usage("--resume=auto needs a folder that stays the same: add --output_dir=DIR.");
  }
  chosen.output_dir = flags.output_dir;
  if (flags.output_dir.empty() && config_path.empty()) {
    fail_usage(
        "--resume needs the run: add --output_dir=DIR, or --config_path="
        "DIR/checkpoints/last/pretrained_model/train_config.json.");
  }
  const auto found = json_as<std::vector<fs::path>>(
      world().from_leader([&] { return dump_json(look_for_checkpoint(flags, named)); }),
      "the checkpoint");
  if (is_automatic) require_newest_on_leader(flags.output_dir);
  if (found.empty()) return {};
  chosen.output_dir = found[1];
  if (world().is_leader()) chosen.last_at_start = resolved_last_checkpoint(chosen.output_dir);
  chosen.shared_checkpoint = share_checkpoint(found[0], chosen.output_dir);
  chosen.resumed_checkpoint = *chosen.shared_checkpoint;
  return chosen.resumed_checkpoint / kPolicyFolder /
         (named.empty() ? kSavedOptionsFile : named.filename());
}

void choose_new_folder(TrainOptions& chosen) {
  if (chosen.job_name.empty()) {
    chosen.job_name = chosen.policy.type.empty() ? "finetune" : chosen.policy.type;
  }
  if (chosen.output_dir.empty()) chosen.output_dir = modelarts_output();
  chosen.output_dir = world().from_leader([&] {
    const fs::path folder =
        chosen.output_dir.empty()
            ? fs::path("outputs/train/" + local_time("%Y-%m-%d/%H-%M-%S_") + chosen.job_name)
            : chosen.output_dir;
    RunLock::require_free(folder);
    require_unused_folder(folder, chosen.resumes_automatically());
    if (chosen.remote.is_on()) {
      require_unused_place(chosen.remote.place(), chosen.resumes_automatically());
    }
    if (fs::exists(folder / "metrics.jsonl")) {
      log::warn("The run in {} has no checkpoint, so it starts again from step 0.", folder);
    }
    return folder.string();
  });
}

void RunFolder::choose_metric(bool has_held_out, bool has_rollouts) {
  std::vector<std::string> measured;
  if (has_rollouts) measured = {"pc_success", "avg_sum_reward"};
  if (has_held_out) measured.emplace_back("eval_loss");
  if (has_held_out && options_->ema.is_on() && options_->ema.use_for_eval) {
    measured.emplace_back("eval_loss_ema");
  }
  metric_ = options_->retention.choose_metric(measured);
}

CheckpointSeries::Settings RunFolder::series() const {
  return {.resumed_checkpoint = options_->resumed_checkpoint,
          .keep_last = options_->retention.keep_last,
          .metric = metric_,
          .attempts_elsewhere = attempts_in_bucket_};
}

void RunFolder::start_mirror() {
  const fs::path& folder = options_->output_dir;
  if (options_->remote.is_on()) {
    attempts_in_bucket_ =
        options_->mirror->start_for_run(folder, options_->retention.keep_last, metric_);
  } else if (const auto claim = world().is_leader() ? MirrorClaim::read(folder) : std::nullopt) {
    log::warn("This run is no longer mirrored. To go on with that, add --remote.url={}",
              shell_quote(claim->url));
  }
}

void RunFolder::drop_copy() {
  world().barrier();
  options_->shared_checkpoint.reset();
}

void RunFolder::leave_finished(std::int64_t steps_done) {
  drop_copy();
  const bool is_mirrored = options_->remote.is_on();
  if (world().is_leader() && (is_mirrored || awaits_link(options_->resumed_checkpoint))) {
    lock_.emplace(options_->output_dir);
  }
  // The last job's final sync may have been cut short.
  if (is_mirrored) start_mirror();
  if (lock_) const CheckpointSeries relinked(options_->output_dir, series());
  log::info("The run has already done {} steps. Raise --steps to go on.", steps_done);
  fmt::print("{}\n", options_->resumed_checkpoint / kPolicyFolder);
}

void RunFolder::announce_end(const Trainee& trainee) const {
  if (!options_->save_checkpoint || !world().is_leader()) return;
  if (trainee.position().step < trainee.total_steps()) {
    log::info("Stopped after step {}. To go on: sinew train --resume=true {}{}",
              trainee.position().step,
              shell_quote(fmt::format("--output_dir={}", options_->output_dir)),
              options_->remote.flags());
  }
  fmt::print("{}\n", last_checkpoint(options_->output_dir) / kPolicyFolder);
}

void RunFolder::claim(PolicyPlan& plan) {
  const fs::path& folder = options_->output_dir;
  if (world().is_leader()) {
    lock_.emplace(folder);
    if (resolved_last_checkpoint(folder) != options_->last_at_start) {
      fail("Another job has saved a checkpoint in {} since this one started. Start it again.",
           folder);
    }
    std::int64_t bytes = plan.checkpoint_bytes();
    for (const Parameter& parameter : plan.parameters().all()) {
      if (options_->ema.is_on() && parameter.is_saved) bytes += parameter.size() * 4;
    }
    prepare_output(folder, options_->save_checkpoint ? bytes : 0);
  }
  world().barrier();
  start_mirror();
  open_rank_log(folder);
  if (options_->resume) check_checkpoint_contents(options_->resumed_checkpoint);
}

void RunFolder::restore(Trainee& trainee) {
  if (options_->ema.is_on()) average_.emplace(trainee, options_->ema);
  if (!options_->resume) return;
  trainee.load_state(options_->resumed_checkpoint / kStateFolder);
  if (average_) average_->load(options_->resumed_checkpoint);
  drop_copy();
}

WeightAverage* RunFolder::average_to_evaluate() {
  return average_ && options_->ema.use_for_eval ? &*average_ : nullptr;
}

std::unique_ptr<Hook> RunFolder::make_checkpointer(Trainee& trainee) const {
  const TrainOptions* options = options_;
  return std::make_unique<Checkpointer>(
      trainee, Checkpointer::Settings{
                   .output_dir = options->output_dir,
                   .period = options->save_freq,
                   .write_options =
                       [options](const fs::path& folder) { save_train_options(*options, folder); },
                   .series = series(),
                   .saves_improvements = metric_ == options->retention.best_metric,
                   .average = average_ ? &*average_ : nullptr});
}

}  // namespace sinew
