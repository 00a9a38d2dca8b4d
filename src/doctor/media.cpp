#include <ATen/ATen.h>

#include "base/progress.h"
#include "doctor/stages.h"
#include "envs/registry.h"
#include "formats/video.h"

namespace sinew::doctor {
namespace {

constexpr std::int64_t kClipFrames = 8;
constexpr std::int64_t kClipSide = 64;
/// Of 255, on average. The neighbouring frame is off by more.
constexpr double kLargestVideoError = 4;
constexpr int kFrameSide = 256;
constexpr int kTimedFrames = 10;

/// uint8 [frames, side, side, 3]: two ramps that brighten. AV1's quick preset would pass over a
/// change in colour alone.
at::Tensor make_clip() {
  const at::Tensor clip = at::zeros({kClipFrames, kClipSide, kClipSide, 3}, at::kByte);
  const at::Tensor ramp = at::arange(kClipSide) * 2;
  clip.select(3, 0).copy_(ramp.view({1, -1, 1}));
  clip.select(3, 1).copy_(ramp.view({1, 1, -1}));
  return clip + (at::arange(kClipFrames, at::kByte) * 16).view({-1, 1, 1, 1});
}

Result try_encoding(const fs::path& file, VideoCodec codec) {
  // As datasets are written.
  VideoWriter writer(file, {.codec = codec, .crf = 30, .key_interval = 2});
  for (const at::Tensor& frame : make_clip().unbind()) writer.add(frame);
  writer.finish();
  return {.detail = fmt::format("{} frames encoded", kClipFrames)};
}

Result try_decoding(const fs::path& file) {
  const at::Tensor clip = make_clip();
  const at::Tensor decoded = read_video(file);
  if (decoded.sizes() != clip.sizes()) {
    return {Status::kWrong, fmt::format("the frames came back as {}", decoded.sizes().vec())};
  }
  const auto error = (decoded.to(at::kFloat) - clip).abs().mean().item<double>();
  if (error > kLargestVideoError) {
    return {Status::kWrong, fmt::format("pixels are off by {:.1f} of 255", error),
            "Videos would be read wrongly. Look for a second FFmpeg in LD_LIBRARY_PATH."};
  }
  return {.detail = "decoded to the same pictures", .facts = {{"mean_error", error}}};
}

/// Draws the built-in task with that `--env.renderer`.
Result try_rendering(const std::string& renderer) {
  const auto simulator = make_simulator({.type = "tabletop",
                                         .settings = {{"renderer", renderer},
                                                      {"observation_height", kFrameSide},
                                                      {"observation_width", kFrameSide}}});
  const EnvSpec& spec = simulator->spec();
  const std::string camera = std::ranges::find(spec.observations, "image", &Feature::dtype)->name;
  const std::unique_ptr<Env> env = simulator->make_env();
  env->reset({});
  if (const at::Tensor frame = env->observe(camera); frame.eq(frame[0][0]).all().item<bool>()) {
    return {Status::kWrong, "the frame has one colour",
            "Choose the other renderer with --env.renderer=cpu or opengl."};
  }
  // The arm moves between frames, since a renderer may keep what has not changed.
  double drawing_s = 0;
  for (int frame = 0; frame < kTimedFrames; ++frame) {
    env->step(env->expert_action());
    const Stopwatch clock;
    env->observe(camera);
    drawing_s += clock.seconds();
  }
  const double per_s = kTimedFrames / drawing_s;
  const std::string name = spec.protocol.at("renderer");
  return {.detail = fmt::format("{0}: {1:.0f} frames/s at {2} x {2}", name, per_s, kFrameSide),
          .facts = {{"renderer", name}, {"frames_per_s", per_s}}};
}

/// Nothing depends on OpenGL, since Sinew has a renderer of its own.
Result try_opengl() {
  Result result = result_of([] { return try_rendering("opengl"); });
  if (result.status == Status::kFailed) result.status = Status::kWarning;
  return result;
}

}  // namespace

Checks video_checks(const Request& request) {
  Checks checks;
  const auto add = [&](const std::string& name, VideoCodec codec) {
    const fs::path file = fs::path(request.scratch) / (name + ".mp4");
    checks.push_back({{"encoding " + name, name}, {}, if_built_with("FFMPEG", [=] {
                        return try_encoding(file, codec);
                      })});
    checks.push_back(
        {{"decoding " + name, name}, {"encoding " + name}, [=] { return try_decoding(file); }});
  };
  add("AV1", VideoCodec::kAv1);
  add("H.264", VideoCodec::kH264);
  return checks;
}

Checks rendering_checks() {
  return {{{"rendering a frame", "default"},
           {},
           if_built_with("MUJOCO", [] { return try_rendering("auto"); })},
          {{"rendering with OpenGL", "OpenGL"}, {}, if_built_with("MUJOCO", try_opengl)}};
}

}  // namespace sinew::doctor
