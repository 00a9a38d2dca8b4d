#include "policies/mlp/saved.h"

#include "formats/safetensors.h"
#include "policies/mlp/actor_file.h"
#include "policies/mlp/rsl_rl.h"

namespace sinew::mlp {

std::optional<fs::path> find_single_file(const fs::path& path) {
  if (std::error_code error; fs::is_directory(path, error)) {
    if (fs::exists(path / "config.json", error)) return std::nullopt;
    return latest_rsl_rl_file(path);
  }
  if ((path.extension() == ".pt" && is_rsl_rl_file(path)) ||
      (path.extension() == ".safetensors" && is_actor_file(path))) {
    return path;
  }
  return std::nullopt;
}

Saved read_saved(const fs::path& checkpoint) {
  if (!fs::is_directory(checkpoint)) {
    return checkpoint.extension() == ".pt" ? read_rsl_rl_file(checkpoint)
                                           : read_actor_file(checkpoint);
  }
  const fs::path path = checkpoint / "model.safetensors";
  return {.path = path,
          .config = Config::read(checkpoint),
          .interface = Interface::read(checkpoint),
          .values = SafetensorsFile(path).read_all()};
}

}  // namespace sinew::mlp
