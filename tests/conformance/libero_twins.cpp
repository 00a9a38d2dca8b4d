// libero_twins ASSETS STEPS idle|rummage TASK...
//
// Plays one episode of each task of each TASK, which is an entry of --env.task, with and without
// fast_physics, and prints one line of JSON with their differences. Contacts are chaotic, so after
// each step it also asks MuJoCo about the fast engine's own state.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <set>
#include <span>

#include "base/error.h"
#include "base/json.h"
#include "envs/libero/world.h"

namespace sinew::libero {
namespace {

constexpr std::uint64_t kTwinSeed = 1000;

double widest_gap(const double* first, const double* second, int count) {
  double widest = 0;
  for (int i = 0; i < count; ++i) widest = std::max(widest, std::abs(first[i] - second[i]));
  return widest;
}

/// Presses the hand onto what the goal names, stirs there, and opens and shuts the fingers.
std::array<float, kActionSize> rummage(const World& world, int step) {
  const Scene& scene = world.scene();
  const Condition& goal = scene.goal.front();
  const Entity& thing = scene.entities[step < 60 || goal.object < 0 ? goal.subject : goal.object];
  const Vector3 place = thing.site >= 0 ? Vector3::read(world.data().site_xpos, thing.site)
                                        : Vector3::read(world.data().xpos, thing.body);
  const Vector3 stir{{0.04 * std::cos(step / 4.0), 0.04 * std::sin(step / 4.0), 0}};
  const Vector3 way = place + stir - Vector3::read(world.data().site_xpos, world.robot().grip_site);
  std::array<float, kActionSize> action{0, 0, 0, 0, 0, 0.05F, step % 50 < 30 ? -1.0F : 1.0F};
  for (int i = 0; i < 3; ++i) action[i] = static_cast<float>(way[i] / kMaxShift);
  return action;
}

/// Checks states of a world against MuJoCo's stages, in a simulation of its own.
class Referee {
 public:
  Referee(const std::shared_ptr<const Scene>& scene, std::int64_t episode)
      : episode_(scene), model_(episode_.model()) {
    model_.vis.global.bvactive = 0;
    model_.narena = std::size_t{128} << 20U;
    model_.opt.tolerance = 1e-15;
    data_.reset(mj_makeData(&model_));
    episode_.start(kTwinSeed, episode, *data_);
  }

  /// Whether the same geoms touch, those of sleepers included.
  bool finds_same_contacts(const World& world) {
    const mjData& seen = world.data();
    mju_copy(data_->xpos, seen.xpos, 3 * model_.nbody);
    mju_copy(data_->xmat, seen.xmat, 9 * model_.nbody);
    mju_copy(data_->xipos, seen.xipos, 3 * model_.nbody);
    mju_copy(data_->ximat, seen.ximat, 9 * model_.nbody);
    mju_copy(data_->geom_xpos, seen.geom_xpos, 3 * model_.ngeom);
    mju_copy(data_->geom_xmat, seen.geom_xmat, 9 * model_.ngeom);
    mj_collision(&model_, data_.get());
    std::set<GeomPair> expected;
    for (const mjContact& contact : std::span(data_->contact, data_->ncon)) {
      expected.insert({contact.geom[0], contact.geom[1]});
    }
    const std::vector<GeomPair> touching = world.physics().touching();
    return expected == std::set(touching.begin(), touching.end());
  }

  /// How far the two engines' velocities are apart after one more substep.
  double substep_error(const World& world) {
    const std::vector<double> fast = next_velocities(world.data(), Engine::kFast);
    return widest_gap(fast.data(), next_velocities(world.data(), Engine::kMujoco).data(),
                      model_.nv);
  }

 private:
  std::vector<double> next_velocities(const mjData& from, Engine engine) {
    mju_copy(data_->qpos, from.qpos, model_.nq);
    mju_copy(data_->qvel, from.qvel, model_.nv);
    mju_copy(data_->qacc_warmstart, from.qacc_warmstart, model_.nv);
    mju_copy(data_->ctrl, from.ctrl, model_.nu);
    Physics physics(model_, *data_, engine);
    physics.prepare();
    if (const std::string_view problem = physics.advance(); !problem.empty()) fail("{}", problem);
    return {data_->qvel, data_->qvel + model_.nv};
  }

  EpisodeModel episode_;
  mjModel model_;
  MujocoData data_;
};

Json compare_twins(const std::shared_ptr<const Scene>& scene, int steps, bool idle) {
  const std::int64_t episode = scene->task.source.id;
  World fast(scene, {.engine = Engine::kFast});
  World plain(scene, {.engine = Engine::kMujoco});
  Referee referee(scene, episode);
  fast.reset(kTwinSeed, episode);
  plain.reset(kTwinSeed, episode);
  const auto apart = [&] {
    return widest_gap(fast.data().qpos, plain.data().qpos, scene->model->nq);
  };
  std::vector<double> errors{apart()};
  double substep_error = 0;
  int other_contacts = 0;
  int other_verdicts = 0;
  int most_sleepers = 0;
  for (int step = 0; step < steps; ++step) {
    const auto action =
        idle ? std::array<float, kActionSize>{0, 0, 0, 0, 0, 0, -1} : rummage(plain, step);
    fast.step(action);
    plain.step(action);
    errors.push_back(apart());
    other_verdicts += fast.progress() == plain.progress() ? 0 : 1;
    other_contacts += referee.finds_same_contacts(fast) ? 0 : 1;
    substep_error = std::max(substep_error, referee.substep_error(fast));
    most_sleepers = std::max(most_sleepers, fast.physics().sleeper_count());
  }
  return {{"task", fmt::format("{} {}", scene->task.source.suite, episode)},
          {"fault", fast.fault() + plain.fault()},
          {"position_errors", errors},
          {"substep_error", substep_error},
          {"other_contacts", other_contacts},
          {"other_verdicts", other_verdicts},
          {"most_sleepers", most_sleepers}};
}

}  // namespace
}  // namespace sinew::libero

int main(int argc, char** argv) {
  using namespace sinew::libero;
  try {
    if (argc < 5) sinew::fail("usage: libero_twins ASSETS STEPS idle|rummage TASK...");
    const sinew::LiberoAssets assets = sinew::find_libero_assets(argv[1]);
    std::vector<Task> tasks;
    for (const char* suite : std::span(argv + 4, argv + argc)) {
      for (const TaskSource& source : select_tasks(suite, {})) {
        tasks.push_back(read_task(assets, source, InitStates::kStored));
      }
    }
    const SceneCache cache(assets, tasks);
    const bool idle = std::string_view(argv[3]) == "idle";
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      std::cout << compare_twins(cache.get(i), std::stoi(argv[2]), idle).dump() << '\n'
                << std::flush;
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
