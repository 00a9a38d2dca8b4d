#include "eval/record.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "base/log.h"
#include "base/system.h"
#include "data/writer.h"
#include "eval/evaluate.h"
#include "eval/rollout.h"

namespace sinew {
namespace {

/// A task is given up once it has had this many attempts, and as many again for each one kept.
constexpr std::int64_t kAttemptsPerKept = 20;
/// Below this side a camera's pictures are stored as PNG: video would blur what little they hold.
constexpr std::int64_t kSmallestVideoSide = 96;
constexpr const char* kNextReward = "next.reward";
constexpr const char* kNextSuccess = "next.success";

bool is_kept(const EpisodeResult& episode, const RecordOptions& options) {
  return episode.fault.empty() && (episode.success || !options.only_successful);
}

/// Stores each state with the action chosen in it, and then disturbs what is executed. The data
/// so hold the way back from the states that an imperfect imitator drifts into.
class Recorder final : public EpisodeWatcher {
 public:
  Recorder(DatasetWriter& writer, const EnvSpec& spec, const RecordOptions& options, double noise,
           const EpisodeStart& start)
      : writer_(&writer),
        spec_(&spec),
        options_(&options),
        noise_(noise),
        random_(start.seed, "action noise", 0, start.task) {}

  void before_step(RunningEpisode& episode, std::vector<float>& action) override {
    for (const Feature& feature : spec_->observations) {
      frames_[feature.name].push_back(episode.observe(feature.name));
    }
    frames_[kAction].push_back(at::tensor(at::ArrayRef<float>(action)));
    for (float& value : action) value += static_cast<float>(noise_ * random_.normal());
  }

  void after_step(const StepResult& step) override {
    frames_[kNextReward].push_back(at::full({1}, step.reward, at::kFloat));
    frames_[kNextSuccess].push_back(at::full({1}, step.success, at::kBool));
  }

  void finish(RunningEpisode& episode) override {
    if (!is_kept(episode.result(), *options_)) {
      frames_.clear();
      return;
    }
    defer([this, steps = episode.result().steps, instruction = episode.result().instruction] {
      Batch batch{.task = std::vector<std::string>(steps, instruction)};
      for (auto& [name, values] : frames_)
        batch.tensors[name] = at::stack(std::exchange(values, {}));
      encoded_ = writer_->encode(batch);
    });
  }

  void commit() override {
    if (encoded_) writer_->add(std::move(*encoded_));
  }

