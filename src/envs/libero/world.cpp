#include "envs/libero/world.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "envs/libero/goal.h"

namespace sinew::libero {
namespace {

/// Stored states leave objects hanging in the air. These steps let them fall.
constexpr int kSettlingSteps = 10;
constexpr std::array<float, kActionSize> kWaitOpenHanded{0, 0, 0, 0, 0, 0, -1};

/// robosuite's sizes reserve 1.3 GB for each simulation, nearly all for a solver that is not used.
MujocoData make_data(mjModel model) {
  model.narena = std::min(model.narena, std::size_t{128} << 20U);
  return MujocoData(mj_makeData(&model));
}

/// The quaternion keeps its sign, so the angle runs to 2 pi and does not jump at the home pose,
/// where it is pi. LeRobot computes this in float32.
std::array<float, 3> rotation_vector(const double* quaternion) {
  const float w = std::clamp(static_cast<float>(quaternion[0]), -1.0F, 1.0F);
  const float sine = std::sqrt(std::max(1 - w * w, 0.0F));
  std::array<float, 3> vector{};
  for (int i = 0; i < 3 && sine > 1e-10F; ++i) {
    vector[i] = static_cast<float>(quaternion[i + 1]) / sine * (2 * std::acos(w));
  }
  return vector;
}

}  // namespace

World::World(std::shared_ptr<const Scene> scene, const WorldSettings& settings)
    : settings_(settings),
      episode_(std::move(scene)),
      robot_(episode_.model()),
      data_(make_data(episode_.model())),
      physics_(episode_.model(), *data_, settings.engine) {}

void World::reset(std::uint64_t seed, std::int64_t episode) {
  fault_.clear();
  episode_.start(seed, episode, *data_);
  make_controller();
  physics_.restart();
  light_burners();
  observe();

  // robosuite's reset observes, and so does LIBERO after loading a state. Each moves the clock on
  // by a substep, which is why an episode from a stored state is observed after 24 of 25.
  const int forced = scene().task.init_states.defined() ? 2 : 1;
  clock_ = 0;
  for (int i = 0; i < forced; ++i) {
    observed_in_period_ = true;
    tick();
  }
  for (int i = 0; i < kSettlingSteps; ++i) step(kWaitOpenHanded, ControlMode::kRelative);
}

void World::make_controller() {
  // robosuite makes it with the arm at home, at rest, and the fingers not yet opened.
  const mjModel& model = episode_.model();
  const std::vector<double> positions(data_->qpos, data_->qpos + kArmJoints + kFingers);
  const std::vector<double> speeds(data_->qvel, data_->qvel + kArmJoints);
  std::copy_n(model.qpos0, positions.size(), data_->qpos);
  std::ranges::copy(kHomePose, data_->qpos);
  std::fill_n(data_->qvel, speeds.size(), 0.0);
  mj_kinematics(&model, data_.get());
  mj_comPos(&model, data_.get());
  mj_crb(&model, data_.get());
  controller_.emplace(model, *data_, robot_);

  std::ranges::copy(positions, data_->qpos);
  std::ranges::copy(speeds, data_->qvel);
  mj_kinematics(&model, data_.get());
  mj_camlight(&model, data_.get());
}

void World::step(std::span<const float, kActionSize> action, ControlMode mode) {
  if (!fault_.empty()) return;
  try {
    run_substeps(action, mode);
  } catch (const Error& error) {
    // MuJoCo gives up on some states, such as one whose equations have no solution.
    fault_ = fmt::format("the simulation failed: {}", error.what());
  }
  if (!fault_.empty()) return;
  physics_.locate_all();
  light_burners();
}

void World::run_substeps(std::span<const float, kActionSize> action, ControlMode mode) {
  const int substeps = static_cast<int>(1.0 / settings_.fps / episode_.model().opt.timestep);
  for (int substep = 0; substep < substeps; ++substep) {
    physics_.prepare();
    if (substep == 0) {
      controller_->start_step(action, mode, *data_);
    } else {
      controller_->continue_step(*data_);
    }
    if (const std::string_view problem = physics_.advance(); !problem.empty()) {
      fault_ = fmt::format("the simulation diverged: {}", problem);
      return;
    }
    if (tick()) observe();
  }
}

bool World::tick() {
  const double period = 1.0 / settings_.fps;
  clock_ += episode_.model().opt.timestep;
  const bool due = !std::exchange(observed_in_period_, true);
  if (clock_ >= period) {
    clock_ = std::fmod(clock_, period);
    observed_in_period_ = false;
  }
  return due;
}

void World::observe() {
  physics_.locate_all();
  snapshot_.take(episode_.model(), *data_);
  std::copy_n(data_->site_xpos + 3 * robot_.grip_site, 3, state_.begin());
  std::ranges::copy(rotation_vector(data_->xquat + 4 * robot_.hand_body), state_.begin() + 3);
  std::copy_n(data_->qpos + kArmJoints, kFingers, state_.begin() + 6);
}

void World::light_burners() {
  const std::vector<Entity>& entities = scene().entities;
  for (int i = 0; i < std::ssize(entities); ++i) {
    if (entities[i].glow_site < 0) continue;
    const bool on = holds(scene(), {.predicate = Predicate::kTurnOn, .subject = i}, *data_, {});
    episode_.model().site_rgba[4 * entities[i].glow_site + 3] =
        on ? 1.0F : scene().model->site_rgba[4 * entities[i].glow_site + 3];
  }
}

std::vector<bool> World::progress() const {
  const std::vector<GeomPair> touching = physics_.touching();
  std::vector<bool> met;
  for (const Condition& condition : scene().goal) {
    met.push_back(fault_.empty() && holds(scene(), condition, *data_, touching));
  }
  return met;
}

}  // namespace sinew::libero
