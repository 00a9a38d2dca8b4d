#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

/// BDDL, the language that LIBERO's tasks are written in. As in LIBERO, case does not matter: every
/// name below is in lower case.
namespace sinew::libero {

/// A place in a file. Both count from 1.
struct Position {
  int line = 1;
  int column = 1;
};

enum class Predicate : std::uint8_t {
  kOn,
  kIn,
  kOpen,
  kClose,
  kTurnOn,
  kTurnOff,
  /// The subject is at least 1 m above the floor.
  kUp,
  kTrue,
  kFalse,
};

/// Whether it is Open, Close, Turnon or Turnoff.
inline bool is_about_joints(Predicate predicate) {
  return predicate >= Predicate::kOpen && predicate <= Predicate::kTurnOff;
}

/// "On", "Turnon" and so on.
std::string_view predicate_name(Predicate predicate);

/// `(On bowl_1 plate_1)`. `object` is empty if the predicate takes one argument.
struct Fact {
  Predicate predicate = Predicate::kTrue;
  std::string subject;
  std::string object;
  Position position;
};

/// As BDDL writes it.
std::string to_string(const Fact& fact);

/// `bowl_1 - akita_black_bowl`.
struct Instance {
  std::string name;
  std::string category;
  Position position;
};

struct Region {
  /// With its target's name in front: "main_table_plate_region".
  std::string name;
  std::string target;
  /// Rectangles (least x, least y, greatest x, greatest y) around the workspace's origin.
  std::vector<std::array<double, 4>> ranges;
  std::array<double, 2> yaw{0, 0};
  std::array<double, 4> rgba{0, 0, 1, 0};
  Position position;
};

struct Problem {
  /// Where it was read from, for messages.
  fs::path file;
  /// Chooses the arena: "libero_floor_manipulation".
  std::string name;
  Position name_position;
  std::string language;
  std::vector<Region> regions;
  /// The table or floor is one of them.
  std::vector<Instance> fixtures;
  std::vector<Instance> objects;
  std::vector<std::string> objects_of_interest;
  std::vector<Fact> init;
  /// All must hold.
  std::vector<Fact> goal;
};

/// Checks the form, but not what the names refer to. Errors begin with "FILE:LINE:COLUMN: ".
Problem parse_bddl(std::string_view bytes, const fs::path& file);
Problem read_bddl(const fs::path& file);

[[noreturn]] void fail_at(const fs::path& file, Position position, std::string_view message);

}  // namespace sinew::libero
