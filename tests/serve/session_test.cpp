#include "serve/session.h"

#include <limits>

#include "policies/greeting.h"
#include "policies/inputs.h"
#include "policies/real_time.h"
#include "serve/batching.h"
#include "serve/echo_policy.h"
#include "serve/requests.h"
#include "support/support.h"

namespace sinew::test {
namespace {

PolicySpec spec_with_cameras(const std::vector<std::string>& names, std::int64_t state = 8) {
  PolicySpec spec = echo_spec();
  spec.inputs = {{.name = kState, .shape = {state}}};
  for (const std::string& name : names) spec.inputs.push_back(camera_named(name));
  return spec;
}

/// The value of each picture that the policy would see, by the last part of its name there.
std::map<std::string, int> cameras_seen(const PolicySpec& spec, const Message& request) {
  std::map<std::string, int> seen;
  for (const auto& [name, tensor] :
       renamed(Session(spec).query(request).row, spec.rename_map).tensors) {
    if (tensor.dim() != 4) continue;
    EXPECT_EQ(tensor.sizes().vec(), (std::vector<std::int64_t>{1, 4, 6, 3})) << name;
    seen[name.substr(name.rfind('.') + 1)] = tensor.max().item<int>();
  }
  return seen;
}
using Seen = std::map<std::string, int>;

Message with_array(Message request, const std::string& key, const at::Tensor& array) {
  request.arrays[key] = array;
  return request;
}

at::Tensor act_on(Session& session, Policy& policy, const Message& request) {
  const Query query = session.query(request);
  return session.conclude(query, predict_one(policy, query));
}

TEST(SessionKeys, LiberosCamerasFindThePolicysUnderEachUsualName) {
  for (const auto& [main, wrist] :
       {std::pair("image", "image2"), std::pair("image", "wrist_image"),
        std::pair("camera1", "camera2"), std::pair("base_0_rgb", "left_wrist_0_rgb"),
        std::pair("scene", "wrist")}) {
    EXPECT_EQ(cameras_seen(spec_with_cameras({wrist, main}), libero_request()),
              (Seen{{main, 10}, {wrist, 20}}));
  }
}

TEST(SessionKeys, ActTakesNoPictureThatWouldHoldItForLong) {
  PolicySpec spec = spec_with_cameras({"image", "image2"});
  const auto query = [&](std::int64_t rows) {
    const at::Tensor picture = at::zeros({rows, 1280, 3}, at::kByte);
    return Session(spec).query(with_array(libero_request(), "observation/image", picture));
  };
  query(721);
  spec.type = "act";
  query(720);
  EXPECT_TRUE(fails_with([&] { query(721); }, {"observation/image", "921600 pixels"}));
}

TEST(SessionKeys, TheNamesInTrainingDecideOverThePlaces) {
  PolicySpec spec = spec_with_cameras({"camera1", "camera2"});
  spec.rename_map = {{"observation.images.wrist", "observation.images.camera1"},
                     {"observation.images.top", "observation.images.camera2"}};
  EXPECT_EQ(cameras_seen(spec, libero_request()), (Seen{{"camera1", 20}, {"camera2", 10}}));
}

TEST(SessionKeys, RenameMapOverridesTheConventions) {
  PolicySpec spec = echo_spec();
  spec.rename_map = {{"observation/image", "observation.images.image2"},
                     {"observation/wrist_image", "observation.images.image"}};
  EXPECT_EQ(cameras_seen(spec, libero_request()), (Seen{{"image", 20}, {"image2", 10}}));
}

TEST(SessionKeys, AlohasPicturesAreNestedAndChannelsFirst) {
  Message request{.arrays = {{"state", at::ones({14})}},
                  .values = {{"images", Json::object()}, {"prompt", "fold"}}};
  int value = 0;
  for (const std::string name : {"cam_high", "cam_low", "cam_left_wrist", "cam_right_wrist"}) {
    request.arrays["images/" + name] = flat_picture(++value, {3, 4, 6});
  }
  EXPECT_EQ(cameras_seen(spec_with_cameras({"top"}, 14), request), (Seen{{"top", 1}}));
  EXPECT_EQ(cameras_seen(spec_with_cameras({"cam_low", "cam_high"}, 14), request),
            (Seen{{"cam_high", 1}, {"cam_low", 2}}));
  EXPECT_EQ(
      cameras_seen(spec_with_cameras({"base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"}, 14),
                   request),
      (Seen{{"base_0_rgb", 1}, {"left_wrist_0_rgb", 3}, {"right_wrist_0_rgb", 4}}));
}

TEST(SessionKeys, DroidsStateIsJoined) {
  const PolicySpec spec = spec_with_cameras({"exterior_1_left", "wrist_left"});
  const Message request{.arrays = {{"observation/exterior_image_1_left", flat_picture(1)},
                                   {"observation/wrist_image_left", flat_picture(2)},
                                   {"observation/joint_position", at::arange(7, at::kDouble)}},
                        .values = {{"observation/gripper_position", 7}, {"prompt", "wipe"}}};
  EXPECT_EQ(cameras_seen(spec, request), (Seen{{"exterior_1_left", 1}, {"wrist_left", 2}}));
  EXPECT_TRUE(close(Session(spec).query(request).row.at(kState)[0], at::arange(8.0), 0));
}

TEST(SessionKeys, AnyCameraServesAPolicyThatNamesNone) {
  PolicySpec spec = echo_spec();
  spec.inputs = {camera_named("image")};
  spec.takes_any_cameras = true;
  const Message request{.arrays = {{"observation.images.a_wrist", flat_picture(1)},
                                   {"observation.images.scene", flat_picture(2)}},
                        .values = {{"instruction", "lift"}}};
  EXPECT_EQ(cameras_seen(spec, request), (Seen{{"image", 2}}));
}

TEST(SessionKeys, ACameraWithoutAPlaceGetsAReadyRenameMap) {
  EXPECT_TRUE(
      fails_with([] { cameras_seen(spec_with_cameras({"front", "side"}), libero_request()); },
                 {R"(--rename_map='{"observation/wrist_image":"observation.images.side"}')"}));
}

TEST(SessionKeys, WhatWasGuessedOrLeftOutIsRemarkedOnOnce) {
  EchoPolicy policy(spec_with_cameras({"top", "wrist", "side"}));
  Session session(policy.spec());
  const Query first = session.query(libero_request(1, {{"sede", 3}}));
  EXPECT_TRUE(contains(fmt::format("{}", fmt::join(first.remarks, "\n")),
                       {"side\"] are not sent", "does not use [\"sede\"]"}));
  EXPECT_TRUE(contains(first.placement, {"\"observation/image\" as observation.images.top"}));
  session.conclude(first, at::zeros({10, 7}));
  EXPECT_TRUE(session.query(libero_request()).remarks.empty());
}

TEST(SessionKeys, ACameraThatDropsOutIsRemarkedOn) {
  EchoPolicy policy;
  Session session(policy.spec());
  Message request = libero_request();
  act_on(session, policy, request);
  request.arrays.erase("observation/wrist_image");
  EXPECT_TRUE(contains(fmt::format("{}", fmt::join(session.query(request).remarks, "\n")),
                       {"image2\"] are not sent"}));
  act_on(session, policy, request);
  EXPECT_TRUE(session.query(request).remarks.empty());
}

TEST(SessionChecks, EachBadFieldIsNamed) {
  const PolicySpec spec = echo_spec();
  const Session session(spec);
  const auto refuses = [&](const Message& request, std::string_view key, std::string_view why) {
    return fails_with([&] { std::ignore = session.query(request); }, {key, why});
  };
  const double nan = std::numeric_limits<double>::quiet_NaN();
  for (const auto& [key, array, why] :
       std::vector<std::tuple<std::string, at::Tensor, std::string>>{
           {"observation/state", at::ones({7}), "shape [7]"},
           {"observation/state", at::ones({1, 8}), "shape [1, 8]"},
           {"observation/state", at::ones({8}, at::kBool), "bool"},
           {"observation/state", at::full({8}, nan), "NaN"},
           {"observation/state", at::full({8}, 1e300, at::kDouble), "too large"},
           {"observation/image", flat_picture(0, {4, 6}), "shape [4, 6]"},
           {"observation/image", flat_picture(0, {4, 6, 4}), "shape [4, 6, 4]"},
           {"observation/image", flat_picture(0, {0, 6, 3}), "shape [0, 6, 3]"},
           {"observation/image", flat_picture(0, {1, 4097, 3}), "4096"},
           {"observation/image", at::ones({4, 6, 3}, at::kLong), "int64"},
           {"observation/image", at::full({4, 6, 3}, 255.0), "outside 0 to 1"},
           {"observation/image", at::full({4, 6, 3}, nan), "NaN"},
           {"noise", at::full({2}, nan), "NaN"},
           {"seed", at::ones({2}), "single value"}}) {
    EXPECT_TRUE(refuses(with_array(libero_request(), key, array), key, why));
  }
  for (const auto& [key, value, why] : std::vector<std::tuple<std::string, Json, std::string>>{
           {"prompt", 3, "text"},
           {"prompt", "\xff", "UTF-8"},
           {"prompt", std::string(4097, 'a'), "4096"},
           {"prompt", nullptr, "--default_prompt"},
           {"task", "another", "differs"},
           {"seed", -1, "whole number"},
           {"seed", 1.5, "whole number"},
           {"reset", "soon", "reset"},
           {"noise", "loud", "numbers"},
           {"inference_delay", 1, "real-time chunking"},
           {"unnorm_key", "bridge", "--policy.unnorm_key"}}) {
    EXPECT_TRUE(refuses(libero_request(1, {{key, value}}), key == "task" ? "prompt" : key, why));
  }
  Message request = libero_request();
  request.arrays.erase("observation/state");
  EXPECT_TRUE(refuses(request, "observation.state", "lacks"));
  request.values["observation/state"] = {1, 2, 3, 4, 5, 6, 7, "8"};
  EXPECT_TRUE(refuses(request, "observation/state", "not an array of numbers"));
  request.values["observation/state"].back() = 8;
  EXPECT_TRUE(close(session.query(request).row.at(kState)[0], at::arange(1.0, 9.0), 0));
}

TEST(SessionEpisode, ASeedFixesTheNoiseAndWithoutOneItNeverRepeats) {
  EchoPolicy policy;
  std::set<float> draws;
  for (const std::uint64_t number : {0, 1}) {
    Session session(policy.spec(), {.number = number});
    for (int call = 0; call < 2; ++call) {
      draws.insert(
          act_on(session, policy, libero_request(1, {{"reset", true}}))[0][6].item<float>());
    }
    const std::uint64_t seed = ~std::uint64_t{0};
    EXPECT_EQ(act_on(session, policy, libero_request(1, {{"seed", seed}}))[0][6].item<float>(),
              static_cast<float>(call_stream(seed).uniform()));
  }
  EXPECT_EQ(draws.size(), 4);
}

TEST(SessionEpisode, SingleFramesFormAHistoryUntilAReset) {
  PolicySpec spec = echo_spec();
  spec.history_steps = 3;
  EchoPolicy policy(spec);
  Session session(spec);
  const auto oldest = [&](const Message& request) {
    return act_on(session, policy, request)[0][2].item<float>();
  };
  for (const int step : {1, 2, 3, 4, 5})
    EXPECT_EQ(oldest(libero_request(step)), std::max(step - 2, 1));
  EXPECT_TRUE(fails_with([&] { oldest(libero_request(9, {{"prompt", "diverge"}})); }, {"NaN"}));
  EXPECT_EQ(oldest(libero_request(6)), 4);

  const at::Tensor larger = flat_picture(1, {8, 6, 3});
  EXPECT_TRUE(fails_with([&] { oldest(with_array(libero_request(), "observation/image", larger)); },
                         {"observation/image", "reset"}));
  EXPECT_EQ(oldest(with_array(libero_request(7, {{"reset", true}}), "observation/image", larger)),
            7);
  Message stacked =
      with_array(libero_request(), "observation/state", at::arange(24.0).view({3, 8}));
  stacked.arrays["observation/image"] = flat_picture(1, {3, 3, 4, 6});
  EXPECT_EQ(oldest(stacked), 0);
  EXPECT_EQ(oldest(libero_request()), 8);
}

TEST(SessionEpisode, TheFirstRowIsTheTemporalEnsemble) {
  PolicySpec spec = echo_spec();
  spec.ensemble_coefficient = 0;
  EchoPolicy policy(spec);
  Session session(spec);
  EXPECT_EQ(act_on(session, policy, libero_request(2))[0][0].item<float>(), 2);
  const at::Tensor second = act_on(session, policy, libero_request(4));
  EXPECT_EQ(second[0][0].item<float>(), 3);
  EXPECT_EQ(second[1][0].item<float>(), 4);
  EXPECT_EQ(act_on(session, policy, libero_request(8, {{"reset", true}}))[0][0].item<float>(), 8);
}

TEST(SessionEpisode, TheLastChunkGivesTheLeftoverAndThePreviousAction) {
  PolicySpec spec = echo_spec();
  spec.chunks_in_real_time = true;
  spec.reads_previous_action = true;
  Session session(spec);
  const auto row_for = [&](const Json& more) { return session.query(libero_request(1, more)).row; };
  const Json early{{"executed_steps", 3}, {"inference_delay", 2}};
  EXPECT_FALSE(row_for(early).contains(kLeftoverActions));
  const at::Tensor chunk = at::arange(70.0).view({10, 7});
  session.conclude(session.query(libero_request()), chunk);

  const Batch row = row_for(early);
  EXPECT_TRUE(close(row.at(kLeftoverActions)[0].narrow(0, 0, 7), chunk.narrow(0, 3, 7), 0));
  EXPECT_EQ(row.at(kLeftoverRows).item<int>(), 7);
  EXPECT_EQ(row.at(kInferenceDelay).item<int>(), 2);
  EXPECT_TRUE(close(row.at(kPreviousAction)[0], chunk[4], 0));
  EXPECT_FALSE(row_for(Json::object()).contains(kLeftoverActions));
  EXPECT_FALSE(row_for({{"executed_steps", 99}}).contains(kLeftoverActions));
  EXPECT_FALSE(row_for({{"executed_steps", 3}, {"reset", true}}).contains(kLeftoverActions));
}

TEST(Batching, ABadRequestFailsAlone) {
  EchoPolicy policy;
  std::vector<std::int64_t> sizes;
  policy.before = [&](const Batch& batch) {
    sizes.push_back(batch.size());
    if (std::ranges::count(batch.task, "throw") > 0) fail("No such token.");
  };
  const Session session(policy.spec());
  for (const std::string bad : {"diverge", "throw"}) {
    const Query first = session.query(libero_request(1));
    const Query second = session.query(libero_request(2, {{"prompt", bad}}));
    const Query third = session.query(libero_request(3));
    const auto results = predict_together(policy, std::array{&first, &second, &third});
    EXPECT_TRUE(close(results[0].chunk, predict_one(policy, first), 0));
    EXPECT_TRUE(results[1].error && !results[1].chunk.defined());
    EXPECT_EQ(results[2].chunk[0][0].item<float>(), 3);
  }
  EXPECT_EQ(sizes, (std::vector<std::int64_t>{3, 1, 3, 1, 1, 1, 1}));
}

TEST(Greeting, GivesTheSpecBack) {
  PolicySpec spec = echo_spec();
  spec.history_steps = 2;
  spec.ensemble_coefficient = 0.01;
  spec.rename_map = {{"a", "b"}};
  spec.gripper_is_openness = true;
  Json greeting = greeting_of(spec);
  const PolicySpec read = spec_in_greeting(greeting, "The server").value();
  EXPECT_EQ(read.inputs, spec.inputs);
  EXPECT_EQ(read.history_steps, 2);
  EXPECT_EQ(greeting_of(read), greeting);
  EXPECT_FALSE(spec_in_greeting({{"reset_pose", {0, 1}}}, "The server"));
  greeting["sinew"]["chunk_size"] = 0;
  EXPECT_TRUE(fails_with([&] { spec_in_greeting(greeting, "The server"); }, {"chunk_size"}));
  greeting["sinew"]["version"] = 2;
  EXPECT_TRUE(fails_with([&] { spec_in_greeting(greeting, "The server"); }, {"Update Sinew"}));
}

}  // namespace
}  // namespace sinew::test
