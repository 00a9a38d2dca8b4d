#include "policies/mlp/actor_file.h"

#include "formats/safetensors.h"
#include "policies/mlp/rsl_rl.h"

namespace sinew::mlp {
namespace {

constexpr const char* kActorContent = "sinew mlp actor";
constexpr int kActorVersion = 1;

}  // namespace

void write_actor_file(const fs::path& path, const ActorCritic& policy) {
  write_safetensors(path, actor_state_dict(policy),
                    {{"format", "pt"},
                     {"content", kActorContent},
                     {"version", std::to_string(kActorVersion)},
                     {"activation", policy.config().activation},
                     {"interface", dump_json(policy.interface().to_json())}});
}

bool is_actor_file(const fs::path& path) {
  const SafetensorsFile file(path);
  const auto content = file.metadata().find("content");
  return content != file.metadata().end() && content->second == kActorContent;
}

Saved read_actor_file(const fs::path& path) {
  const SafetensorsFile file(path);
  const Json metadata = file.metadata();
  const std::string source = path.string();
  if (const int version = json_get<int>(metadata, "version", source); version > kActorVersion) {
    fail("{} has format version {}, and this Sinew reads up to {}. Update Sinew.", path, version,
         kActorVersion);
  }
  Saved saved = from_actor_state_dict(file.read_all(), path);
  saved.config.activation = json_get<std::string>(metadata, "activation", source);
  if (!is_activation(saved.config.activation)) {
    fail("{} names the unknown activation {:?}. Export it again.", path, saved.config.activation);
  }
  saved.interface = Interface::from_json(
      parse_json(json_get<std::string>(metadata, "interface", source), source), source);
  return saved;
}

}  // namespace sinew::mlp
