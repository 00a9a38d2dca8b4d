#include <algorithm>
#include <cmath>

#include "envs/libero/bddl.h"
#include "envs/libero/visual_mesh.h"
#include "fuzz/target.h"

namespace sinew::fuzz {
namespace {

constexpr auto kIsFinite = [](double value) { return std::isfinite(value); };

void run_bddl(std::string_view input) {
  const libero::Problem problem = libero::parse_bddl(input, "task.bddl");
  require(!problem.goal.empty(), "a task has a goal");
  for (const libero::Fact& fact : problem.goal) libero::to_string(fact);
  for (const libero::Region& region : problem.regions) {
    require(std::ranges::all_of(region.yaw, kIsFinite), "angles are finite");
  }
}

Inputs bddl_seeds() {
  return {fixture_bytes("libero_starts/everything.bddl"),
          fixture_bytes("libero_assets/libero/bddl_files/libero_goal/turn_on_the_stove.bddl"),
          "(define (problem a) (:goal (Up b)))"};
}

/// An MSH file, whose counts hold zero bytes, or else an OBJ file.
void run_mesh(std::string_view input) {
  const bool is_binary = input.substr(0, 16).find('\0') != std::string_view::npos;
  const auto mesh =
      libero::read_visual_mesh(scratch_file(is_binary ? "a.msh" : "a.obj", input), {1, 2, 0.5});
  if (!mesh) return;
  const auto within = [](const std::vector<int>& indices, std::int64_t count) {
    return std::ranges::all_of(indices, [&](int index) { return index >= 0 && index < count; });
  };
  require(within(mesh->faces, std::ssize(mesh->vertices) / 3) &&
              within(mesh->face_normals, std::ssize(mesh->normals) / 3) &&
              within(mesh->face_texcoords, std::ssize(mesh->texcoords) / 2),
          "a face's corners exist");
  require(std::ranges::all_of(mesh->position, kIsFinite) &&
              std::ranges::all_of(mesh->quaternion, kIsFinite),
          "a mesh's frame is finite");
}

Inputs mesh_seeds() {
  return {fixture_bytes("libero_assets/robosuite/models/assets/grippers/palm.obj"),
          fixture_bytes("libero_assets/libero/assets/stable_hope_objects/ketchup/shape.msh")};
}

}  // namespace

std::vector<Target> simulator_targets() {
  return {
      {"bddl",
       run_bddl,
       bddl_seeds,
       {"(:rgba (1 1 1 1))", "(:requirements)", "(And)", "(True)", "np.pi", "/0", "1e308", " - ",
        "\xC2\xA0", "\xFF\xFE", ";", "((((((((("}},
      {"mesh", run_mesh, mesh_seeds, {"\no a", "\nf ", "\nv ", "\nvt ", "nan", "3e38", "\r\n"}}};
}

}  // namespace sinew::fuzz
