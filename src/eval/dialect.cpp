#include "eval/dialect.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <set>
#include <vector>

#include "base/error.h"
#include "formats/msgpack.h"
#include "policies/policy_features.h"
#include "render/resample.h"

namespace sinew {
namespace {

constexpr int kOpenpiImageSize = 224;

/// Cameras get openpi's keys by their roles. What openpi has no key for is not sent.
RenameMap openpi_keys(bool is_aloha, const EnvSpec& env) {
  const std::vector<std::string> camera_keys =
      is_aloha ? std::vector<std::string>{"images/cam_high", "images/cam_left_wrist",
                                          "images/cam_right_wrist"}
               : std::vector<std::string>{"observation/image", "observation/wrist_image"};
  RenameMap keys{{kInstructionName, is_aloha ? "" : "prompt"}};
  for (const Feature& observation : env.observations) keys[observation.name] = "";
  if (keys.contains(kState)) keys[kState] = is_aloha ? "state" : "observation/state";
  const std::vector<std::string> cameras =
      cameras_by_role(feature_names(features_of_type(env.observations, FeatureType::kVisual)),
                      std::ssize(camera_keys));
  for (std::size_t i = 0; i < cameras.size(); ++i) keys[cameras[i]] = camera_keys[i];
  return keys;
}

/// openpi-client's `resize_with_pad`: scaled by one ratio as Pillow does it, and centred on black.
at::Tensor padded_to_square(const at::Tensor& picture, int size) {
  if (size == 0 || (picture.size(0) == size && picture.size(1) == size)) return picture;
  const double ratio = static_cast<double>(std::max(picture.size(0), picture.size(1))) / size;
  const auto scaled = [&](int axis) {
    return std::max(static_cast<int>(static_cast<double>(picture.size(axis)) / ratio), 1);
  };
  const int height = scaled(0);
  const int width = scaled(1);
  const int top = (size - height) / 2;
  const int left = (size - width) / 2;
  return at::constant_pad_nd(resample(picture.contiguous(), height, width, Resampling::kTriangle),
                             {0, 0, left, size - width - left, top, size - height - top});
}

}  // namespace

Dialect Dialect::of(std::string_view name, const EnvSpec& env, const RenameMap& chosen) {
  Dialect dialect{.name = std::string(name), .keys = {{kInstructionName, kInstructionName}}};
  if (dialect.is_sinews()) {
    for (const Feature& feature : env.observations) dialect.keys[feature.name] = feature.name;
  } else {
    dialect.keys = openpi_keys(name == "aloha", env);
    dialect.image_size = kOpenpiImageSize;
  }
  for (const auto& [from, key] : chosen) {
    if (!dialect.keys.contains(from)) {
      fail_usage(R"(--rename_map names "{}", but {} has only {} and the instruction, "{}".)", from,
                 env.type, feature_names(env.observations), kInstructionName);
    }
    dialect.keys[from] = key;
  }
  std::set<std::string> taken;
  for (const auto& [from, key] : dialect.keys) {
    if (!key.empty() && !taken.insert(key).second) {
      fail_usage("After --rename_map two values have the key \"{}\". Give each its own.", key);
    }
  }
  return dialect;
}

std::string Dialect::request(const Batch& row, std::uint64_t seed, bool is_first) const {
  Message message;
  if (const std::string& key = keys.at(kInstructionName); !key.empty()) {
    message.values[key] = row.task.front();
  }
  for (const auto& [from, values] : row.tensors) {
    if (!keys.contains(from) || keys.at(from).empty()) continue;
    at::Tensor value = values[0];
    if (!is_sinews() && value.scalar_type() == at::kByte) {
      value = padded_to_square(value, image_size);
      if (name == "aloha") value = value.permute({2, 0, 1});
    } else if (!is_sinews()) {
      value = value.to(at::kDouble);
    }
    message.arrays[keys.at(from)] = value.contiguous();
  }
  if (is_sinews()) message.values.update({{"seed", seed}, {"reset", is_first}});
  return name == "aloha" ? pack_message(message, {"images"}) : pack_message(message);
}

}  // namespace sinew
