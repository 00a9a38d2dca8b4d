#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <limits>
#include <map>
#include <thread>
#include <vector>

#include "base/random.h"
#include "envs/libero/goal.h"
#include "envs/libero/start.h"
#include "envs/registry.h"
#include "formats/image.h"
#include "formats/safetensors.h"
#include "render/resample.h"
#include "support/tiny_libero.h"

namespace sinew::libero {
namespace {

constexpr const char* kFrontPicture = "observation.images.image";
constexpr const char* kWristPicture = "observation.images.image2";

std::unique_ptr<Simulator> tiny_simulator(const std::string& suite, const std::vector<int>& ids,
                                          const Json& more = Json::object()) {
  Json settings{{"assets", test::tiny_libero_assets().string()},
                {"task", suite},
                {"task_ids", ids},
                {"renderer", "cpu"}};
  settings.update(more);
  return make_simulator({.type = "libero", .settings = settings});
}

std::span<const float> action_row(const at::Tensor& actions, std::int64_t step) {
  return {actions.const_data_ptr<float>() + 7 * step, 7};
}

/// The state after the reset and after each action.
at::Tensor states_under(Env& env, const EpisodeStart& start, const at::Tensor& actions) {
  env.reset(start);
  std::vector<at::Tensor> states{env.observe(kState)};
  for (std::int64_t step = 0; step < actions.size(0); ++step) {
    env.step(action_row(actions, step));
    states.push_back(env.observe(kState));
  }
  return at::stack(states);
}

at::Tensor strongly_red(const at::Tensor& picture) {
  const at::Tensor rgb = picture.to(at::kInt);
  return (rgb.select(2, 0) > 60) & (rgb.select(2, 0) > 6 * (rgb.select(2, 1) + rgb.select(2, 2)));
}

class LiberoEnvTest : public ::testing::Test {
 protected:
  test::CapturedLog log_;
  SafetensorsFile runs_{test::fixture("libero_runs.safetensors")};
};

TEST_F(LiberoEnvTest, EpisodesFollowLeRobotsAndSucceedAtTheSameStep) {
  struct Run {
    std::string name;
    std::string suite;
    int id;
    Json settings;
    bool succeeds;
  };
  const std::vector<Run> runs{
      {"relative", "libero_goal", 8, Json::object(), false},
      {"absolute", "libero_object", 1, {{"control_mode", "absolute"}}, false},
      {"sampled", "libero_object", 1, {{"init_states", false}, {"fps", 30}}, false},
      {"basket", "libero_object", 0, Json::object(), true},
      {"plate", "libero_goal", 8, Json::object(), true}};
  for (const Run& run : runs) {
    for (const bool is_fast : {true, false}) {
      SCOPED_TRACE(fmt::format("{}, fast_physics: {}", run.name, is_fast));
      const test::ScopedSpeedups speedups({.all = is_fast});
      const auto simulator = tiny_simulator(run.suite, {run.id}, run.settings);
      EXPECT_EQ(simulator->spec().protocol["fast_physics"], is_fast);
      const auto env = simulator->make_env();
      const at::Tensor actions = runs_.read(run.name + ".action");
      const at::Tensor states = runs_.read(run.name + ".state");
      const at::Tensor successes = runs_.read(run.name + ".success");
      env->reset({.episode = 1, .seed = 1001});
      StepResult result;
      for (std::int64_t step = 0; step < actions.size(0); ++step) {
        ASSERT_TRUE(test::close(env->observe(kState), states[step], 2e-5)) << step;
        result = env->step(action_row(actions, step));
        ASSERT_EQ(result.success, successes[step].item<bool>()) << step;
      }
      EXPECT_EQ(result.terminated, run.succeeds);
      EXPECT_EQ(result.reward, run.succeeds ? 1 : 0);
      EXPECT_EQ(env->outcome()["conditions_met"], Json::array({run.succeeds}));
    }
  }
}

TEST_F(LiberoEnvTest, FactsAreTrueWhereLiberoSaysSo) {
  const LiberoAssets assets = find_libero_assets(test::tiny_libero_assets());
  const TaskSource source = select_tasks("libero_goal", std::array<std::int64_t, 1>{7}).front();
  EpisodeModel episode(SceneCache(assets, {read_task(assets, source, InitStates::kStored)}).get(0));
  const Scene& scene = episode.scene();
  const MujocoData data(mj_makeData(&episode.model()));
  episode.start(1000, 0, *data);
  Physics physics(episode.model(), *data, Engine::kFast);

  const std::map<std::string, Predicate> predicates{
      {"on", Predicate::kOn},          {"in", Predicate::kIn},       {"up", Predicate::kUp},
      {"open", Predicate::kOpen},      {"close", Predicate::kClose}, {"turnon", Predicate::kTurnOn},
      {"turnoff", Predicate::kTurnOff}};
  const auto facts = parse_json(runs_.metadata().at("facts"), "facts")
                         .get<std::vector<std::vector<std::string>>>();
  const at::Tensor positions = runs_.read("judged.qpos");
  const at::Tensor truth = runs_.read("judged.truth");
  ASSERT_TRUE((truth.any(0) & ~truth.all(0)).all().item<bool>());
  for (std::int64_t row = 0; row < positions.size(0); ++row) {
    std::copy_n(positions[row].const_data_ptr<float>(), positions.size(1), data->qpos);
    physics.restart();
    physics.prepare();
    physics.locate_all();
    for (std::int64_t i = 0; i < std::ssize(facts); ++i) {
      const Condition condition{.predicate = predicates.at(facts[i][0]),
                                .subject = scene.find(facts[i][1]),
                                .object = facts[i].size() > 2 ? scene.find(facts[i][2]) : -1};
      ASSERT_EQ(holds(scene, condition, *data, physics.touching()), truth[row][i].item<bool>())
          << fmt::format("{} in state {}", facts[i], row);
    }
  }
}

TEST_F(LiberoEnvTest, AnEpisodeDependsNeitherOnThoseBeforeItNorOnItsThread) {
  const auto simulator = tiny_simulator("libero_goal", {0, 8}, {{"observation_height", 32}});
  const at::Tensor actions = runs_.read("plate.action");
  const EpisodeStart start{.task = 1, .episode = 1, .seed = 1001};
  const auto fresh = simulator->make_env();
  at::Tensor expected;
  std::thread other([&] { expected = states_under(*fresh, start, actions); });

  const auto used = simulator->make_env();
  states_under(*used, {.task = 0, .seed = 5}, runs_.read("relative.action"));
  // This one ends with the gripper shut and the objects asleep.
  states_under(*used, {.task = 1, .episode = 2, .seed = 6},
               at::tensor({0.0F, 0.1F, 0.1F, 0.1F, 0.0F, 0.0F, 1.0F}).repeat({40, 1}));
  const at::Tensor again = states_under(*used, start, actions);
  other.join();
  EXPECT_TRUE(at::equal(again, expected));
  EXPECT_TRUE(at::equal(used->observe(kWristPicture), fresh->observe(kWristPicture)));
}

TEST_F(LiberoEnvTest, ADivergedSimulationIsAFaultThatTheNextResetClears) {
  const auto simulator = tiny_simulator("libero_object", {1}, {{"control_mode", "absolute"}});
  const auto env = simulator->make_env();
  const at::Tensor actions = runs_.read("absolute.action");
  const at::Tensor before = states_under(*env, {}, actions);
  const StepResult result = env->step(std::vector(7, std::numeric_limits<float>::quiet_NaN()));
  EXPECT_TRUE(test::contains(result.fault, {"diverged"}));
  EXPECT_FALSE(result.success);
  EXPECT_TRUE(env->observe(kState).isfinite().all().item<bool>());
  EXPECT_TRUE(at::equal(states_under(*env, {}, actions), before));
}

TEST_F(LiberoEnvTest, ALitBurnerShowsThatPicturesAreUprightAndMirrored) {
  const test::TemporaryFolder folder;
  const auto red_pixels = [&](const std::string& knob) {
    std::string task = read_file(test::tiny_libero_assets() /
                                 "libero/bddl_files/libero_goal/put_the_bowl_on_the_plate.bddl");
    task.insert(task.find("(On "), fmt::format("({} flat_stove_1)", knob));
    write_file(folder / "own.bddl", task);
    const auto simulator = tiny_simulator((folder / "own.bddl").string(), {0},
                                          {{"observation_height", 96}, {"observation_width", 128}});
    EXPECT_EQ(simulator->spec().tasks[0].max_steps, 500);
    const auto env = simulator->make_env();
    env->reset({});
    return strongly_red(env->observe(kFrontPicture));
  };
  const at::Tensor lit = red_pixels("Turnon");
  ASSERT_EQ(lit.sizes(), at::IntArrayRef({96, 128}));
  const at::Tensor burner = (lit & ~red_pixels("Turnoff")).nonzero().to(at::kFloat);
  ASSERT_GT(burner.size(0), 30);
  // It lies far from the camera and on its right.
  EXPECT_LT(burner.mean(0)[0].item<float>(), 48);
  EXPECT_LT(burner.mean(0)[1].item<float>(), 50);
}

TEST_F(LiberoEnvTest, TheExpertFillsTheBasketFromAnyStartDespiteNoise) {
  const auto simulator = tiny_simulator("libero_object", {0, 1});
  ASSERT_TRUE(simulator->spec().has_expert);
  const auto env = simulator->make_env();
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    env->reset({.task = seed / 3,
                .episode = static_cast<std::int64_t>(seed),
                .seed = seed,
                .varied = seed % 2 == 1});
    Random random(seed, "test noise");
    StepResult result;
    for (int step = 0; step < 200 && !result.terminated; ++step) {
      std::vector<float> action = env->expert_action();
      for (float& value : action) {
        value += static_cast<float>(simulator->spec().expert_action_noise * random.normal());
      }
      // The fingers are forced open for a while, which spoils a grasp.
      if (step > 30 && step < 42) action[6] = -1;
      result = env->step(action);
    }
    EXPECT_TRUE(result.success) << seed;
  }
  EXPECT_FALSE(tiny_simulator("libero_goal", {8})->spec().has_expert);
}

TEST_F(LiberoEnvTest, ProtocolsFillInWhatTheUserLeavesOut) {
  const EnvSpec lerobot = tiny_simulator("libero_goal, libero_object", {0})->spec();
  ASSERT_EQ(lerobot.tasks.size(), 2);
  EXPECT_EQ(lerobot.tasks[0].max_steps, 300);
  EXPECT_EQ(lerobot.tasks[1].max_steps, 280);
  EXPECT_EQ(lerobot.tasks[0].instruction, "open the middle drawer of the cabinet");
  EXPECT_EQ(feature_names(lerobot.observations),
            (std::vector<std::string>{kFrontPicture, kWristPicture, kState}));
  EXPECT_EQ(lerobot.observations[0].shape, (std::vector<std::int64_t>{360, 360, 3}));
  EXPECT_FALSE(lerobot.actions_per_call);

  const auto openpi = tiny_simulator("libero_object", {0}, {{"protocol", "openpi"}});
  EXPECT_EQ(openpi->spec().actions_per_call, 5);
  EXPECT_EQ(openpi->spec().episodes_per_task, 50);
  EXPECT_EQ(openpi->spec().protocol["rendered_width"], 256);
  const auto env = openpi->make_env();
  env->reset({});
  EXPECT_EQ(env->observe(kWristPicture).sizes(), at::IntArrayRef({224, 224, 3}));

  const EnvSpec own = tiny_simulator("libero_object", {0},
                                     {{"protocol", "openvla"},
                                      {"episode_length", 9},
                                      {"observation_width", 64},
                                      {"obs_type", "pixels"},
                                      {"camera_name", "robot0_eye_in_hand_image"},
                                      {"camera_name_mapping", {{"robot0_eye_in_hand_image", "w"}}}})
                          ->spec();
  EXPECT_EQ(own.actions_per_call, 1);
  EXPECT_EQ(own.tasks[0].max_steps, 9);
  EXPECT_EQ(own.protocol["rendered_width"], 64);
  EXPECT_EQ(feature_names(own.observations), std::vector<std::string>{"observation.images.w"});
}

TEST_F(LiberoEnvTest, BadOptionsAreRefusedBeforeTheAssetsAreSought) {
  const auto refuses = [](Json settings, std::initializer_list<std::string_view> parts) {
    settings["assets"] = "/no/such/folder";
    return test::fails_with([&] { make_simulator({.type = "libero", .settings = settings}); },
                            parts);
  };
  EXPECT_TRUE(refuses({{"task", "libero_goal,libero_objects"}}, {"libero_objects", "libero_90"}));
  EXPECT_TRUE(refuses({{"task", " , "}}, {"--env.task is empty", "libero_spatial"}));
  EXPECT_TRUE(refuses({{"task_ids", {10}}}, {"10"}));
  EXPECT_TRUE(refuses({{"task_ids", Json::array()}}, {"--env.task_ids is empty"}));
  EXPECT_TRUE(refuses({{"camera_name", "agentview"}}, {"'agentview'", "agentview_image"}));
  EXPECT_TRUE(refuses({{"camera_name", ""}}, {"--env.camera_name is empty"}));
  EXPECT_TRUE(
      refuses({{"camera_name_mapping", {{"agentview_image", "image2"}}}}, {"both cameras"}));
  EXPECT_TRUE(refuses({{"protocol", "octo"}}, {"octo", "openvla"}));
  EXPECT_TRUE(refuses({{"is_libero_plus", true}}, {"LIBERO-plus"}));
}

TEST(LiberoResampleTest, HalvesAreRoundedAsPillowRoundsThem) {
  const at::Tensor index = at::arange(256 * 256 * 3, at::kLong).view({256, 256, 3});
  const at::Tensor picture = ((index * index).floor_divide(7) % 251).to(at::kByte);
  // The sum of Pillow's `resize((224, 224), BILINEAR)` of that picture.
  EXPECT_EQ(resample(picture, 224, 224, Resampling::kTriangle).sum().item<std::int64_t>(),
            18676455);
}

// See tools/fixtures/make_tensorflow_pictures.py.
TEST(LiberoResampleTest, JpegAndLanczosAreTensorFlows) {
  const SafetensorsFile file(test::fixture("pictures/tensorflow.safetensors"));
  const at::Tensor decoded = through_jpeg(file.read("picture"));
  EXPECT_TRUE(test::close(decoded, file.read("through_jpeg"), 0));
  EXPECT_TRUE(
      test::close(resample(decoded, 32, 32, Resampling::kLanczos3), file.read("shrunk"), 1));
}

TEST_F(LiberoEnvTest, OpenVlasPicturesPassThroughJpegBeforeTheyShrink) {
  const auto first_picture = [](const Json& settings) {
    const auto simulator = tiny_simulator("libero_object", {0}, settings);
    const auto env = simulator->make_env();
    env->reset({});
    return env->observe(kFrontPicture);
  };
  const at::Tensor drawn = first_picture({{"observation_height", 256}, {"observation_width", 256}});
  EXPECT_TRUE(first_picture({{"protocol", "openvla"}})
                  .equal(resample(through_jpeg(drawn), 224, 224, Resampling::kLanczos3)));
}

TEST(LiberoResampleTest, FiltersKeepRampsAndOnlyLanczosRings) {
  const at::Tensor ramp = at::arange(256, at::kInt).to(at::kByte).view({1, 256, 1});
  const at::Tensor picture = ramp.expand({16, 256, 3}).contiguous();
  const at::Tensor edge = (picture >= 128).to(at::kByte) * 100 + 50;
  const at::Tensor centres = (at::arange(224, at::kFloat) + 0.5) * 256 / 224 - 0.5;
  for (const Resampling filter : {Resampling::kTriangle, Resampling::kLanczos3}) {
    const at::Tensor across = resample(picture, 14, 224, filter);
    EXPECT_TRUE(test::close(across[7].select(1, 2).to(at::kFloat), centres, 0.75));
    const at::Tensor down = resample(picture.transpose(0, 1).contiguous(), 224, 14, filter);
    EXPECT_TRUE(test::close(down.transpose(0, 1).to(at::kFloat), across.to(at::kFloat), 1));
    EXPECT_EQ(resample(edge, 14, 224, filter).max().item<int>() > 150,
              filter == Resampling::kLanczos3);
  }
}

}  // namespace
}  // namespace sinew::libero
