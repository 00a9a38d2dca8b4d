#include "render/mujoco.h"

#include <array>
#include <mutex>

#include "base/error.h"
#include "base/log.h"

namespace sinew {
namespace {

/// `parse` is `mj_parseXML` or `mj_parseXMLString`.
MujocoModel compile_with(decltype(&mj_parseXML) parse, const char* source,
                         const std::function<void(mjSpec&)>& edit = {}) {
  static std::once_flag handlers;
  std::call_once(handlers, [] {
    mju_user_warning = [](const char* message) { log::warn("MuJoCo: {}", message); };
    mju_user_error = [](const char* message) { fail("MuJoCo: {}", message); };
  });

  std::array<char, 1024> error{};
  const std::unique_ptr<mjSpec, MujocoDeleter> spec(
      parse(source, nullptr, error.data(), static_cast<int>(error.size())));
  if (!spec) fail("MuJoCo cannot read the scene: {}", error.data());
  if (edit) edit(*spec);
  MujocoModel model(mj_compile(spec.get(), nullptr));
  if (!model) fail("MuJoCo cannot compile the scene: {}", mjs_getError(spec.get()));
  return model;
}

}  // namespace

MujocoModel compile_mjcf(const std::string& text) {
  return compile_with(mj_parseXMLString, text.c_str());
}

MujocoModel compile_mjcf(const std::string& text, const std::function<void(mjSpec&)>& edit) {
  return compile_with(mj_parseXMLString, text.c_str(), edit);
}

MujocoModel load_mjcf(const std::filesystem::path& file) {
  return compile_with(mj_parseXML, file.c_str());
}

int mujoco_id(const mjModel& model, mjtObj kind, const std::string& name) {
  const int id = mj_name2id(&model, kind, name.c_str());
  if (id < 0) fail("The scene has no {} named '{}'.", mju_type2Str(kind), name);
  return id;
}

}  // namespace sinew
