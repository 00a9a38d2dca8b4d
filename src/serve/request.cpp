#include "serve/request.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "policies/policy_features.h"
#include "serve/observation_keys.h"

namespace sinew {
namespace {

/// LeRobot's, openpi's and OpenVLA's.
constexpr std::array<const char*, 3> kInstructionKeys{"task", "prompt", "instruction"};
constexpr std::array<const char*, 5> kSettingKeys{"reset", "seed", "inference_delay",
                                                  "executed_steps", "unnorm_key"};
constexpr const char* kDroidJoints = "observation/joint_position";
constexpr const char* kDroidGripper = "observation/gripper_position";

bool is_reserved_key(std::string_view key) {
  return std::ranges::count(kInstructionKeys, key) + std::ranges::count(kSettingKeys, key) > 0;
}

/// The plain value of a reserved key. Null, as Python's None arrives, is the same as none.
const Json* setting_in(const Message& message, const char* key) {
  if (message.arrays.contains(key)) fail("\"{}\" is an array. Send a single value.", key);
  const auto found = message.values.find(key);
  return found == message.values.end() || found->is_null() ? nullptr : &*found;
}

std::optional<std::uint64_t> count_in(const Message& message, const char* key) {
  const Json* value = setting_in(message, key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number_unsigned() &&
      (!value->is_number_integer() || value->get<std::int64_t>() < 0)) {
    fail("\"{}\" must be a whole number of at least 0, and is {:.40}.", key, dump_json(*value));
  }
  return value->get<std::uint64_t>();
}

std::optional<std::string> text_in(const Message& message, const char* key) {
  const Json* value = setting_in(message, key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) fail("\"{}\" must be text, and is {:.40}.", key, dump_json(*value));
  std::string text = value->get<std::string>();
  if (std::ssize(text) > kMaxInstructionBytes) {
    fail("\"{}\" has {} bytes, and the limit is {}.", key, text.size(), kMaxInstructionBytes);
  }
  if (Json::parse(dump_json(*value)) != *value) fail("\"{}\" is not valid UTF-8.", key);
  return text;
}

void read_settings(const PolicySpec& spec, const Message& message, Request& request) {
  for (const char* key : kInstructionKeys) {
    const std::optional<std::string> text = text_in(message, key);
    if (text && request.instruction && text != request.instruction) {
      fail("\"{}\" differs from the request's other instruction. Send only one.", key);
    }
    if (text) request.instruction = text;
  }
  if (const Json* reset = setting_in(message, "reset")) {
    request.reset = json_as<bool>(*reset, "\"reset\"");
  }
  request.seed = count_in(message, "seed");
  for (const auto& [key, field] : {std::pair("inference_delay", &request.inference_delay),
                                   std::pair("executed_steps", &request.executed_steps)}) {
    const std::optional<std::uint64_t> count = count_in(message, key);
    if (!count) continue;
    if (!spec.chunks_in_real_time) {
      fail("\"{}\" asks for real-time chunking, which this {} policy lacks. Leave it out.", key,
           spec.type);
    }
    request.continues_chunk = true;
    *field = static_cast<std::int64_t>(std::min<std::uint64_t>(*count, spec.chunk_size));
  }
  request.unnorm_key = text_in(message, "unnorm_key").value_or("");
  if (!request.unnorm_key.empty() && spec.unnorm_key.empty()) {
    fail(
        "\"unnorm_key\" is \"{:.100}\", but only OpenVLA chooses statistics for each request. "
        "Leave it out, or start a server with that --policy.unnorm_key.",
        request.unnorm_key);
  }
}

/// Whether `value` is numbers in lists of exactly this shape. They are added to `numbers`.
bool gather_numbers(const Json& value, at::IntArrayRef shape, std::vector<double>& numbers) {
  if (shape.empty()) {
    if (value.is_number()) numbers.push_back(value.get<double>());
    return value.is_number();
  }
  return value.is_array() && std::ssize(value) == shape[0] &&
         std::ranges::all_of(value, [&](const Json& item) {
           return gather_numbers(item, shape.slice(1), numbers);
         });
}

/// The message's arrays, with its numbers and lists of numbers. Other keys go to `others`.
NamedTensors arrays_in(const Message& message, std::vector<std::string>& others) {
  NamedTensors arrays = message.arrays;
  for (const auto& [key, value] : message.values.items()) {
    // An empty map is what remains of one that held arrays.
    if (is_reserved_key(key) || value.is_null() || value == Json::object()) continue;
    std::vector<std::int64_t> shape;
    for (const Json* first = &value; first->is_array() && !first->empty();
         first = &first->front()) {
      shape.push_back(std::ssize(*first));
    }
    if (std::vector<double> numbers; gather_numbers(value, shape, numbers)) {
      arrays[key] = at::tensor(numbers, at::kDouble).view(shape);
    } else {
      others.push_back(key);
    }
  }
  return arrays;
}

at::Tensor finite_floats(const at::Tensor& array, std::string_view key) {
  if (array.scalar_type() == at::kBool) fail("\"{}\" has the dtype bool. Send numbers.", key);
  const at::Tensor floats = array.to(at::kFloat).contiguous();
  if (!std::ranges::all_of(std::span(floats.const_data_ptr<float>(), floats.numel()),
                           [](float value) { return std::isfinite(value); })) {
    fail("\"{}\" holds NaN or infinity, or a number too large for float32.", key);
  }
  return floats;
}

/// DROID's client sends its state in two parts. They become one array, under both keys' names.
void join_droid_state(const PolicySpec& spec, NamedTensors& arrays) {
  const auto is_free = [&](const char* key) {
    return arrays.contains(key) && !spec.rename_map.contains(key);
  };
  if (!is_free(kDroidJoints) || !is_free(kDroidGripper) || arrays.contains("observation/state") ||
      find_feature(spec.inputs, kState) == nullptr) {
    return;
  }
  const at::Tensor joints = finite_floats(arrays[kDroidJoints], kDroidJoints);
  at::Tensor gripper = finite_floats(arrays[kDroidGripper], kDroidGripper);
  if (gripper.dim() < joints.dim()) gripper = gripper.unsqueeze(-1);
  if (joints.dim() == 0 || gripper.dim() != joints.dim() ||
      gripper.sizes().slice(0, joints.dim() - 1) != joints.sizes().slice(0, joints.dim() - 1)) {
    fail(R"("{}" and "{}" have the shapes {} and {}. Send [7] and [1].)", kDroidJoints,
         kDroidGripper, joints.sizes().vec(), gripper.sizes().vec());
  }
  arrays.erase(kDroidJoints);
  arrays.erase(kDroidGripper);
  arrays[std::string(kJoinedDroidState)] = at::cat({joints, gripper}, -1);
}

std::string or_with_steps(const PolicySpec& spec) {
  if (!spec.history_steps) return "";
  return fmt::format(", or the latest {} frames along a first axis", *spec.history_steps);
}

void check_picture(const PolicySpec& spec, GivenInput& input) {
  at::Tensor& picture = input.values;
  input.has_steps = picture.dim() == 4 && picture.size(0) == spec.history_steps;
  if ((picture.dim() != 3 && !input.has_steps) || picture.numel() == 0 ||
      (picture.size(-1) != 3 && picture.size(-3) != 3)) {
    fail("\"{}\" has the shape {}. A picture is [height, width, 3] or [3, height, width]{}.",
         input.key, picture.sizes().vec(), or_with_steps(spec));
  }
  if (std::ranges::max(picture.sizes()) > kMaxPictureSide) {
    fail("\"{}\" has the shape {}, and the limit is {} pixels a side. Scale it down.", input.key,
         picture.sizes().vec(), kMaxPictureSide);
  }
  if (picture.scalar_type() != at::kByte) {
    if (!picture.is_floating_point()) {
      fail("\"{}\" has the dtype {}. A picture is uint8, or real numbers from 0 to 1.", input.key,
           c10::getDtypeNames(picture.scalar_type()).first);
    }
    picture = finite_floats(picture, input.key);
    if (picture.min().item<float>() < 0 || picture.max().item<float>() > 1) {
      fail("\"{}\" has real numbers outside 0 to 1. Convert it to uint8.", input.key);
    }
  }
  if (picture.size(-1) != 3) picture = picture.movedim(-3, -1);
}

/// ACT scales no picture, and its time grows with the square of their pixels. A huge one would keep
/// every other client waiting.
void check_unscaled_size(const Feature& trained, const GivenInput& input) {
  constexpr std::int64_t kAlwaysTaken = std::int64_t{1280} * 720;
  const std::int64_t limit = std::max(kAlwaysTaken, 4 * trained.shape[0] * trained.shape[1]);
  if (input.values.size(-3) * input.values.size(-2) <= limit) return;
  fail(
      "\"{}\" has the shape {}, and the limit is {} pixels for ACT. Scale it to {}, as in "
      "training.",
      input.key, input.values.sizes().vec(), limit, trained.shape);
}

void check_vector(const PolicySpec& spec, const Feature& wanted, GivenInput& input) {
  const auto is_frame = [&](at::IntArrayRef shape) {
    return shape == wanted.shape || (shape.empty() && wanted.value_count() == 1);
  };
  const at::IntArrayRef given = input.values.sizes();
  std::vector<std::int64_t> shape = wanted.shape;
  if (!is_frame(given)) {
    if (given.empty() || given[0] != spec.history_steps || !is_frame(given.slice(1))) {
      fail("\"{}\" has the shape {}, but this policy's {} is {}{}.", input.key, given.vec(),
           wanted.name, wanted.shape, or_with_steps(spec));
    }
    input.has_steps = true;
    shape.insert(shape.begin(), given[0]);
  }
  input.values = finite_floats(input.values, input.key).view(shape);
}

/// Fails, as other commands do, if an input is missing or a camera seems to be misnamed.
void check_complete(const PolicySpec& spec, Features offered, const RenameMap& names) {
  for (Feature& given : offered) {
    given.name = renamed(given.name, names);
    const Feature* input = find_feature(spec.inputs, renamed(given.name, spec.rename_map));
    if (input != nullptr)
      given = {.name = given.name, .dtype = input->dtype, .shape = input->shape};
  }
  match_inputs_quietly(spec, offered, "the request");
}

}  // namespace

Request read_request(const PolicySpec& spec, const Message& message) {
  Request request;
  read_settings(spec, message, request);
  NamedTensors arrays = arrays_in(message, request.ignored);
  if (const auto noise = arrays.extract("noise")) {
    request.noise = finite_floats(noise.mapped(), "noise");
  }
  join_droid_state(spec, arrays);

  Features offered;
  for (const auto& [key, array] : arrays) {
    offered.push_back({.name = key, .dtype = array.dim() >= 3 ? "image" : "float32"});
  }
  for (const std::string& key : request.ignored) offered.push_back({.name = key});
  const RenameMap names = batch_names(spec, offered);
  for (const std::string& key : request.ignored) {
    if (names.contains(key) || key == "noise") fail("\"{}\" is not an array of numbers.", key);
  }
  for (const auto& [key, array] : arrays) {
    if (!names.contains(key)) {
      request.ignored.push_back(key);
      continue;
    }
    GivenInput input{.key = key, .name = names.at(key), .values = array};
    const Feature& wanted = *find_feature(spec.inputs, renamed(input.name, spec.rename_map));
    wanted.is_camera() ? check_picture(spec, input) : check_vector(spec, wanted, input);
    if (wanted.is_camera() && spec.type == "act") check_unscaled_size(wanted, input);
    request.inputs.push_back(std::move(input));
  }
  check_complete(spec, std::move(offered), names);
  return request;
}

}  // namespace sinew