 private:
  DatasetWriter* writer_;
  const EnvSpec* spec_;
  const RecordOptions* options_;
  double noise_;
  Random random_;
  std::map<std::string, std::vector<at::Tensor>> frames_;
  std::optional<EncodedEpisode> encoded_;
};

WriterSettings recording_settings(const EnvSpec& spec, std::optional<bool> video) {
  Features features = spec.observations;
  for (Feature& feature : features) {
    if (!feature.is_camera()) continue;
    const bool large = std::min(feature.shape[0], feature.shape[1]) >= kSmallestVideoSide;
    feature.dtype = video.value_or(large) ? "video" : "image";
  }
  features.push_back(spec.action);
  features.push_back({.name = kNextReward, .shape = {1}});
  features.push_back({.name = kNextSuccess, .dtype = "bool", .shape = {1}});
  return {.features = features, .fps = static_cast<double>(spec.fps), .robot_type = spec.type};
}

void warn_of_evaluation_starts(const RecordOptions& options, const EnvSpec& spec,
                               std::int64_t per_task) {
  if (spec.protocol.value("init_states", false)) {
    log::warn(
        "Where a task has stored starts, these episodes begin in the very ones that `sinew eval` "
        "scores, which flatters a policy trained on them. Add --env.init_states=false to record "
        "from new starts.");
    return;
  }
  const std::uint64_t last = options.seed + per_task - 1;
  if (options.seed < kEvalSeed + EvalOptions().n_episodes && last >= kEvalSeed) {
    log::warn(
        "Seeds {} to {} overlap those that `sinew eval` uses by default, from {}. Evaluate with "
        "--seed={} or more to score unseen episodes.",
        options.seed, last, kEvalSeed, last + 1);
  }
}

/// An episode's pictures stay in memory until it ends, so only so many may be in progress.
void fit_to_memory(RolloutPlan& plan, const EnvSpec& spec, bool has_policy, std::int64_t bytes) {
  std::int64_t episode_bytes = 0;
  for (const Feature& feature : spec.observations) {
    if (feature.is_camera()) episode_bytes += feature.value_count();
  }
  episode_bytes *= std::ranges::max(spec.tasks, {}, &EnvTask::max_steps).max_steps;
  const std::int64_t wanted = episodes_in_progress(plan, has_policy);
  if (episode_bytes == 0 || wanted <= bytes / episode_bytes) return;

  const std::int64_t batches = has_policy && plan.overlap ? 2 : 1;
  plan.largest_chosen_batch = std::max<std::int64_t>(bytes / episode_bytes / batches, 1);
  const std::int64_t running = episodes_in_progress(plan, has_policy);
  const double episode_gb = static_cast<double>(episode_bytes) / 1e9;
  if (running <= bytes / episode_bytes) {
    log::info("Running {} episodes at once, not {}, since each holds up to {:.2g} GB of pictures.",
              running, wanted, episode_gb);
    return;
  }
  log::warn(
      "{} episodes at once hold up to {:.2g} GB of pictures each, and may exhaust the memory. "
      "Lower {}--env.episode_length or the pictures' size.",
      running, episode_gb, running > batches ? "--batch_size, " : "");
}

/// How far one task's share of the dataset has come.
struct Share {
  std::int64_t wanted = 0;
  std::int64_t attempted = 0;
  std::int64_t kept = 0;
};

std::vector<Share> equal_shares(std::int64_t episodes, std::int64_t tasks) {
  std::vector<Share> shares(tasks);
  for (std::int64_t task = 0; task < tasks; ++task) {
    shares[task].wanted = (episodes / tasks) + (task < episodes % tasks ? 1 : 0);
  }
  return shares;
}

/// As many new episodes as are missing, task by task, so that few tasks are in progress at once.
std::vector<EpisodeStart> next_attempts(std::vector<Share>& shares, std::uint64_t first_seed,
                                        double varied) {
  std::vector<EpisodeStart> starts;
  for (std::size_t task = 0; task < shares.size(); ++task) {
    Share& share = shares[task];
    if (share.attempted >= kAttemptsPerKept * (share.kept + 1)) continue;
    for (std::int64_t missing = share.wanted - share.kept; missing > 0; --missing) {
      const std::uint64_t seed = first_seed + share.attempted;
      starts.push_back({.task = task,
                        .episode = share.attempted++,
                        .seed = seed,
                        .varied = Random(seed, "varied start", 0, task).uniform() < varied});
    }
  }
  return starts;
}

void warn_of_short_shares(const std::vector<Share>& shares, const EnvSpec& spec) {
  for (std::size_t task = 0; task < shares.size(); ++task) {
    const Share& share = shares[task];
    if (share.kept == share.wanted) continue;
    log::warn("{}_{} was given up: of {} episodes, {} could be kept, and {} were wanted.",
              spec.tasks[task].group, spec.tasks[task].id, share.attempted, share.kept,
              share.wanted);
  }
}

}  // namespace

void RecordOptions::Destination::describe(Options& options) {
  options.add("root", root, "the new dataset's folder").required();
  options.add("num_episodes", num_episodes, "episodes to record, shared equally among the tasks")
      .at_least(1)
      .at_most(1e7);
  options.add("video", video, "store cameras as MP4, not PNG; by default from 96 pixels a side");
  options.add("fps", fps, "if given, it must be the simulator's");
  options.unused("repo_id", "the dataset is written to --dataset.root");
  for (const char* name : {"push_to_hub", "private", "tags"}) {
    options.unused(name, "Sinew uploads nothing; use `hf upload` on the folder");
  }
  for (const char* name : {"num_image_writer_processes", "num_image_writer_threads_per_camera",
                           "video_encoding_batch_size", "streaming_encoding", "encoder_threads"}) {
    options.unused(name, "episodes are encoded as they end; use --threads");
  }
  options.unused("reset_time_s", "a simulator resets at once");
  options.fixed("episode_time_s", nullptr, "use --env.episode_length, in steps");
  options.fixed("single_task", nullptr, "the simulator gives each episode's instruction");
}

void RecordOptions::describe(Options& options) {
  options.group("dataset", dataset);
  options.add("seed", seed, "episode I of each task is seeded with this plus I");
  options
      .add("action_noise", action_noise,
           "deviation of noise on the executed action, not the recorded one; by default what suits "
           "the simulator's expert, and 0 for a policy")
      .at_least(0)
      .at_most(1000);
  options
      .add("varied_starts", varied_starts,
           "share of episodes that start as after a mistake; by default what suits the simulator's "
           "expert, and 0 for a policy")
      .at_least(0)
      .at_most(1);
  options.add("batch_size", batch_size, "episodes that share a call of the policy; 0 chooses")
      .at_least(0)
      .at_most(4096);
  options.add("only_successful", only_successful,
              "leave failed episodes out, and run others in their place");
}

Recording record(const Simulator& simulator, Actor actor, const RecordOptions& options) {
  const EnvSpec& spec = simulator.spec();
  const PolicySpec* policy_spec = actor.spec();
  const bool expert = policy_spec == nullptr;
  policy_inputs(policy_spec, spec);
  if (options.dataset.fps.value_or(spec.fps) != spec.fps) {
    fail_usage("--dataset.fps must be {}, the rate of {}. Leave it out.", spec.fps, spec.type);
  }
  const double noise = options.action_noise.value_or(expert ? spec.expert_action_noise : 0);
  const double varied = options.varied_starts.value_or(expert ? spec.expert_varied_starts : 0);

  DatasetWriter writer(options.dataset.root, recording_settings(spec, options.dataset.video));
  std::vector<Share> shares = equal_shares(options.dataset.num_episodes, std::ssize(spec.tasks));
  warn_of_evaluation_starts(options, spec, shares.front().wanted);
  std::vector<EpisodeStart> starts;
  RolloutPlan plan{.label = "Recording",
                   .n_episodes = options.dataset.num_episodes,
                   .batch_size = options.batch_size,
                   .start = [&](std::int64_t position) { return starts[position]; },
                   .watch =
                       [&](const EpisodeStart& start) {
                         return std::make_unique<Recorder>(writer, spec, options, noise, start);
                       },
                   .actions_per_call = options.keeps_action_steps
                                           ? std::nullopt
                                           : protocol_actions_per_call(policy_spec, spec),
                   .max_parallel_tasks = options.max_parallel_tasks,
                   .overlap = actor.remote != nullptr || !options.placement.device.is_cpu()};
  fit_to_memory(plan, spec, !expert, options.memory_bytes.value_or(available_memory_bytes() / 2));

  Recording recording;
  std::vector<EpisodeResult> kept;
  while (!recording.interrupted) {
    starts = next_attempts(shares, options.seed, varied);
    if (starts.empty()) break;
    plan.n_episodes = std::ssize(starts);
    plan.finished_before = std::ssize(kept);
    plan.successes_before = score(kept).successes;
    const std::vector<EpisodeResult> episodes = roll_out(simulator, actor, plan);
    for (std::size_t i = 0; i < episodes.size(); ++i) {
      if (!is_kept(episodes[i], options)) {
        ++recording.left_out;
        continue;
      }
      ++shares[starts[i].task].kept;
      recording.frames += episodes[i].steps;
      kept.push_back(episodes[i]);
    }
    recording.interrupted = episodes.size() < starts.size();
  }
  if (!recording.interrupted) warn_of_short_shares(shares, spec);
  writer.finish();
  recording.score = score(kept);
  return recording;
}

}  // namespace sinew
