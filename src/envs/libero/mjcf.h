#pragma once

#include <set>
#include <string>
#include <vector>

#include "envs/assets.h"
#include "envs/libero/bddl.h"
#include "envs/libero/catalogue.h"

namespace sinew::libero {

/// An object or fixture, with what its file says of it. See `Entity`.
struct AssembledItem {
  std::string name;
  const Category* category = nullptr;
  bool movable = false;
  double bottom = 0;
  double top = 0;
  double radius = 0;
  std::set<std::string> sites;
};

struct Assembly {
  std::string mjcf;
  /// Objects, then fixtures other than the table or floor.
  std::vector<AssembledItem> items;
  /// 1 + nq + nv.
  std::size_t state_width = 0;
};

/// Whether it lies on the table or floor, and not on an object or fixture.
bool is_on_workspace(const Region& region, const Problem& problem, const Arena& arena);

/// Merges the arena, the robot and the task's objects, with the order and names that robosuite
/// gives them. Their categories must exist. Fails if a file that the result names is missing.
Assembly assemble_mjcf(const LiberoAssets& assets, const Problem& problem, const Arena& arena);

}  // namespace sinew::libero
