#include "envs/libero/task.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "envs/libero/mjcf.h"
#include "formats/saved_array.h"

namespace sinew::libero {
namespace {

/// Objects and fixtures together. The benchmark's fullest task has 9.
constexpr std::size_t kMaxInstances = 100;

/// " Did you mean ...? They are: ...".
std::string offer(std::string_view given, const std::vector<std::string>& names) {
  const std::string near = nearest_word(given, names);
  return fmt::format("{} There are: {}.",
                     near.empty() ? "" : fmt::format(" Did you mean '{}'?", near),
                     fmt::join(names, ", "));
}

const Arena& arena_of(const Problem& problem) {
  std::vector<std::string> names;
  for (const Arena& arena : arenas()) {
    if (arena.problem == problem.name) return arena;
    names.emplace_back(arena.problem);
  }
  fail_at(problem.file, problem.name_position,
          fmt::format("LIBERO has no problem '{}'.{}", problem.name, offer(problem.name, names)));
}

void check_instances(const Problem& problem, const Arena& arena) {
  std::set<std::string> seen;
  const auto check = [&](const Instance& instance, bool is_fixture) {
    const auto refuse = [&](const std::string& message) {
      fail_at(problem.file, instance.position, message);
    };
    if (!seen.insert(instance.name).second)
      refuse(fmt::format("This is a second '{}'.", instance.name));
    if (seen.size() > kMaxInstances) {
      refuse(fmt::format("A task has at most {} objects and fixtures.", kMaxInstances));
    }
    if (find_category(instance.category) != nullptr) return;
    if (is_fixture && instance.category == arena.workspace_category) return;
    std::vector<std::string> names;
    if (is_fixture) names.emplace_back(arena.workspace_category);
    for (const Category& category : categories()) names.emplace_back(category.name);
    refuse(fmt::format("The category of '{}' is '{}', which {} does not have.{}", instance.name,
                       instance.category, problem.name, offer(instance.category, names)));
  };
  for (const Instance& fixture : problem.fixtures) check(fixture, /*is_fixture=*/true);
  for (const Instance& object : problem.objects) check(object, /*is_fixture=*/false);
}

void check_regions(const Problem& problem, const Arena& arena) {
  for (const Region& region : problem.regions) {
    if (!is_on_workspace(region, problem, arena)) continue;
    if (region.ranges.empty()) {
      fail_at(problem.file, region.position,
              fmt::format("'{}' has no (:ranges ...).", region.name));
    }
    const auto [left, near, right, far] = region.ranges.front();
    if (right <= left || far <= near) {
      fail_at(problem.file, region.position,
              fmt::format("'{}' has no area. A range is (least_x least_y greatest_x greatest_y).",
                          region.name));
    }
  }
}

/// Checks what the facts' names refer to.
class FactChecker {
 public:
  FactChecker(const Task& task, const Assembly& assembly)
      : problem_(task.problem), arena_(*task.arena), assembly_(assembly) {}

  void check_goal(const Fact& fact) const {
    if (fact.subject.empty()) return;
    const Referent subject = look_up(fact, fact.subject);
    if (is_about_joints(fact.predicate)) {
      if (subject.item == nullptr || !subject.item->category->state(fact.predicate)) {
        refuse(fact, fmt::format("'{}' cannot do that.", fact.subject));
      }
    }
    if (fact.object.empty()) return;
    if (subject.is_region)
      refuse(fact, fmt::format("'{}' is a region, not an object.", fact.subject));
    if (!look_up(fact, fact.object).is_region && fact.predicate == Predicate::kIn) {
      refuse(fact, fmt::format("In needs a region, such as '{}_contain_region'.", fact.object));
    }
  }

  /// Turns the facts of `:init` into the task's placements and joint settings.
  void plan_start(Task& task) const {
    for (const Fact& fact : problem_.init) {
      if (is_ignored_at_start(fact)) {
        tolerate(task, fact.position, to_string(fact) + ": " + why_ignored(fact));
        continue;
      }
      check_goal(fact);
      if (is_about_joints(fact.predicate)) {
        task.joint_facts.push_back(fact);
      } else {
        task.placements.push_back(placement_of(fact));
      }
    }
    std::ranges::stable_sort(task.placements, {}, &Placement::kind);
    std::set<std::string> placed;
    for (const Placement& placement : task.placements) {
      const Fact& fact = placement.fact;
      if (!placement.support.empty() && !placed.contains(placement.support)) {
        refuse(fact, fmt::format("'{}' must be placed first. The order is: on the table or floor, "
                                 "on regions, in regions, on objects.",
                                 placement.support));
      }
      if (!placed.insert(fact.subject).second) refuse(fact, "It has a place already.");
    }
    for (const Instance& object : problem_.objects) {
      if (placed.contains(object.name)) continue;
      tolerate(task, object.position,
               fmt::format("'{0}' has no place. Add (On {0} REGION) to :init.", object.name));
    }
  }

 private:
  struct Referent {
    /// Itself, or a region's owner. Null on the table or floor.
    const AssembledItem* item = nullptr;
    bool is_region = false;
  };

  [[noreturn]] void refuse(const Fact& fact, std::string_view message) const {
    fail_at(problem_.file, fact.position, fmt::format("{}: {}", to_string(fact), message));
  }

