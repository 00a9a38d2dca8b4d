#include "eval/record.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "base/log.h"
#include "data/writer.h"
#include "eval/evaluate.h"
#include "eval/rollout.h"

namespace sinew {
namespace {

constexpr double kExpertActionNoise = 0.25;
constexpr double kExpertVariedStarts = 0.6;
/// Below this side a camera's pictures are stored as PNG: video would blur what little they hold.
constexpr std::int64_t kSmallestVideoSide = 96;
constexpr const char* kNextReward = "next.reward";
constexpr const char* kNextSuccess = "next.success";

/// Stores each state with the action chosen in it, and then disturbs what is executed. The data
/// so hold the way back from the states that an imperfect imitator drifts into.
class Recorder final : public EpisodeWatcher {
 public:
  Recorder(DatasetWriter& writer, const EnvSpec& spec, double noise, std::uint64_t seed)
      : writer_(&writer), spec_(&spec), noise_(noise), random_(seed, "action noise") {}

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
    Batch batch;
    for (const auto& [name, values] : frames_) batch.tensors[name] = at::stack(values);
    frames_.clear();
    batch.task.assign(episode.result().steps, episode.result().instruction);
    encoded_ = writer_->encode(batch);
  }

  void commit() override { writer_->add(std::move(encoded_)); }

 private:
  DatasetWriter* writer_;
  const EnvSpec* spec_;
  double noise_;
  Random random_;
  std::map<std::string, std::vector<at::Tensor>> frames_;
  EncodedEpisode encoded_;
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

void warn_of_evaluation_seeds(const RecordOptions& options) {
  const std::uint64_t last = options.seed + options.dataset.num_episodes - 1;
  if (options.seed < kEvalSeed + EvalOptions().n_episodes && last >= kEvalSeed) {
    log::warn(
        "Seeds {} to {} overlap those that `sinew eval` uses by default, from {}. Evaluate with "
        "--seed={} or more to score unseen episodes.",
        options.seed, last, kEvalSeed, last + 1);
  }
}

}  // namespace

void RecordOptions::Destination::describe(Options& options) {
  options.add("root", root, "the new dataset's folder").required();
  options.add("num_episodes", num_episodes, "episodes to record").at_least(1).at_most(1e7);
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
  options.add("seed", seed, "episode I is seeded with this plus I");
  options
      .add("action_noise", action_noise,
           fmt::format("deviation of noise on the executed action, not the recorded one; {} for "
                       "the expert, else 0",
                       kExpertActionNoise))
      .at_least(0)
      .at_most(1000);
  options
      .add("varied_starts", varied_starts,
           fmt::format("share of episodes that start as after a mistake; {} for the expert, else 0",
                       kExpertVariedStarts))
      .at_least(0)
      .at_most(1);
  options.add("batch_size", batch_size, "episodes that share a call of the policy; 0 chooses")
      .at_least(0)
      .at_most(4096);
}

Recording record(const Simulator& simulator, Policy* policy, const RecordOptions& options) {
  const EnvSpec& spec = simulator.spec();
  const bool expert = policy == nullptr;
  policy_inputs(expert ? nullptr : &policy->spec(), spec);
  if (options.dataset.fps.value_or(spec.fps) != spec.fps) {
    fail_usage("--dataset.fps must be {}, the rate of {}. Leave it out.", spec.fps, spec.type);
  }
  const double noise = options.action_noise.value_or(expert ? kExpertActionNoise : 0);
  const double varied = options.varied_starts.value_or(expert ? kExpertVariedStarts : 0);

  DatasetWriter writer(options.dataset.root, recording_settings(spec, options.dataset.video));
  warn_of_evaluation_seeds(options);
  const RolloutPlan plan{.label = "Recording",
                         .n_episodes = options.dataset.num_episodes,
                         .batch_size = options.batch_size,
                         .start =
                             [&](std::int64_t position) {
                               const std::uint64_t seed = options.seed + position;
                               return EpisodeStart{
                                   .task = position % spec.tasks.size(),
                                   .episode = position / std::ssize(spec.tasks),
                                   .seed = seed,
                                   .varied = Random(seed, "varied start").uniform() < varied};
                             },
                         .watch =
                             [&](const EpisodeStart& start) {
                               return std::make_unique<Recorder>(writer, spec, noise, start.seed);
                             }};
  const std::vector<EpisodeResult> episodes = roll_out(simulator, policy, plan);
  writer.finish();

  Recording recording{.score = score(episodes),
                      .interrupted = std::ssize(episodes) < plan.n_episodes};
  for (const EpisodeResult& episode : episodes) recording.frames += episode.steps;
  return recording;
}

}  // namespace sinew
