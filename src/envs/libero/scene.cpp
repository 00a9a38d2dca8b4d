#include "envs/libero/scene.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "device/runtime.h"
#include "envs/libero/compiler.h"
#include "envs/libero/mjcf.h"

namespace sinew::libero {
namespace {

/// Where the hinges and slides of the bodies that `chosen` accepts are in `qpos`.
std::vector<int> joint_addresses(const mjModel& model, const auto& chosen) {
  std::vector<int> addresses;
  for (int joint = 0; joint < model.njnt; ++joint) {
    if (model.jnt_type[joint] != mjJNT_FREE && chosen(model.jnt_bodyid[joint])) {
      addresses.push_back(model.jnt_qposadr[joint]);
    }
  }
  return addresses;
}

/// robosuite hides the sites of all but the arena, whose bodies come first, by a negative alpha.
void hide_sites(mjModel& model) {
  const int robot = mujoco_id(model, mjOBJ_BODY, "robot0_base");
  for (int site = 0; site < model.nsite; ++site) {
    float& alpha = model.site_rgba[4 * site + 3];
    if (model.site_bodyid[site] >= robot && alpha > 0) alpha = -alpha;
  }
}

void add_item_entity(Scene& scene, const AssembledItem& item) {
  const mjModel& model = *scene.model;
  Entity entity{.name = item.name,
                .kind = item.movable ? Entity::Kind::kObject : Entity::Kind::kFixture,
                .category = item.category,
                .body = mujoco_id(model, mjOBJ_BODY, item.name + "_main"),
                .bottom = item.bottom,
                .top = item.top,
                .radius = item.radius};
  const auto is_its_own = [&](int body) { return model.body_rootid[body] == entity.body; };
  entity.joint_qpos = joint_addresses(model, is_its_own);
  if (item.movable) {
    entity.pose_qpos = model.jnt_qposadr[mujoco_id(model, mjOBJ_JOINT, item.name + "_joint0")];
  }
  if (!item.category->glow_site.empty()) {
    entity.glow_site =
        mujoco_id(model, mjOBJ_SITE, fmt::format("{}_{}", item.name, item.category->glow_site));
  }
  for (int geom = 0; geom < model.ngeom; ++geom) {
    if (model.geom_group[geom] == 0 && is_its_own(model.geom_bodyid[geom])) {
      scene.geom_entity[geom] = static_cast<int>(scene.entities.size());
    }
  }
  scene.entities.push_back(std::move(entity));
}

/// Many of the benchmark's files declare regions on objects that they do not have.
void add_region_entity(Scene& scene, const Region& region) {
  const mjModel& model = *scene.model;
  Entity entity{.name = region.name,
                .kind = Entity::Kind::kRegion,
                .site = mj_name2id(&model, mjOBJ_SITE, region.name.c_str()),
                .owner = scene.find(region.target)};
  if (entity.site < 0) return;
  if (entity.owner >= 0) {
    entity.category = scene.entities[entity.owner].category;
    entity.joint_qpos =
        joint_addresses(model, [&](int body) { return body == model.site_bodyid[entity.site]; });
  }
  scene.entities.push_back(std::move(entity));
}

}  // namespace

int Scene::find(std::string_view name) const {
  const auto found = std::ranges::find(entities, name, &Entity::name);
  return found == entities.end() ? -1 : static_cast<int>(found - entities.begin());
}

struct SceneCache::State {
  std::shared_ptr<const mjModel> compile(const Task& task, const std::string& mjcf) {
    try {
      return compiler.compile(mjcf, hide_sites);
    } catch (const Error& error) {
      fail("The task {} cannot be built. {}", task.problem.file, error.what());
    }
  }

  std::shared_ptr<const Scene> build(const Task& task) {
    const Assembly assembly = assemble_mjcf(assets, task.problem, *task.arena);
    auto scene = std::make_shared<Scene>(task, compile(task, assembly.mjcf));
    scene->geom_entity.assign(scene->model->ngeom, -1);
    for (const AssembledItem& item : assembly.items) add_item_entity(*scene, item);
    for (const Region& region : task.problem.regions) add_region_entity(*scene, region);
    for (const Fact& fact : task.problem.goal) {
      scene->goal.push_back({fact.predicate, scene->find(fact.subject), scene->find(fact.object)});
    }
    return scene;
  }

  std::shared_ptr<const Scene> find_alive(std::size_t task) {
    const std::scoped_lock lock(alive_mutex);
    return alive.at(task).lock();
  }

  LiberoAssets assets;
  std::vector<Task> tasks;

  /// Guards `compiler` and `latest`. Scenes that are alive are found without it.
  std::mutex compile_mutex;
  ModelCompiler compiler{thread_count()};
  std::shared_ptr<const Scene> latest;

  std::mutex alive_mutex;
  std::vector<std::weak_ptr<const Scene>> alive{tasks.size()};
};

SceneCache::SceneCache(LiberoAssets assets, std::vector<Task> tasks)
    : state_(std::make_unique<State>(std::move(assets), std::move(tasks))) {}

SceneCache::~SceneCache() = default;

const std::vector<Task>& SceneCache::tasks() const { return state_->tasks; }

std::shared_ptr<const Scene> SceneCache::get(std::size_t task) const {
  if (auto scene = state_->find_alive(task)) return scene;
  const std::scoped_lock compiling(state_->compile_mutex);
  if (auto scene = state_->find_alive(task)) return scene;
  state_->latest = state_->build(state_->tasks[task]);
  const std::scoped_lock lock(state_->alive_mutex);
  state_->alive[task] = state_->latest;
  return state_->latest;
}

}  // namespace sinew::libero
