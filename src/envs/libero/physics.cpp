#include "envs/libero/physics.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/speedups.h"
#include "envs/libero/poses.h"

namespace sinew::libero {
namespace {

/// In metres or radians a second. Over the longest episode it comes to less than the reference
/// loses by rounding its goals to float32.
constexpr double kRestingSpeed = 1e-9;
/// More than a bounce spends at its turning point.
constexpr int kCalmStepsBeforeSleep = 5;
/// robosuite calls `mj_forward` this often before `mj_step`. Each solve starts from the one before,
/// so together they come nearer to the minimum than MuJoCo's tolerance asks.
constexpr int kSolvesBeforeControl = 2;

bool fast_engine_suits(const mjModel& model) {
  // The drag of an ellipsoid needs its geom's pose in every time step.
  const bool has_shaped_drag = std::ranges::any_of(
      std::span(model.geom_fluid, mjNFLUID * model.ngeom), [](double value) { return value != 0; });
  const bool drives_only_joints = std::ranges::all_of(std::span(model.actuator_trntype, model.nu),
                                                      [](int type) { return type == mjTRN_JOINT; });
  return !has_shaped_drag && drives_only_joints && model.nflex == 0 && model.npair == 0 &&
         model.ntendon == 0 && model.neq == 0 && model.nplugin == 0 && model.nmocap == 0 &&
         model.opt.disableflags == 0 && model.opt.enableflags == 0 &&
         model.opt.noslip_iterations == 0;
}

/// MuJoCo's own test, after which it would start again from the model's first pose.
bool has_bad_value(const double* values, int count) {
  return !std::all_of(values, values + count,
                      [](double value) { return std::abs(value) <= mjMAXVAL; });
}

}  // namespace

Physics::Physics(const mjModel& model, mjData& data, Engine engine)
    : model_(model), skeleton_(model), data_(&data), body_moves_(model.nbody) {
  // Otherwise every search for contacts clears a flag for each triangle of every mesh.
  model_.vis.global.bvactive = 0;
  if (engine == Engine::kMujoco) return;
  if (!fast_engine_suits(model)) {
    note_stepped_aside(Speedup::kFastPhysics, "the scene has a feature that only MuJoCo solves");
    return;
  }
  note_applied(Speedup::kFastPhysics);
  model_.opt.jacobian = skeleton_.opt.jacobian = mjJAC_SPARSE;
  skeleton_.ngeom = skeleton_.nsite = 0;
  moving_mass_.resize(model.nbody);
  skeleton_.body_mass = moving_mass_.data();
  collider_.emplace(model_);
  solver_.emplace(model_);
  trees_.resize(model.ntree);
  for (int dof = model.nv - 1; dof >= 0; --dof) {
    Tree& tree = trees_[model.dof_treeid[dof]];
    tree.first_dof = dof;
    ++tree.dof_count;
  }
  for (int actuator = 0; actuator < model.nu; ++actuator) {
    trees_[model.body_treeid[model.jnt_bodyid[model.actuator_trnid[2 * actuator]]]].driven = true;
  }
  note_sleepers();
}

void Physics::restart() {
  if (!collider_) return;
  collider_->forget();
  for (Tree& tree : trees_) {
    tree.asleep = false;
    tree.calm_steps = 0;
  }
  note_sleepers();
}

void Physics::prepare() {
  if (collider_) {
    mj_kinematics(&skeleton_, data_);
    mj_comPos(&model_, data_);
    mj_crb(&model_, data_);
    mj_factorM(&model_, data_);
    find_contacts();
    mj_makeConstraint(&model_, data_);
    mj_transmission(&model_, data_);
  } else {
    mj_fwdPosition(&model_, data_);
  }
  mj_fwdVelocity(&skeleton_, data_);
  for (int solve = 0; !solver_ && solve < kSolvesBeforeControl; ++solve) {
    mj_fwdActuation(&model_, data_);
    mj_fwdAcceleration(&model_, data_);
    mj_fwdConstraint(&model_, data_);
  }
}

std::string_view Physics::advance() {
  mjData& data = *data_;
  if (has_bad_value(data.ctrl, model_.nu)) return "a torque is huge or not a number";
  if (data.warning[mjWARN_CONTACTFULL].number + data.warning[mjWARN_CNSTRFULL].number > 0) {
    return "there are too many contacts";
  }
  mj_fwdActuation(&model_, data_);
  mj_fwdAcceleration(&model_, data_);
  for (const Tree& tree : trees_) {
    if (tree.asleep) mju_zero(data.qfrc_smooth + tree.first_dof, tree.dof_count);
  }
  if (solver_) {
    solver_->solve(data, body_moves_);
  } else {
    mj_fwdConstraint(&model_, data_);
  }
  if (has_bad_value(data.qacc, model_.nv)) return "an acceleration is huge or not a number";
  mj_Euler(&model_, data_);
  if (has_bad_value(data.qvel, model_.nv)) return "a velocity is huge or not a number";
  if (has_bad_value(data.qpos, model_.nq)) return "a position is huge or not a number";
  if (collider_) put_to_sleep();
  return {};
}

void Physics::locate_all() {
  if (!collider_) return;
  for (int geom = 0; geom < model_.ngeom; ++geom) locate_geom(model_, *data_, geom);
  for (int site = 0; site < model_.nsite; ++site) locate_site(model_, *data_, site);
  mj_camlight(&model_, data_);
}

std::vector<GeomPair> Physics::touching() const {
  std::vector<GeomPair> pairs = resting_contacts_;
  for (const mjContact& contact : std::span(data_->contact, data_->ncon)) {
    pairs.push_back({contact.geom[0], contact.geom[1]});
  }
  return pairs;
}

int Physics::sleeper_count() const {
  return static_cast<int>(std::ranges::count(trees_, true, &Tree::asleep));
}

Physics::Tree* Physics::tree_of(int geom) {
  const int tree = model_.body_treeid[model_.geom_bodyid[geom]];
  return tree < 0 ? nullptr : &trees_[tree];
}

void Physics::find_contacts() {
  // Whatever is touched wakes, and then needs its own contacts, which may wake others.
  for (bool woke = true; woke;) {
    collider_->collide(*data_, body_moves_);
    woke = false;
    for (const mjContact& contact : std::span(data_->contact, data_->ncon)) {
      for (const int geom : contact.geom) {
        Tree* tree = tree_of(geom);
        if (tree == nullptr || !tree->asleep) continue;
        tree->asleep = false;
        tree->calm_steps = 0;
        woke = true;
      }
    }
    if (woke) note_sleepers();
  }
}

void Physics::put_to_sleep() {
  for (Tree& tree : trees_) {
    if (tree.driven || tree.asleep) continue;
    const bool calm =
        std::ranges::all_of(std::span(data_->qvel + tree.first_dof, tree.dof_count),
                            [](double speed) { return std::abs(speed) < kRestingSpeed; });
    tree.calm_steps = calm ? tree.calm_steps + 1 : 0;
  }
  const auto is_drowsy = [](const Tree& tree) {
    return !tree.asleep && tree.calm_steps >= kCalmStepsBeforeSleep;
  };
  if (std::ranges::none_of(trees_, is_drowsy)) return;

  // Trees that touch sleep together or not at all.
  const std::span<const mjContact> contacts(data_->contact, data_->ncon);
  for (bool changed = true; changed;) {
    changed = false;
    for (const mjContact& contact : contacts) {
      Tree* first = tree_of(contact.geom[0]);
      Tree* second = tree_of(contact.geom[1]);
      if (first == nullptr || second == nullptr || first->calm_steps == second->calm_steps)
        continue;
      first->calm_steps = second->calm_steps = std::min(first->calm_steps, second->calm_steps);
      changed = true;
    }
  }
  for (const mjContact& contact : contacts) {
    const bool rests = std::ranges::any_of(contact.geom, [&](int geom) {
      return tree_of(geom) != nullptr && is_drowsy(*tree_of(geom));
    });
    if (rests) resting_contacts_.push_back({contact.geom[0], contact.geom[1]});
  }
  for (Tree& tree : trees_) {
    if (!is_drowsy(tree)) continue;
    tree.asleep = true;
    mju_zero(data_->qvel + tree.first_dof, tree.dof_count);
  }
  note_sleepers();
}

void Physics::note_sleepers() {
  for (int body = 0; body < model_.nbody; ++body) {
    const int tree = model_.body_treeid[body];
    body_moves_[body] = tree >= 0 && !trees_[tree].asleep ? 1 : 0;
    moving_mass_[body] = body_moves_[body] * model_.body_mass[body];
  }
  std::erase_if(resting_contacts_, [&](const GeomPair& pair) {
    return std::ranges::any_of(
        pair, [&](int geom) { return body_moves_[model_.geom_bodyid[geom]] != 0; });
  });
}

}  // namespace sinew::libero
