#include <gtest/gtest.h>
#include <mujoco/mjxmacro.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/random.h"
#include "base/text.h"
#include "envs/libero/compiler.h"
#include "envs/libero/start.h"
#include "support/tiny_libero.h"

namespace sinew::libero {
namespace {

using test::fails_with;

/// What the real LIBERO made of everything.bddl. See tools/fixtures/make_libero_starts.py.
fs::path everything(const std::string& extension) {
  return test::fixture("libero_starts/everything" + extension);
}

SceneCache tiny_scenes(const std::vector<std::pair<std::string, std::int64_t>>& ids,
                       const fs::path& folder = test::tiny_libero_assets()) {
  const LiberoAssets assets = find_libero_assets(folder);
  std::vector<Task> tasks;
  tasks.reserve(ids.size());
  for (const auto& [suite, id] : ids) {
    tasks.push_back(read_task(assets, select_tasks(suite, {&id, 1}).at(0), InitStates::kStored));
  }
  return {assets, tasks};
}

template <class T>
std::vector<double> as_doubles(const T* values, std::size_t count) {
  return {values, values + count};
}

std::vector<std::pair<std::string, std::vector<double>>> model_fields(const mjModel* m) {
  MJMODEL_POINTERS_PREAMBLE(m)
  std::vector<std::pair<std::string, std::vector<double>>> all;
  const auto add = [&](const char* name, const auto* values, int count) {
    all.emplace_back(name, as_doubles(values, count));
  };
#define X(type, name, rows, columns) add(#name, m->name, m->rows*(columns));
  MJMODEL_POINTERS
#undef X
  add("statistics", std::array{m->stat.extent, m->stat.meansize, m->stat.center[2]}.data(), 3);
  add("options", std::array{m->opt.timestep, m->opt.impratio, m->opt.viscosity}.data(), 3);
  return all;
}

::testing::AssertionResult all_near(const std::vector<double>& actual,
                                    const std::vector<double>& expected, double tolerance) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "other sizes";
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= tolerance) continue;
    return ::testing::AssertionFailure() << i << ": " << actual[i] << " is not " << expected[i];
  }
  return ::testing::AssertionSuccess();
}

/// But for the trees and polygons of meshes.
void expect_same_model(const mjModel& actual, const mjModel& expected) {
  const auto ours = model_fields(&actual);
  const auto theirs = model_fields(&expected);
  for (std::size_t i = 0; i < ours.size(); ++i) {
    const std::string& name = ours[i].first;
    if (name.starts_with("bvh_") || name.starts_with("mesh_bvh") || name.starts_with("mesh_poly")) {
      continue;
    }
    const bool is_float = name == "mesh_vert" || name == "mesh_normal";
    EXPECT_TRUE(all_near(ours[i].second, theirs[i].second, is_float ? 2e-7 : 1e-8)) << name;
  }
}

TEST(LiberoScene, IsTheModelThatRobosuiteMakes) {
  const SceneCache scenes = tiny_scenes({{"libero_object", 0}, {everything(".bddl"), 0}});
  // So that some meshes and textures come from the model before.
  EXPECT_EQ(scenes.get(0)->model->nq, 9 + 3 * 7);
  const mjModel& model = *scenes.get(1)->model;
  const std::string folder = fs::absolute(test::tiny_libero_assets()).lexically_normal();
  const std::string mjcf = replace_all(read_file(everything(".xml")), "ASSETS", folder);
  const MujocoModel expected = compile_mjcf(replace_all(mjcf, "scenes/../", ""));
  const Json alphas = read_json(everything(".json"))["site_alpha"];
  for (int site = 0; site < expected->nsite; ++site)
    expected->site_rgba[4 * site + 3] = alphas[site];
  expect_same_model(model, *expected);

  EXPECT_EQ(model.mesh_bvhnum[mujoco_id(model, mjOBJ_MESH, "robot0_foot")], 0);
  EXPECT_EQ(model.mesh_bvhnum[mujoco_id(model, mjOBJ_MESH, "ketchup_1_shape")], 0);
  EXPECT_GT(model.mesh_bvhnum[mujoco_id(model, mjOBJ_MESH, "gripper0_palm")], 0);
  // MuJoCo checks the buffer's layout when it copies a model.
  expect_same_model(*MujocoModel(mj_copyModel(nullptr, &model)), *expected);
}

TEST(LiberoScene, StartsAsLiberoSamplesIt) {
  const SceneCache scenes = tiny_scenes({{everything(".bddl"), 0}});
  EpisodeModel episode(scenes.get(0));
  const mjModel& model = episode.model();
  const MujocoData data(mj_makeData(&model));
  const Json starts = read_json(everything(".json"))["starts"];
  ASSERT_TRUE(std::ranges::any_of(starts, [](const Json& start) { return start["resets"] > 1; }));
  for (const Json& start : starts) {
    episode.start(start["seed"], 0, *data);
    EXPECT_TRUE(all_near(as_doubles(data->qpos, model.nq), start["qpos"], 1e-6));
    for (const auto& [name, pose] : start["fixtures"].items()) {
      const int body = episode.scene().entities.at(episode.scene().find(name)).body;
      std::vector<double> actual = as_doubles(model.body_pos + 3 * body, 3);
      actual.insert(actual.end(), model.body_quat + 4 * body, model.body_quat + 4 * body + 4);
      EXPECT_TRUE(all_near(actual, pose, 1e-8)) << name;
    }
    mj_step(&model, data.get());
  }
}

