#include "envs/libero/suites.h"

#include <algorithm>
#include <array>
#include <set>
#include <system_error>

#include "base/error.h"
#include "base/text.h"
#include "envs/libero/task_names.h"

namespace sinew::libero {
namespace {

constexpr std::array<std::string_view, 5> kSuiteNames{"libero_spatial", "libero_object",
                                                      "libero_goal", "libero_10", "libero_90"};

bool is_bddl(const fs::path& file) { return lower_case(file.extension().string()) == ".bddl"; }

fs::path init_file_beside(fs::path file) {
  for (const char* extension : {".pruned_init", ".init"}) {
    if (fs::exists(file.replace_extension(extension))) return file;
  }
  return {};
}

[[noreturn]] void fail_unknown_suite(std::string_view suite) {
  const std::vector<std::string> names(kSuiteNames.begin(), kSuiteNames.end());
  const std::string near = nearest_word(suite, names);
  fail_usage("LIBERO has no suite '{}'.{} --env.task takes {}, a .bddl file, or a folder of them.",
             suite, near.empty() ? "" : fmt::format(" Did you mean '{}'?", near),
             fmt::join(names, ", "));
}

std::vector<TaskSource> own_tasks(std::string_view given) {
  if (given.empty()) fail_unknown_suite(given);
  fs::path path = fs::absolute(given).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  std::set<fs::path> files;
  if (is_folder) {
    for (const auto& entry : fs::directory_iterator(path, ignored)) {
      // macOS leaves a hidden "._NAME" beside each file that it copies.
      const bool hidden = entry.path().filename().string().starts_with('.');
      if (is_bddl(entry.path()) && !hidden) files.insert(entry.path());
    }
    if (files.empty())
      fail_usage("--env.task names the folder {}, which holds no .bddl file.", path);
  } else {
    if (!is_bddl(path)) fail_unknown_suite(given);
    require_file(path);
    files.insert(path);
  }

  std::vector<TaskSource> tasks;
  tasks.reserve(files.size());
  for (const fs::path& file : files) {
    tasks.push_back({.suite = (is_folder ? path.filename() : path.stem()).string(),
                     .id = std::ssize(tasks),
                     .name = file.stem().string(),
                     .bddl_file = file,
                     .init_file = init_file_beside(file)});
  }
  return tasks;
}

std::vector<TaskSource> all_tasks(std::string_view suite) {
  std::vector<TaskSource> tasks;
  for (const std::string_view name : task_names(suite)) {
    tasks.push_back({.suite = std::string(suite),
                     .id = std::ssize(tasks),
                     .name = std::string(name),
                     .bddl_file = fmt::format("{}/{}.bddl", suite, name),
                     .init_file = fmt::format("{}/{}.pruned_init", suite, name)});
  }
  return tasks.empty() ? own_tasks(suite) : tasks;
}

}  // namespace

std::span<const std::string_view> suite_names() { return kSuiteNames; }

std::vector<TaskSource> select_tasks(std::string_view suite, std::span<const std::int64_t> ids) {
  std::vector<TaskSource> tasks = all_tasks(suite);
  for (const std::int64_t id : ids) {
    if (id >= 0 && id < std::ssize(tasks)) continue;
    std::string list;
    for (const TaskSource& task : tasks) list += fmt::format("\n  {:>2}  {}", task.id, task.name);
    fail_usage("{} has no task {}. --env.task_ids takes 0 to {}:{}", suite, id, tasks.size() - 1,
               list);
  }
  if (!ids.empty()) {
    std::erase_if(tasks, [&](const TaskSource& task) {
      return std::ranges::find(ids, task.id) == ids.end();
    });
  }
  return tasks;
}

std::string instruction_from_name(std::string_view name) {
  const std::size_t scene = name.find("SCENE");
  const std::size_t end = name.find('_', scene);
  if (end != std::string_view::npos) name.remove_prefix(end + 1);
  return replace_all(name, "_", " ");
}

}  // namespace sinew::libero