  /// For mistakes in `:init` that LIBERO passes over, and that stored states make harmless.
  void tolerate(const Task& task, Position position, std::string_view message) const {
    if (!task.init_states.defined()) fail_at(problem_.file, position, message);
    log::warn("{}:{}:{}: {}", problem_.file.string(), position.line, position.column, message);
  }

  [[nodiscard]] const AssembledItem* item_named(const std::string& name) const {
    const auto item = std::ranges::find(assembly_.items, name, &AssembledItem::name);
    return item == assembly_.items.end() ? nullptr : &*item;
  }

  [[nodiscard]] const Region* region_named(const std::string& name) const {
    const auto region = std::ranges::find(problem_.regions, name, &Region::name);
    return region == problem_.regions.end() ? nullptr : &*region;
  }

  [[nodiscard]] std::string unknown_name(const std::string& name) const {
    std::vector<std::string> names;
    names.reserve(assembly_.items.size() + problem_.regions.size());
    for (const AssembledItem& item : assembly_.items) names.push_back(item.name);
    for (const Region& region : problem_.regions) names.push_back(region.name);
    return fmt::format("'{}' is no object, fixture or region of this task.{}", name,
                       offer(name, names));
  }

  [[nodiscard]] bool is_ignored_at_start(const Fact& fact) const {
    if (is_about_joints(fact.predicate)) {
      return item_named(fact.subject) == nullptr && region_named(fact.subject) == nullptr;
    }
    const AssembledItem* item = item_named(fact.object);
    const bool on_object = fact.predicate == Predicate::kOn && item != nullptr && item->movable;
    return !on_object && region_named(fact.object) == nullptr;
  }

  [[nodiscard]] std::string why_ignored(const Fact& fact) const {
    if (is_about_joints(fact.predicate)) return unknown_name(fact.subject);
    if (fact.object.empty()) return "This has no meaning in :init.";
    if (item_named(fact.object) == nullptr) return unknown_name(fact.object);
    return fmt::format("Name one of the regions of '{}'.", fact.object);
  }

  [[nodiscard]] Referent look_up(const Fact& fact, const std::string& name) const {
    if (const AssembledItem* item = item_named(name)) return {.item = item};
    const Region* region = region_named(name);
    if (region == nullptr) refuse(fact, unknown_name(name));
    if (is_on_workspace(*region, problem_, arena_)) return {.is_region = true};
    const AssembledItem* target = item_named(region->target);
    if (target == nullptr) {
      refuse(fact, fmt::format("The region's target, '{}', is no object or fixture of this task.",
                               region->target));
    }
    if (!target->sites.contains(name)) {
      refuse(fact,
             fmt::format("A region on a {} must be one of its sites.{}", target->category->name,
                         offer(name, {target->sites.begin(), target->sites.end()})));
    }
    return {.item = target, .is_region = true};
  }

  [[nodiscard]] Placement placement_of(const Fact& fact) const {
    using enum Placement::Kind;
    const Referent place = look_up(fact, fact.object);
    const bool is_inside = fact.predicate == Predicate::kIn;
    if (place.item == nullptr) {
      if (is_inside) refuse(fact, "Use On for the table or floor.");
      return {.kind = kOnWorkspace, .fact = fact};
    }
    if (!item_named(fact.subject)->movable) {
      refuse(fact, "A fixture can only start on a region of the table or floor.");
    }
    return {.kind = !place.is_region ? kOnObject
                    : is_inside      ? kInRegion
                                     : kOnRegion,
            .fact = fact,
            .support = place.item->name};
  }

  const Problem& problem_;
  const Arena& arena_;
  const Assembly& assembly_;
};

at::Tensor read_init_states(const fs::path& file, std::size_t width) {
  at::Tensor states = at::atleast_2d(read_saved_array(file)).to(at::kDouble).contiguous();
  if (states.dim() != 2 || states.size(0) == 0 || std::cmp_not_equal(states.size(1), width)) {
    fail(
        "{} has the shape {}, but this task's states have {} values each. It was made for other "
        "objects: make it again, or sample the starts with --env.init_states=false.",
        file, states.sizes().vec(), width);
  }
  if (!states.isfinite().all().item<bool>()) fail("{} holds a value that is not finite.", file);
  return states;
}

}  // namespace

Task read_task(const LiberoAssets& assets, const TaskSource& source, InitStates init_states) {
  const bool is_own = source.bddl_file.is_absolute();
  const auto locate = [&](const fs::path& folder, const fs::path& file) {
    if (!is_own) require_asset(assets, folder / file);
    return folder / file;
  };
  Task task{.source = source, .problem = read_bddl(locate(assets.bddl_files, source.bddl_file))};
  task.instruction = is_own && !task.problem.language.empty() ? task.problem.language
                                                              : instruction_from_name(source.name);
  task.arena = &arena_of(task.problem);
  check_instances(task.problem, *task.arena);
  check_regions(task.problem, *task.arena);

  const Assembly assembly = assemble_mjcf(assets, task.problem, *task.arena);
  if (init_states == InitStates::kStored && !source.init_file.empty()) {
    task.init_states =
        read_init_states(locate(assets.init_files, source.init_file), assembly.state_width);
  }
  const FactChecker checker(task, assembly);
  checker.plan_start(task);
  for (const Fact& fact : task.problem.goal) checker.check_goal(fact);
  return task;
}

}  // namespace sinew::libero