TEST(LiberoScene, StartsFromAStoredStateAndLeavesOthersAlone) {
  const SceneCache scenes = tiny_scenes({{"libero_goal", 7}});
  const std::shared_ptr<const Scene> scene = scenes.get(0);
  EpisodeModel episode(scene);
  mjModel& model = episode.model();
  const MujocoData data(mj_makeData(&model));
  const Entity& stove = scene->entities.at(scene->find("flat_stove_1"));
  model.site_rgba[4 * stove.glow_site + 3] = 1;
  episode.start(5, 4, *data);
  const auto* row = scene->task.init_states[1].const_data_ptr<double>();
  EXPECT_EQ(as_doubles(data->qpos, model.nq), as_doubles(row + 1, model.nq));
  EXPECT_LT(model.site_rgba[4 * stove.glow_site + 3], 0);
  EXPECT_NEAR(model.body_pos[3 * stove.body], -0.35, 0.01);
  EXPECT_EQ(scene->model->body_pos[3 * stove.body], 0);
  EXPECT_EQ(model.tex_data, scene->model->tex_data);
  EXPECT_EQ(model.mesh_vert, scene->model->mesh_vert);
}

TEST(LiberoScene, KnowsWhatTheGoalSpeaksOf) {
  const SceneCache scenes = tiny_scenes({{everything(".bddl"), 0}});
  const Scene& scene = *scenes.get(0);
  const mjModel& model = *scene.model;
  const Entity& drawer = scene.entities.at(scene.goal.at(0).object);
  const Entity& cabinet = scene.entities.at(scene.goal.at(1).subject);
  EXPECT_EQ(drawer.owner, scene.goal[1].subject);
  EXPECT_EQ(drawer.joint_qpos, std::vector{9 + 7 * 7});
  EXPECT_EQ(cabinet.joint_qpos, (std::vector{9 + 7 * 7, 10 + 7 * 7}));
  EXPECT_EQ(scene.geom_entity[mujoco_id(model, mjOBJ_GEOM, "plate_1_g0")], scene.find("plate_1"));
  EXPECT_EQ(scene.geom_entity[mujoco_id(model, mjOBJ_GEOM, "plate_1_g1")], -1);
  EXPECT_EQ(scene.find("bowl_drainer_1_left_region"), -1);
}

TEST(LiberoScene, IsCompiledOnceAndFreedWhenUnused) {
  const SceneCache scenes =
      tiny_scenes({{"libero_goal", 0}, {"libero_goal", 7}, {"libero_object", 0}});
  auto other_thread = std::async(std::launch::async, [&] { return scenes.get(0); });
  std::shared_ptr<const Scene> first = scenes.get(0);
  EXPECT_EQ(other_thread.get(), first);
  EXPECT_EQ(scenes.get(1)->model, first->model);
  const std::weak_ptr<const mjModel> watched = first->model;
  EXPECT_NE(scenes.get(2)->model, first->model);
  EXPECT_EQ(scenes.get(0), first);
  first.reset();
  EXPECT_TRUE(watched.expired());
}

TEST(LiberoScene, KeepsAUsersNamesAsText) {
  const test::TemporaryFolder folder;
  const std::string name = "a\"/><geom&size='1'{}";
  write_file(
      folder / "a.bddl",
      replace_all(replace_all(read_file(everything(".bddl")), "ketchup_1", name), "corner", name));
  const SceneCache scenes = tiny_scenes({{folder / "a.bddl", 0}, {everything(".bddl"), 0}});
  const std::shared_ptr<const Scene> scene = scenes.get(0);
  EXPECT_GE(scene->find(name), 0);
  EXPECT_GE(scene->find("main_table_" + name), 0);
  EXPECT_EQ(scene->model->ngeom, scenes.get(1)->model->ngeom);
}

TEST(LiberoScene, SaysWhichObjectFindsNoRoom) {
  const test::TemporaryFolder folder;
  write_file(folder / "a.bddl", replace_all(read_file(everything(".bddl")), "-0.19", "-0.25"));
  EpisodeModel episode(tiny_scenes({{folder / "a.bddl", 0}}).get(0));
  const MujocoData data(mj_makeData(&episode.model()));
  EXPECT_TRUE(fails_with([&] { episode.start(0, 0, *data); },
                         {"a.bddl:26:5", "alphabet_soup_2", "no room"}));
}

