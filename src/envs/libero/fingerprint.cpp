#include "envs/libero/fingerprint.h"

#include <string>

#include "base/error.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace sinew::libero {
namespace {

std::string fingerprint_of(const Task& task) {
  const Problem& problem = task.problem;
  std::string text = problem.name + ";" + task.instruction;
  for (const Region& region : problem.regions) {
    text += fmt::format(";{} {} {} {}", region.name, region.ranges, region.yaw, region.rgba);
  }
  for (const auto* instances : {&problem.fixtures, &problem.objects}) {
    text += ";";
    for (const Instance& instance : *instances)
      text += fmt::format("({} {})", instance.name, instance.category);
  }
  for (const auto* facts : {&problem.init, &problem.goal}) {
    text += ";";
    for (const Fact& fact : *facts) text += to_string(fact);
  }
  if (task.init_states.defined()) {
    text.append(static_cast<const char*>(task.init_states.const_data_ptr()),
                task.init_states.nbytes());
  }
  return fmt::format("{:016x}", XXH64(text.data(), text.size(), 0));
}

}  // namespace

Json own_task_fingerprints(std::span<const Task> tasks) {
  Json fingerprints = Json::object();
  for (const Task& task : tasks) {
    if (task.source.bddl_file.is_relative()) continue;
    fingerprints[task.source.suite + "/" + task.source.name] = fingerprint_of(task);
  }
  return fingerprints;
}

}  // namespace sinew::libero
