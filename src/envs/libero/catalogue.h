#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "envs/libero/bddl.h"

/// What LIBERO keeps in Python classes, not in its files: the arenas and the kinds of object.
namespace sinew::libero {

/// A state of a joint, such as "open".
struct JointState {
  enum class Test : std::uint8_t { kBelowHigh, kAboveLow, kAtLeastLow };

  /// An episode that starts in this state draws the joint's position from here.
  double low = 0;
  double high = 0;
  Test test = Test::kBelowHigh;

  [[nodiscard]] bool holds(double position) const {
    return test == Test::kBelowHigh  ? position < high
           : test == Test::kAboveLow ? position > low
                                     : position >= low;
  }
};

/// How an object is turned when it is placed: by an angle between `low` and `high`.
struct Turn {
  char axis = 'z';
  double low = 0;
  double high = 0;
};

struct Category {
  /// "akita_black_bowl".
  std::string_view name;
  std::string_view folder;
  std::string_view file;
  /// Applied in order. Most have one.
  std::array<std::optional<Turn>, 2> turns;
  std::optional<JointState> open;
  std::optional<JointState> closed;
  std::optional<JointState> on;
  std::optional<JointState> off;
  /// The site that is drawn while it is on, without the instance's prefix. Or empty.
  std::string_view glow_site;

  /// Its XML file, under `LiberoAssets::models`.
  [[nodiscard]] fs::path path() const;
  /// What Open, Close, Turnon or Turnoff asks of its joints, if it can do that.
  [[nodiscard]] const std::optional<JointState>& state(Predicate predicate) const;
};

std::span<const Category> categories();
/// Null if there is none of that name.
const Category* find_category(std::string_view name);

struct CameraPose {
  std::string_view name;
  std::array<double, 3> position{};
  std::array<double, 4> quaternion{};
};

struct Arena {
  /// "libero_floor_manipulation".
  std::string_view problem;
  /// The table or floor in BDDL: "main_table", of the category "table".
  std::string_view workspace;
  std::string_view workspace_category;
  /// What the ranges of regions are measured from. Objects lie at about its height.
  std::array<double, 3> origin{};
  /// Where the robot, or its pedestal, stands.
  std::array<double, 3> robot_base{};
  bool has_pedestal = false;

  /// Under `scenes`, and two under `textures` that replace its own.
  std::string_view file;
  std::string_view floor_texture;
  std::string_view wall_texture;
  /// The body that carries the sites of regions, and their origin in its frame.
  std::string_view body;
  std::array<double, 3> site_origin{};
  /// Set where the file's table is a placeholder, which is resized and given this friction.
  std::optional<double> table_friction;
  /// The height of a fixture's lowest point over `origin`.
  double fixture_height = 0;
  /// Whether an object is placed a radius away from its region's edges.
  bool keeps_objects_inside = false;
  /// They replace the file's cameras of those names, or follow them.
  std::vector<CameraPose> cameras;
};

std::span<const Arena> arenas();

}  // namespace sinew::libero