TEST(LiberoScene, NamesADamagedAsset) {
  const test::TemporaryFolder folder;
  fs::copy(test::tiny_libero_assets(), folder.path(), fs::copy_options::recursive);
  for (const char* name : {"label.png", "shape.msh", "alphabet_soup.xml"}) {
    const fs::path file = folder / "libero/assets/stable_hope_objects/alphabet_soup" / name;
    const std::string bytes = read_file(file);
    write_file(file, bytes.substr(0, bytes.size() - 30), Durability::kProcess);
    EXPECT_TRUE(fails_with([&] { (void)tiny_scenes({{"libero_object", 0}}, folder.path()).get(0); },
                           {name}));
    write_file(file, bytes, Durability::kProcess);
  }
}

TEST(ModelCompiler, ReadsAnyObjAsMujocoDoes) {
  const test::TemporaryFolder folder;
  const std::string clean =
      read_file(test::tiny_libero_assets() / "robosuite/models/assets/robots/panda/foot.obj");
  const std::vector<std::pair<std::string, std::string>> edits{
      {"\n", "\r\n"},
      {"vt 0 0", "# a\no foot\ns off\nvt 0 0"},
      {"4/4/1\n", "4/4/1 \n\n"},
      {"f 13/", "o second\nf 13/"},
      {"/1/1 ", "//1 "},
      {"f 1/1/1", "f -4/1/1"},
      {"\nv ", "\nv\t"},
      {"8/4/2", "8/4/2 1/1/1"},
      {"vn 1 0 0", "vn 0 0 0"}};
  int read_here = 0;
  for (std::size_t i = 0; i < edits.size(); ++i) {
    SCOPED_TRACE(edits[i].second);
    const fs::path file = folder / fmt::format("{}.obj", i);
    const std::string text = replace_all(clean, edits[i].first, edits[i].second);
    ASSERT_NE(text, clean);
    write_file(file, text, Durability::kProcess);
    const std::string mjcf = fmt::format(
        R"(<mujoco><compiler inertiagrouprange="0 0"/><asset><mesh name="m" file="{}" scale="1 2 3"/>
           </asset><worldbody><geom type="mesh" mesh="m" pos="1 2 3" quat="1 2 3 4" group="1"
           contype="0" conaffinity="0"/></worldbody></mujoco>)",
        file.string());
    const std::shared_ptr<const mjModel> model = ModelCompiler(2).compile(mjcf);
    expect_same_model(*model, *compile_mjcf(mjcf));
    read_here += model->mesh_bvhnum[0] == 0 ? 1 : 0;
  }
  EXPECT_EQ(read_here, 4);
}

TEST(ModelCompiler, RefusesATruncatedObjButNotOneWithoutALastLineEnd) {
  const test::TemporaryFolder folder;
  const std::string clean(trim(
      read_file(test::tiny_libero_assets() / "robosuite/models/assets/robots/panda/foot.obj")));
  const auto read_first = [&](std::size_t bytes) {
    write_file(folder / "foot.obj", clean.substr(0, bytes), Durability::kProcess);
    return read_visual_mesh(folder / "foot.obj", {1, 1, 1});
  };
  EXPECT_TRUE(read_first(clean.size()));
  for (const std::size_t bytes :
       {clean.find("\nvn"), clean.rfind("\nv ") + 4, clean.rfind(' '), clean.rfind('/') + 1}) {
    EXPECT_TRUE(test::fails_with([&] { read_first(bytes); }, {"foot.obj", "cut short"})) << bytes;
  }
}

TEST(ModelCompiler, NeverTakesAnIndexOutOfRangeFromADamagedMesh) {
  const test::TemporaryFolder folder;
  int accepted = 0;
  for (const fs::path name : {"robosuite/models/assets/robots/panda/foot.obj",
                              "libero/assets/stable_hope_objects/ketchup/shape.msh"}) {
    const std::string clean = read_file(test::tiny_libero_assets() / name);
    for (int trial = 0; trial < 150; ++trial) {
      Random random(2, "mesh", trial);
      std::string bytes = clean;
      bytes[random.below(std::ssize(bytes))] = "0189 /-\n"[random.below(8)];
      if (trial % 5 == 0) bytes.resize(1 + random.below(std::ssize(bytes)));
      write_file(folder / name.filename(), bytes, Durability::kProcess);
      std::optional<VisualMesh> mesh;
      try {
        mesh = read_visual_mesh(folder / name.filename(), {1, 1, 1});
      } catch (const Error& error) {
        EXPECT_TRUE(test::contains(error.what(), {"cut short"}));
      }
      if (!mesh) continue;
      ++accepted;
      EXPECT_LT(3 * std::ranges::max(mesh->faces), mesh->vertices.size());
      EXPECT_LT(3 * std::ranges::max(mesh->face_normals), mesh->normals.size());
      EXPECT_LT(2 * std::ranges::max(mesh->face_texcoords), mesh->texcoords.size());
    }
  }
  EXPECT_GT(accepted, 50);
  EXPECT_LT(accepted, 250);
}

}  // namespace
}  // namespace sinew::libero
