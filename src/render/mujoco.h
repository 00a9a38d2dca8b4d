#pragma once

#include <mujoco/mujoco.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

namespace sinew {

struct MujocoDeleter {
  void operator()(mjModel* model) const { mj_deleteModel(model); }
  void operator()(mjData* data) const { mj_deleteData(data); }
  void operator()(mjSpec* spec) const { mj_deleteSpec(spec); }
};

using MujocoModel = std::unique_ptr<mjModel, MujocoDeleter>;
using MujocoData = std::unique_ptr<mjData, MujocoDeleter>;

/// Compiles MJCF text. From the first call on, MuJoCo's warnings go to the log and its errors are
/// thrown, where it would by itself write a file into the current folder and end the process.
MujocoModel compile_mjcf(const std::string& text);
/// The same, with a change between parsing and compiling.
MujocoModel compile_mjcf(const std::string& text, const std::function<void(mjSpec&)>& edit);

/// The same for a file, whose includes and meshes lie beside it.
MujocoModel load_mjcf(const std::filesystem::path& file);

/// The index of a named part of the model, which must exist.
int mujoco_id(const mjModel& model, mjtObj kind, const std::string& name);

}  // namespace sinew
