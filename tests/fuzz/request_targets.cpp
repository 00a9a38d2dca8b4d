#include <ATen/ATen.h>

#include <algorithm>

#include "base/error.h"
#include "formats/json_numpy.h"
#include "formats/msgpack.h"
#include "fuzz/target.h"
#include "policies/greeting.h"
#include "serve/access.h"
#include "serve/session.h"

namespace sinew::fuzz {
namespace {

/// Between them they have each trait that a request can meet.
const std::array<PolicySpec, 3>& served_policies() {
  static const Feature action{.name = kAction, .shape = {2}};
  static const Feature state{.name = kState, .shape = {3}};
  const auto camera = [](const char* name) {
    return Feature{std::string("observation.images.") + name, "image", {2, 2, 3}};
  };
  static const std::array<PolicySpec, 3> specs{
      {{.inputs = {camera("camera1"), camera("camera2"), state},
        .action = action,
        .rename_map = {{"front", "observation.images.camera1"}},
        .chunk_size = 4,
        .chunks_in_real_time = true},
       {.inputs = {camera("top"), state},
        .action = action,
        .chunk_size = 4,
        .history_steps = 2,
        .ensemble_coefficient = 0.01,
        .reads_instruction = false,
        .masks_absent_cameras = false},
       {.inputs = {camera("base_0_rgb"), camera("left_wrist_0_rgb")},
        .action = action,
        .takes_any_cameras = true,
        .reads_previous_action = true,
        .unnorm_key = "bridge"}}};
  return specs;
}

/// Each part is a request on one connection. Fails if no policy takes any of them.
void run_requests(std::string_view input, Message (*parse)(std::string_view)) {
  std::vector<Message> requests;
  std::ranges::transform(split_parts(input), std::back_inserter(requests), parse);
  bool is_taken = false;
  for (const PolicySpec& spec : served_policies()) {
    Session session(spec);
    for (const Message& request : requests) {
      try {
        const Query query = session.query(request);
        for (const auto& [name, values] : query.row.tensors) {
          require(values.size(0) == 1 && values.isfinite().all().item<bool>(),
                  "a policy is given one row of finite numbers");
        }
        session.conclude(query, at::zeros({spec.chunk_size, 2}));
        is_taken = true;
      } catch (const Error& error) {
        require(*error.what() != '\0', "an error has a message");
      }
    }
  }
  // A client reads the same kind of message.
  if (!spec_in_greeting(requests.front().values, "the server") && !is_taken) fail("None fits.");
}

/// As the clients of LIBERO, ALOHA and DROID send them, and one with a history.
std::vector<Message> usual_requests() {
  const at::Tensor picture = at::ones({2, 2, 3}, at::kByte);
  return {{{{"observation/image", picture}, {"observation/state", at::ones({3}, at::kDouble)}},
           {{"prompt", "lift"}, {"seed", 7}, {"reset", false}}},
          {{{"images/cam_high", at::ones({3, 2, 2}, at::kHalf)}, {"noise", at::ones({4, 2})}},
           {{"task", "a"}, {"state", {1, 2.5, -3}}, {"inference_delay", 1}, {"executed_steps", 2}}},
          {{{"observation/exterior_image_1_left", picture},
            {"observation/joint_position", at::ones({2}, at::kShort)},
            {"observation/gripper_position", at::ones({}, at::kFloat)}},
           {{"instruction", "a"}, {"more", {{"a", nullptr}}}}},
          {{{"observation.images.top", at::stack({picture, picture})},
            {"observation.state", at::ones({2, 3})},
            {"mask", at::ones({1}, at::kBool)}}}};
}

void run_msgpack(std::string_view input) {
  run_requests(input, [](std::string_view part) {
    const auto bytes = std::make_shared<const std::vector<char>>(part.begin(), part.end());
    return unpack_message({bytes->data(), bytes->size()}, "The request", bytes);
  });
}

Inputs msgpack_seeds() {
  Inputs seeds;
  for (const Message& request : usual_requests())
    seeds.push_back(pack_message(request, {"images"}));
  seeds.push_back(join_parts({seeds[0], seeds[1]}));
  Json greeting = greeting_of(served_policies()[1]);
  greeting["scalar"] = {{"__npgeneric__", true}, {"data", 1.5}, {"dtype", "<f4"}};
  seeds.push_back(pack_message({.values = greeting}));
  return seeds;
}

void run_json_numpy(std::string_view input) {
  run_requests(input, [](std::string_view part) { return parse_json_numpy(part, "The request"); });
}

Inputs json_numpy_seeds() {
  Inputs seeds;
  for (auto [arrays, values] : usual_requests()) {
    for (const auto& [name, array] : arrays) values[name] = to_json_numpy(array);
    seeds.push_back(dump_json(values));
  }
  seeds.push_back(join_parts({seeds[0], seeds[1]}));
  seeds.push_back(dump_json({{"encoded", seeds[0]}}));
  seeds.push_back(dump_json(greeting_of(served_policies()[1])));
  return seeds;
}

/// The headers Host, Origin and Authorization.
void run_headers(std::string_view input) {
  const auto parts = split_parts(input, 3);
  const AccessHeaders headers{.host = parts[0], .origin = parts[1], .authorization = parts[2]};
  ServerOptions options{.allowed_origins = {"https://lab.example/"}, .allowed_hosts = {"arm:80"}};
  access_refusal(options, "127.0.0.1", headers);
  options.api_key = "opensesame";
  require(access_refusal(options, "127.0.0.1", headers) ||
              headers.authorization.find(options.api_key) != std::string_view::npos,
          "nobody is let in without the key");
}

Inputs headers_seeds() {
  return {join_parts({"[::1]:80", "http://[::1]:80", "Api-Key opensesame"}),
          join_parts({"arm:80", "https://lab.example", "Bearer a"})};
}

}  // namespace

std::vector<Target> request_targets() {
  const std::vector<std::string_view> words{
      "|b1",   "|i1",   "|u1",  "<u2",  "<u4",        "<u8",         "<i4",           "<i8",
      "<f2",   "<f4",   "<f8",  "data", "shape",      "front",       "image",         "state",
      "noise", "reset", "seed", "task", "unnorm_key", "wrist_image", "__npgeneric__", "encoded"};
  return {{"msgpack", run_msgpack, msgpack_seeds, words},
          {"json_numpy", run_json_numpy, json_numpy_seeds, words},
          {"headers", run_headers, headers_seeds, {"localhost", "127.0.0.1"}}};
}

}  // namespace sinew::fuzz
