#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "base/random.h"
#include "envs/libero/physics.h"
#include "render/mujoco.h"

namespace sinew::libero {
namespace {

/// A ram on a rail, a stack in its way, and things of every shape and softness around. The
/// stack is turned, since rounding decides where boxes with parallel faces touch.
constexpr const char* kYard = R"(<mujoco>
  <option impratio="20" cone="elliptic" density="1.2" viscosity="0.00002"/>
  <asset><mesh name="wedge" vertex="0 0 0  .08 0 0  0 .08 0  .08 .08 0  0 0 .05  0 .08 .05"/></asset>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos=".1 0 .01"><geom type="box" size=".2 .1 .01" friction=".6"/></body>
    <body name="ram" pos="-.2 0 .045">
      <joint name="rail" type="slide" axis="1 0 0" damping="20" frictionloss=".1" range="-.1 .4"/>
      <geom type="box" size=".03 .03 .015" solref=".01 .5" condim="4"/>
      <body pos="0 0 .03"><joint axis="0 0 1" damping=".01"/><geom size=".02"/></body>
    </body>
    <body name="below" pos="0 0 .05" euler="0 0 9"><freejoint/>
      <geom type="box" size=".03 .04 .03" solmix="3" solimp=".99 .99 .001"/></body>
    <body pos="0 0 .1" euler="0 0 -14"><freejoint/><geom type="box" size=".02 .02 .02"/>
      <geom type="box" size=".01 .01 .01" pos="0 0 .03" margin=".002" gap=".001"/></body>
    <body name="aside" pos="0 .4 .03"><freejoint/>
      <geom type="cylinder" size=".04 .02" priority="1" friction=".3" solref="-900 -40"/></body>
    <body pos=".3 .4 .01"><freejoint/><geom type="mesh" mesh="wedge" condim="6"/></body>
    <body pos="-.4 .4 .03"><freejoint/><geom type="box" size=".02 .02 .02" condim="1"/>
      <geom size=".03" contype="0" conaffinity="0" mass="0"/></body>
  </worldbody>
  <contact><exclude body1="below" body2="aside"/></contact>
  <actuator><motor joint="rail"/></actuator>
</mujoco>)";

/// Every number of every contact, in an order that does not depend on the search.
std::vector<std::vector<double>> listed_contacts(const mjData& data) {
  std::vector<std::vector<double>> rows;
  for (const mjContact& c : std::span(data.contact, data.ncon)) {
    std::vector<double> row{1.0 * c.geom[0], 1.0 * c.geom[1]};
    for (const auto values : std::initializer_list<std::span<const double>>{
             c.pos, c.frame, c.friction, c.solref, c.solreffriction, c.solimp}) {
      row.insert(row.end(), values.begin(), values.end());
    }
    row.insert(row.end(), {c.dist, c.includemargin, 1.0 * c.dim, 1.0 * c.exclude});
    rows.push_back(row);
  }
  std::ranges::sort(rows);
  return rows;
}

double largest_difference(std::span<const double> a, std::span<const double> b) {
  double largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) largest = std::max(largest, std::abs(a[i] - b[i]));
  return largest;
}

class LiberoPhysicsTest : public ::testing::Test {
 protected:
  void run(Physics& physics, int steps, double force) {
    data_->ctrl[0] = plain_->ctrl[0] = force;
    for (int step = 0; step < steps; ++step) {
      physics.prepare();
      ASSERT_EQ(physics.advance(), "");
      mj_forward(model_.get(), plain_.get());
      mj_forward(model_.get(), plain_.get());
      mj_step(model_.get(), plain_.get());
    }
  }

  /// All at one spot, spinning.
  void throw_things(Random& random) {
    for (int joint = 2; joint < model_->njnt; ++joint) {
      double* speed = plain_->qvel + model_->jnt_dofadr[joint];
      const double* place = plain_->qpos + model_->jnt_qposadr[joint];
      std::ranges::copy(std::array{-4 * place[0], -4 * place[1], 1.2}, speed);
      for (int i = 3; i < 6; ++i) speed[i] = 20 * random.normal();
    }
  }

  [[nodiscard]] double drift() const {
    const auto count = static_cast<std::size_t>(model_->nq);
    return largest_difference({data_->qpos, count}, {plain_->qpos, count});
  }

  MujocoModel model_ = compile_mjcf(kYard);
  MujocoData data_{mj_makeData(model_.get())};
  MujocoData plain_{mj_makeData(model_.get())};
};

