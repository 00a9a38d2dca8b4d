#include "envs/tabletop/scene.h"

#include <fmt/format.h>

#include <algorithm>

namespace sinew::tabletop {
namespace {

constexpr double kBaseY = 0.36;
constexpr double kShoulderHeight = 0.16;
/// Of the upper arm, and of the forearm.
constexpr double kLinkLength = 0.30;
/// From the wrist's axis to the point between the fingertips.
constexpr double kHandLength = 0.14;

// Only the table, the cubes and the hand collide: nothing else can touch within the hand's reach.
// The table is mid grey and fills both cameras, so the background is zero after a policy's scaling.
// Its colour is a material because MuJoCo leaves the sky white in a model that has none.
constexpr std::string_view kScene = R"(
<mujoco model="tabletop">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast"/>
  <size memory="512K"/>
  <statistic extent="1" center="0 0 0.1"/>
  <visual>
    <headlight ambient="0.55 0.55 0.55" diffuse="0 0 0" specular="0 0 0"/>
    <map znear="0.01" zfar="8" shadowclip="0.7"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.5 0.62 0.8" rgb2="0.8 0.86 0.93" width="32"/>
    <material name="table" rgba="0.5 0.5 0.5 1"/>
  </asset>
  <default>
    <geom type="box" friction="0.6" solimp="0.95 0.99 0.001"/>
    <default class="arm">
      <geom contype="0" conaffinity="0" mass="0.15" rgba="0.68 0.68 0.68 1"/>
      <joint axis="1 0 0" armature="0.02"/>
      <position kp="250" dampratio="0.9" forcerange="-9 9"/>
      <default class="motor">
        <geom type="cylinder" zaxis="1 0 0" mass="0.05" rgba="0.3 0.3 0.3 1"/>
      </default>
      <default class="finger">
        <geom contype="1" mass="0.02" friction="1.5" rgba="0.25 0.25 0.25 1"/>
        <joint type="slide" range="0 {travel}" armature="0.06"/>
        <position kp="300" forcerange="-12 12"/>
      </default>
    </default>
  </default>
  <worldbody>
    <light directional="true" pos="-0.3 -0.5 1.2" dir="0.25 0.4 -1" diffuse="0.5 0.5 0.5"
           specular="0 0 0"/>
    <camera name="scene" pos="0 -0.46 0.48" xyaxes="1 0 0 0 0.43 0.46" fovy="32"/>
    <camera name="spectator" pos="0.42 -0.50 0.50" xyaxes="0.81 0.58 0 -0.29 0.41 0.87" fovy="42"/>
    <geom name="table" type="plane" size="0.62 0.62 2" material="table"/>
    <geom class="motor" zaxis="0 0 1" pos="0 {base_y} 0.02" size="0.055 0.02"/>
    <body name="column" childclass="arm" pos="0 {base_y} {shoulder}" gravcomp="1">
      <joint name="waist" axis="0 0 1"/>
      <geom pos="0 0 -0.06" size="0.026 0.026 0.06"/>
      <body name="upper_arm" gravcomp="1">
        <joint name="shoulder"/>
        <geom class="motor" size="0.034 0.034"/>
        <geom fromto="0 0 0 0 -{link} 0" size="0.017"/>
        <body name="forearm" pos="0 -{link} 0" gravcomp="1">
          <joint name="elbow"/>
          <geom class="motor" size="0.027 0.025"/>
          <geom fromto="0 0 0 0 -{link} 0" size="0.013"/>
          <body name="wrist" pos="0 -{link} 0" gravcomp="1">
            <joint name="wrist_pitch"/>
            <geom class="motor" size="0.022 0.02"/>
            <body name="hand" pos="0 0 -{hand}" gravcomp="1">
              <joint name="wrist_roll" axis="0 0 1"/>
              <geom contype="1" pos="0 0 0.112" size="0.06 0.011 0.008" mass="0.05"/>
              <camera name="wrist" pos="0 0 0.10" fovy="100"/>
              <body name="left_finger" childclass="finger" gravcomp="1">
                <joint name="left_finger" axis="-1 0 0"/>
                <geom pos="-0.003 0 0" size="0.003 0.016 0.009"/>
                <geom pos="-0.004 0 0.057" size="0.002 0.003 0.048"/>
              </body>
              <body name="right_finger" childclass="finger" gravcomp="1">
                <joint name="right_finger" axis="1 0 0"/>
                <geom pos="0.003 0 0" size="0.003 0.016 0.009"/>
                <geom pos="0.004 0 0.057" size="0.002 0.003 0.048"/>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="red"><freejoint/><geom size="{cube}" mass="0.1" rgba="1 0.04 0.04 1"/></body>
    <body name="green"><freejoint/><geom size="{cube}" mass="0.1" rgba="0.04 0.95 0.04 1"/></body>
    <body name="blue"><freejoint/><geom size="{cube}" mass="0.1" rgba="0.04 0.1 1 1"/></body>
  </worldbody>
  <actuator>
    <position class="arm" joint="waist"/>
    <position class="arm" joint="shoulder"/>
    <position class="arm" joint="elbow"/>
    <position class="arm" joint="wrist_pitch"/>
    <position class="arm" joint="wrist_roll"/>
    <position class="finger" joint="left_finger"/>
    <position class="finger" joint="right_finger"/>
  </actuator>
</mujoco>)";

}  // namespace

std::string scene_text() {
  return fmt::format(kScene, fmt::arg("travel", kMaxOpening / 2), fmt::arg("base_y", kBaseY),
                     fmt::arg("shoulder", kShoulderHeight), fmt::arg("link", kLinkLength),
                     fmt::arg("hand", kHandLength),
                     fmt::arg("cube", fmt::format("{0} {0} {0}", kCubeHalfSide)));
}

std::array<double, kArmJoints> arm_angles(const Point& hand) {
  // At zero the arm lies level along -y, and a positive pitch lowers a link's far end.
  const double waist = std::atan2(hand.x, kBaseY - hand.y);
  const double out = std::hypot(hand.x, kBaseY - hand.y);
  const double up = hand.z + kHandLength - kShoulderHeight;
  const double bend = std::acos(std::min(1.0, std::hypot(out, up) / (2 * kLinkLength)));
  const double shoulder = -(std::atan2(up, out) + bend);
  const double elbow = 2 * bend;
  return {waist, shoulder, elbow, -(shoulder + elbow), -waist};
}

}  // namespace sinew::tabletop
