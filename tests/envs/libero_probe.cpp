// libero_probe ASSETS FOLDER SEEDS TASK...
//
// For each task of each TASK, which is an entry of --env.task, prints one line of JSON with its
// starts for the comma-separated SEEDS, saves its model as FOLDER/model.mjb unless that is the
// model of the task before, and waits for a line of input.

#include <ctime>
#include <iostream>
#include <span>
#include <sstream>

#include "base/error.h"
#include "base/json.h"
#include "envs/libero/start.h"

namespace sinew::libero {
namespace {

Json probe_values(const mjtNum* values, int count) { return std::vector(values, values + count); }

/// Episode I has seed number I.
Json probe_starts(const std::shared_ptr<const Scene>& scene, const std::string& seeds) {
  EpisodeModel episode(scene);
  const mjModel& model = episode.model();
  const MujocoData data(mj_makeData(&model));
  Json starts = Json::array();
  std::istringstream list(seeds);
  for (std::string seed; std::getline(list, seed, ',');) {
    episode.start(std::stoull(seed), std::ssize(starts), *data);
    starts.push_back({{"time", data->time},
                      {"qpos", probe_values(data->qpos, model.nq)},
                      {"qvel", probe_values(data->qvel, model.nv)},
                      {"body_pos", probe_values(model.body_pos, 3 * model.nbody)},
                      {"body_quat", probe_values(model.body_quat, 4 * model.nbody)}});
  }
  return starts;
}

Json probe_entities(const Scene& scene) {
  Json entities = Json::object();
  for (const Entity& entity : scene.entities) {
    std::vector<int> geoms;
    for (int geom = 0; geom < scene.model->ngeom; ++geom) {
      if (scene.geom_entity[geom] == scene.find(entity.name)) geoms.push_back(geom);
    }
    entities[entity.name] = {
        {"joint_qpos", entity.joint_qpos},
        {"geoms", geoms},
        {"owner", entity.owner < 0 ? Json() : Json(scene.entities[entity.owner].name)}};
  }
  return entities;
}

void probe(const LiberoAssets& assets, const fs::path& folder, const std::string& seeds,
           std::span<char*> suites) {
  std::vector<Task> tasks;
  for (const char* suite : suites) {
    for (const TaskSource& source : select_tasks(suite, {})) {
      tasks.push_back(read_task(assets, source, InitStates::kStored));
      tasks.push_back(read_task(assets, source, InitStates::kSampled));
    }
  }
  const SceneCache cache(assets, tasks);
  std::shared_ptr<const mjModel> saved;
  for (std::size_t i = 0; i < tasks.size(); i += 2) {
    const std::clock_t before = std::clock();
    const std::shared_ptr<const Scene> scene = cache.get(i);
    Json row{{"suite", scene->task.source.suite},
             {"id", scene->task.source.id},
             {"instruction", scene->task.instruction},
             {"compile_s", static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC},
             {"new_model", scene->model != saved},
             {"entities", probe_entities(*scene)},
             {"stored", probe_starts(scene, seeds)},
             {"sampled", probe_starts(cache.get(i + 1), seeds)}};
    for (const Fact& fact : scene->task.problem.goal) row["goal"].push_back(to_string(fact));
    if (scene->model != saved && !folder.empty()) {
      mj_saveModel(scene->model.get(), (folder / "model.mjb").c_str(), nullptr, 0);
    }
    saved = scene->model;
    std::cout << row.dump() << '\n' << std::flush;
    std::string ignored;
    std::getline(std::cin, ignored);
  }
}

}  // namespace
}  // namespace sinew::libero

int main(int argc, char** argv) {
  try {
    if (argc < 5) sinew::fail("usage: libero_probe ASSETS FOLDER SEEDS TASK...");
    sinew::libero::probe(sinew::find_libero_assets(argv[1]), argv[2], argv[3],
                         {argv + 4, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
