#pragma once

#include <array>
#include <cmath>
#include <string>
#include <string_view>

/// Lengths are in metres from the middle of the table top. In both cameras x points right and y
/// up the picture, towards the arm's base; z is height.
namespace sinew::tabletop {

struct Point {
  double x = 0;
  double y = 0;
  double z = 0;
};

/// The distance between two points as seen from above.
inline double ground_distance(const Point& a, const Point& b) {
  return std::hypot(a.x - b.x, a.y - b.y);
}

inline constexpr int kCubeCount = 3;
inline constexpr std::array<std::string_view, kCubeCount> kColours{"red", "green", "blue"};
inline constexpr double kCubeHalfSide = 0.025;

/// The gap between the open fingers, which close along x.
inline constexpr double kMaxOpening = 0.104;
/// Where the point between the fingertips may go.
inline constexpr Point kReachLow{.x = -0.17, .y = -0.17, .z = 0.014};
inline constexpr Point kReachHigh{.x = 0.17, .y = 0.17, .z = 0.18};
/// From this height the wrist camera sees nearly all the cubes' area.
inline constexpr double kHoverHeight = 0.13;
/// How far an action of 1 moves the hand along one axis.
inline constexpr double kMaxMove = 0.02;

/// The model's first joints and actuators are the arm's, then the two fingers'.
inline constexpr int kArmJoints = 5;

/// The scene as MJCF.
std::string scene_text();

/// The arm's angles that put the point between the fingertips at `hand`, with the fingers pointing
/// down and closing along x.
std::array<double, kArmJoints> arm_angles(const Point& hand);

}  // namespace sinew::tabletop
