#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "batch/features.h"

// What features.json says that an episode holds.
namespace sinew::rlds {

inline constexpr std::string_view kCameraPrefix = "observation.images.";

/// How a step's value is written in the tf.train.Example of its episode.
enum class Storage : std::uint8_t { kFloats, kIntegers, kRaw, kZlib, kPicture, kText };

/// One tensor, picture or text of the nested features.
struct Leaf {
  /// In the example: "steps/observation/state".
  std::string key;
  /// As Sinew shows it. A picture's height and width are -1 where the file leaves them open.
  Feature feature;
  Storage storage = Storage::kFloats;
  /// Of numbers: the type that the file declares, and the feature's.
  at::ScalarType stored_type = at::kByte;
  at::ScalarType type = at::kByte;
  /// Of a picture, as stored.
  std::int64_t channels = 3;
  /// It has one value for the whole episode, which every step shows.
  bool is_of_episode = false;

  /// Of one step, decoded.
  [[nodiscard]] std::int64_t value_bytes() const;
  /// Turns one step's stored numbers into `value_bytes()` at `value`, which must be aligned. Fails
  /// with a phrase that says what is wrong.
  void decode_numbers(std::string_view stored, char* value) const;
};

struct Schema {
  /// In the order of their features' names, since the file's own order is arbitrary.
  std::vector<Leaf> leaves;
  /// On what cannot be read.
  std::vector<std::string> remarks;

  /// The leaf whose feature has this name, or null.
  [[nodiscard]] const Leaf* find(std::string_view name) const;
};

Schema read_schema(const fs::path& folder);

}  // namespace sinew::rlds