TEST_F(LiberoPhysicsTest, TheColliderFindsMujocosContactsAmongTumblingBodies) {
  Collider collider(*model_);
  const std::vector<std::uint8_t> moving(model_->nbody, 1);
  Random random(0, "tumbling");
  std::size_t count = 0;
  for (int step = 0; step < 3000; ++step) {
    if (step % 150 == 0) throw_things(random);
    mju_copy(data_->qpos, plain_->qpos, model_->nq);
    mj_step(model_.get(), plain_.get());
    mj_kinematics(model_.get(), data_.get());
    collider.collide(*data_, moving);

    const auto ours = listed_contacts(*data_);
    const auto theirs = listed_contacts(*plain_);
    ASSERT_EQ(ours.size(), theirs.size()) << step;
    for (std::size_t i = 0; i < ours.size(); ++i) {
      ASSERT_LT(largest_difference(ours[i], theirs[i]), 1e-12) << step;
    }
    count += ours.size();
  }
  EXPECT_GT(count, 3000);
}

TEST_F(LiberoPhysicsTest, TheSolverFindsMujocosAccelerationsAmongTumblingBodies) {
  model_->opt.tolerance = 1e-15;
  Physics physics(*model_, *data_, Engine::kFast);
  Random random(1, "tumbling");
  const auto count = static_cast<std::size_t>(model_->nv);
  for (int step = 0; step < 2000; ++step) {
    if (step % 250 == 0) throw_things(random);
    mju_copy(data_->qpos, plain_->qpos, model_->nq);
    mju_copy(data_->qvel, plain_->qvel, model_->nv);
    physics.restart();
    // The ram runs into both ends of its rail.
    run(physics, 1, step % 1000 < 300 ? -20 : 20);
    ASSERT_LT(largest_difference({data_->qvel, count}, {plain_->qvel, count}), 1e-7) << step;
  }
}

TEST_F(LiberoPhysicsTest, ThingsSleepAtRestAndWakeWhenPushedWithoutLeavingMujocosCourse) {
  Physics physics(*model_, *data_, Engine::kFast);
  physics.restart();
  run(physics, 1000, 0);
  const int sleepers = physics.sleeper_count();
  EXPECT_GE(sleepers, 4);
  EXPECT_LT(drift(), 1e-7);
  EXPECT_EQ(std::ssize(physics.touching()), plain_->ncon);

  run(physics, 350, 18);
  EXPECT_GT(data_->qpos[2], 0.01);
  EXPECT_EQ(physics.sleeper_count(), sleepers - 2);
  EXPECT_LT(drift(), 1e-5);
  EXPECT_EQ(std::ssize(physics.touching()), plain_->ncon);
}

TEST_F(LiberoPhysicsTest, MujocosEngineIsExactlyRobosuitesSubstep) {
  Physics physics(*model_, *data_, Engine::kMujoco);
  physics.restart();
  run(physics, 400, 15);
  EXPECT_EQ(drift(), 0);
}

TEST_F(LiberoPhysicsTest, WhatTheFastEngineLacksIsLeftToMujoco) {
  const std::vector<std::array<std::string, 2>> additions{
      {R"(condim="1")", R"( fluidshape="ellipsoid")"},
      {"<actuator>", R"(<motor jointinparent="rail"/>)"},
      {"</contact>", R"(<equality><weld body1="below" body2="aside"/></equality>)"},
      {"</contact>", R"(<tendon><fixed range="0 .01"><joint joint="rail" coef="1"/></fixed>
                        </tendon>)"}};
  for (const auto& [place, addition] : additions) {
    std::string text = kYard;
    model_ = compile_mjcf(text.insert(text.find(place) + place.size(), addition));
    data_.reset(mj_makeData(model_.get()));
    plain_.reset(mj_makeData(model_.get()));
    Physics physics(*model_, *data_, Engine::kFast);
    run(physics, 100, 15);
    EXPECT_EQ(drift(), 0) << addition;
  }
}

TEST_F(LiberoPhysicsTest, DivergenceIsReportedAndNotHiddenByANewStart) {
  for (const Engine engine : {Engine::kFast, Engine::kMujoco}) {
    for (const double force : {std::numeric_limits<double>::quiet_NaN(), 9e9}) {
      mj_resetData(model_.get(), data_.get());
      Physics physics(*model_, *data_, engine);
      physics.restart();
      physics.prepare();
      data_->ctrl[0] = force;
      EXPECT_NE(physics.advance(), "");
    }
  }
}

}  // namespace
}  // namespace sinew::libero
