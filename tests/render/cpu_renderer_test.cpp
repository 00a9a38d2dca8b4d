// The CPU renderer against MuJoCo's own, and against itself.

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "base/random.h"
#include "render/mujoco.h"
#include "render/renderer.h"
#include "support/support.h"

namespace sinew {
namespace {

constexpr std::string_view kStage = R"(
<mujoco>
  <statistic extent="2" center="0 0 0"/>
  <visual><quality shadowsize="512"/><map zfar="10"/></visual>
  <default><light castshadow="false"/><geom contype="0" conaffinity="0"/></default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="64" height="64" rgb1="1 .8 .2"
             rgb2=".1 .2 .6" mark="cross" markrgb="1 0 0"/>
    <texture name="speckles" type="2d" builtin="checker" width="75" height="45" rgb1=".9 .9 .9"
             rgb2=".1 .5 .1" mark="random" random=".2" markrgb="0 0 1"/>
    <texture name="dice" type="cube" builtin="gradient" width="48" rgb1="1 .3 0" rgb2="0 .4 1"
             mark="random" random=".05" markrgb="1 1 1"/>
    <material name="tiles" texture="tiles" texrepeat="3 2"/>
    <material name="speckles" texture="speckles" texuniform="true" texrepeat="2 3"/>
    <material name="dice" texture="dice"/>
    <material name="even_dice" texture="dice" texuniform="true"/>
    <material name="glossy" specular="1" shininess=".2" rgba=".2 .5 .3 1"/>
    <material name="glowing" emission=".6" specular="0" rgba=".8 .3 .1 1"/>
    <material name="mirror" reflectance=".6" rgba=".2 .2 .25 1"/>
    <mesh name="gem" vertex=".3 0 0  0 .3 0  -.3 0 0  0 -.3 0  0 0 .1  0 0 -.4  .2 .2 .07"/>
    <mesh name="wrapped" vertex="0 0 0  .6 0 0  0 .6 0  0 0 .6" face="0 2 1  0 1 3  0 3 2  1 2 3"
          texcoord="0 0  1.5 0  0 -1  .7 .9"/>
    {}
  </asset>
  <worldbody>
    <camera pos=".3 -1.6 1.2" xyaxes="1 .2 0 0 .6 1" fovy="55"/>
    {}
  </worldbody>
</mujoco>)";

constexpr std::string_view kSky =
    R"(<texture type="skybox" builtin="gradient" rgb1=".9 .2 .1" rgb2="0 .3 1" width="32"/>)";

constexpr std::string_view kShapes = R"(
  <body pos="-.6 0 .3"><freejoint/><geom size=".2" material="glossy"/></body>
  <body pos="0 .1 .3" euler="40 30 0"><freejoint/>
    <geom type="capsule" size=".1 .2" rgba=".9 .2 .6 1"/></body>
  <body pos=".6 0 .3" euler="10 50 20"><freejoint/>
    <geom type="cylinder" size=".15 .2" material="glowing"/></body>
  <body pos="-.3 -.5 .25" euler="10 20 30"><freejoint/><geom type="box" size=".1 .15 .2"/></body>
  <geom type="ellipsoid" pos=".4 -.5 .2" size=".25 .1 .15" rgba=".3 .4 1 1"/>
  <geom type="mesh" mesh="gem" pos="0 .7 .5" euler="30 0 0" material="glossy"/>)";

constexpr std::string_view kGlass = R"(
  <body pos="0 -.7 .6"><freejoint/><geom type="box" size=".3 .02 .2" rgba="0 1 1 .3"/></body>
  <geom pos=".2 -.4 .6" size=".2" rgba="1 1 0 .5"/>
  <site pos="-.2 -.9 .6" size=".1" rgba="1 0 0 .6"/>
  <site pos="0 -1 .8" size=".2" rgba="1 0 0 -1"/>
  <geom type="plane" pos="-.6 0 .8" zaxis="0 1 0" size=".3 .2 .1" rgba="0 1 0 1"/>)";

constexpr std::string_view kFloor = R"(<geom type="plane" size="1.5 1.2 .25"/>)";
constexpr std::string_view kSun = R"(<light directional="true" pos="-1 -1 2" dir="1 .7 -2"/>)";

struct Case {
  std::string name;
  std::string world;
  std::string_view assets;
};

std::string joined(std::initializer_list<std::string_view> parts) {
  return fmt::format("{}", fmt::join(parts, ""));
}

/// A model and its state.
struct Stage {
  explicit Stage(const std::string& world, std::string_view assets = "")
      : model(compile_mjcf(fmt::format(kStage, assets, world))), data(mj_makeData(model.get())) {
    mj_forward(model.get(), data.get());
  }

  [[nodiscard]] at::Tensor draw(RenderSettings settings, RendererKind kind) const {
    settings.kind = kind;
    return Renderer(*model, settings).draw(*data, 0);
  }

  MujocoModel model;
  MujocoData data;
};

double psnr(const at::Tensor& a, const at::Tensor& b) {
  const auto error = (a.to(at::kDouble) - b.to(at::kDouble)).square().mean().item<double>();
  return 10 * std::log10(255 * 255 / error);
}

constexpr RenderSettings kFine{.height = 96, .width = 128, .model_quality = true};

std::vector<Case> cases() {
  return {
      {"shapes", joined({kFloor, kShapes, kSun})},
      {"spots", joined({kFloor, kShapes, R"(
         <light pos=".5 0 1.5" cutoff="35" exponent="4" ambient=".1 0 0" diffuse=".3 .6 .9"/>
         <light pos="-1 -1 1" dir="1 1 -1" attenuation=".2 .3 .4" specular="1 1 0"/>)"})},
      {"more_lights_than_opengl_has", joined({kFloor, kShapes, R"(
         <replicate count="11" euler="0 0 30">
           <light pos="1 0 2" dir="-1 0 -2" diffuse=".05 .08 .1" specular="0 0 0"/>
         </replicate>)"})},
      {"sharper_spot_than_opengl_has",
       joined({kFloor, kShapes, R"(<light pos="0 0 2" exponent="200"/>)"})},
      {"flat_textures", joined({kSun, R"(
         <geom type="plane" size="1.5 1.2 .5" material="speckles"/>
         <geom type="box" pos="-.6 0 .3" size=".3 .2 .1" euler="30 0 0" material="tiles"/>
         <geom type="mesh" mesh="wrapped" pos=".1 -.4 .1" euler="0 0 200" material="tiles"/>
         <geom type="mesh" mesh="gem" pos=".7 0 .5" material="tiles"/>)"})},
      {"cube_textures", joined({kSun, R"(
         <geom pos="-.5 0 .3" size=".35" material="dice"/>
         <geom type="box" pos=".4 0 .3" size=".3 .2 .1" euler="-70 20 0" material="dice"/>
         <geom type="box" pos="0 -.6 .3" size=".3 .1 .2" euler="0 0 140" material="even_dice"/>)"})},
      {"transparency", joined({kFloor, kShapes, kGlass, kSun})},
      {"plane_mirror", joined({R"(<geom type="plane" size="1 1 .5" material="mirror"/>
         <geom pos="0 -.8 0" size=".15" rgba="1 1 0 1"/>)",
                               kShapes, kGlass, kSun})},
      {"box_mirror", joined({R"(
         <geom type="box" pos="0 -.1 -.2" size=".7 .6 .2" euler="0 5 10" material="mirror"/>
         <geom type="plane" pos="0 0 -.5" size="2 2 1" material="mirror"/>)",
                             kShapes, kSun})},
      {"sun_shadow", joined({kFloor, kShapes, kGlass, R"(
         <light directional="true" castshadow="true" pos="-1 -1 2" dir="1 .7 -2"/>)"}),
       kSky},
      {"spot_shadows",
       joined({R"(<geom type="plane" size="2 2 .2" material="tiles"/>)", kShapes, R"(
         <light castshadow="true" pos="-1 -.5 1.5" dir="1 .5 -1.3" exponent="1"/>
         <light castshadow="true" pos="1 0 .6" dir="-1 0 -.4" diffuse="0 .4 0"/>)"})},
      {"sky_and_haze", R"(
         <geom type="plane" pos="0 0 -1" zaxis="0 .6 1" size="0 0 1" material="tiles"/>)",
       kSky},
      {"near_plane", joined({kSun, R"(
         <geom type="box" pos=".3 0 1" size="30 40 .01" euler="-25 0 0" material="tiles"/>
         <geom type="capsule" fromto=".27 -1.7 1.2 .33 -1.3 1.05" size=".01" material="glossy"/>
         <geom type="box" pos=".36 -1.6 1.2" size=".01 .3 .02" material="dice"/>)"})},
  };
}

class CpuRendererLook : public ::testing::TestWithParam<Case> {};

TEST_P(CpuRendererLook, IsOpenGls) {
  const Stage stage(GetParam().world, GetParam().assets);
  const at::Tensor reference = stage.draw(kFine, RendererKind::kOpenGl);
  const at::Tensor picture = stage.draw(kFine, RendererKind::kCpu);
  EXPECT_GT(reference.to(at::kFloat).std().item<float>(), 15) << "the scene shows too little";
  EXPECT_GE(psnr(picture, reference), 50);

  RenderSettings portable = kFine;
  portable.portable = true;
  EXPECT_TRUE(stage.draw(portable, RendererKind::kCpu).equal(picture));
}

INSTANTIATE_TEST_SUITE_P(Scenes, CpuRendererLook, ::testing::ValuesIn(cases()),
                         [](const auto& info) { return info.param.name; });

TEST(CpuRenderer, DrawsOddSizesAndEveryQuality) {
  const Stage stage(
      joined({R"(<geom type="plane" size="2 2 1" material="tiles"/>)", kShapes, kGlass,
              R"(<light directional="true" castshadow="true" pos="0 0 2"/>)"}),
      kSky);
  const std::vector<RenderSettings> all{
      {.height = 1, .width = 1},
      {.height = 37, .width = 53, .mirror = true},
      {.height = 33, .width = 19, .samples = 2, .shadow_size = 256, .sky = true, .facets = 24},
      {.height = 61, .width = 7, .model_quality = true},
      {.height = 45, .width = 75, .model_quality = true, .site_groups = {}, .mirror = true}};
  for (const RenderSettings& settings : all) {
    const at::Tensor picture = stage.draw(settings, RendererKind::kCpu);
    ASSERT_EQ(picture.sizes(), at::IntArrayRef({settings.height, settings.width, 3}));
    EXPECT_GE(psnr(picture, stage.draw(settings, RendererKind::kOpenGl)), 38) << settings.height;
  }
}

TEST(CpuRenderer, LeavesNoGapBetweenTriangles) {
  // A white ball fills the picture, with triangles from many pixels across to far below one.
  const MujocoModel model = compile_mjcf(R"(
    <mujoco>
      <visual><headlight ambient="1 1 1"/><quality numslices="120" numstacks="120"/></visual>
      <statistic extent="0.5"/>
      <worldbody>
        <camera fovy="80"/>
        <body><freejoint/><geom size="1" rgba="1 1 1 1"/></body>
      </worldbody>
    </mujoco>)");
  const MujocoData data(mj_makeData(model.get()));
  Random random(1, "gaps");
  for (const int side : {9, 40, 300}) {
    const Renderer renderer(
        *model, {.height = side, .width = side, .model_quality = true, .kind = RendererKind::kCpu});
    for (int i = 0; i < 20; ++i) {
      data->qpos[2] = -random.uniform(1.01, 1.25);
      for (int k = 3; k < 7; ++k) data->qpos[k] = random.uniform(-1, 1);
      mj_forward(model.get(), data.get());
      EXPECT_EQ(renderer.draw(*data, 0).min().item<int>(), 255);
    }
  }
}

TEST(CpuRenderer, EarlierPicturesChangeNothing) {
  const Stage stage(
      joined({R"(<geom type="box" size="1 1 .02" material="mirror"/>)", kShapes, kGlass, kSun}),
      kSky);
  for (const bool fine : {true, false}) {
    const RenderSettings settings{
        .height = 120, .width = 150, .model_quality = fine, .kind = RendererKind::kCpu};
    const Renderer renderer(*stage.model, settings);
    std::array<Snapshot, 3> sources;
    Random random(2, "moves");
    for (int step = 0; step < 40; ++step) {
      // One body moves, and now and then a colour, the light or the camera changes.
      mjtNum* pose = stage.data->qpos + (7 * random.below(stage.model->njnt));
      for (int k = 0; k < 7; ++k) pose[k] += random.uniform(-0.15, 0.15);
      if (step % 7 == 0) stage.model->site_rgba[3] = step % 2 == 0 ? 0 : 1;
      if (step % 5 == 0) stage.model->geom_rgba[4 * 5] = random.uniform();
      if (step % 11 == 0) stage.model->light_dir[0] -= 0.1;
      if (step % 13 == 0) stage.model->cam_pos[0] += 0.01;
      mj_forward(stage.model.get(), stage.data.get());
      Snapshot& source = sources[random.below(sources.size())];
      source.take(*stage.model, *stage.data);
      ASSERT_TRUE(renderer.draw(source, 0).equal(stage.draw(settings, RendererKind::kCpu))) << step;
    }
  }
}

TEST(CpuRenderer, ModelsShareOnlyWhatIsEqual) {
  const std::string world = R"(<geom type="mesh" mesh="wrapped" material="tiles"/>
                               <geom type="plane" size="9 9 1" material="speckles"/>)";
  const at::Tensor first = Stage(world).draw(kFine, RendererKind::kCpu);
  EXPECT_TRUE(Stage(world).draw(kFine, RendererKind::kCpu).equal(first));
  const Stage other(world);
  std::reverse(other.model->tex_data, other.model->tex_data + other.model->ntexdata);
  other.model->mesh_texcoord[other.model->mesh_texcoordadr[1] * 2] += 0.3F;
  EXPECT_GE(psnr(other.draw(kFine, RendererKind::kCpu), other.draw(kFine, RendererKind::kOpenGl)),
            40);
}

TEST(CpuRenderer, WildPosesLeaveNoTrace) {
  const Stage stage(joined({R"(<geom type="plane" size="2 2 1" material="mirror"/>
    <geom type="mesh" mesh="wrapped" material="tiles"/><geom size=".3" material="dice"/>
    <light castshadow="true" pos="0 0 2"/>)",
                            kShapes, kGlass}),
                    kSky);
  RenderSettings settings = kFine;
  settings.kind = RendererKind::kCpu;
  const Renderer renderer(*stage.model, settings);
  const at::Tensor sane = renderer.draw(*stage.data, 0);
  constexpr std::array kWild{std::numeric_limits<double>::quiet_NaN(),
                             std::numeric_limits<double>::infinity(),
                             1e30,
                             -1e12,
                             1e-30,
                             0.0,
                             3e4};
  Random random(3, "wild");
  mjData& data = *stage.data;
  const int geoms = stage.model->ngeom;
  const std::array<std::span<mjtNum>, 5> arrays{
      std::span(data.geom_xpos, 3 * geoms), std::span(data.geom_xmat, 9 * geoms),
      std::span(data.cam_xpos, 3), std::span(data.cam_xmat, 9), std::span(data.light_xdir, 3)};
  for (int i = 0; i < 100; ++i) {
    const std::span<mjtNum> values = arrays[i % arrays.size()];
    values[random.below(values.size())] = kWild[random.below(kWild.size())];
    static_cast<void>(renderer.draw(data, 0));
    mj_forward(stage.model.get(), &data);
  }
  EXPECT_TRUE(renderer.draw(data, 0).equal(sane));
}

TEST(CpuRenderer, RefusesWhatItCannotDraw) {
  const Stage hills(R"(<geom type="hfield" hfield="hills"/>)",
                    R"(<hfield name="hills" nrow="2" ncol="2" size="1 1 1 1"/>)");
  const auto draws = [](const Stage& stage, const RenderSettings& settings) {
    return [&stage, settings] { static_cast<void>(stage.draw(settings, RendererKind::kCpu)); };
  };
  EXPECT_TRUE(test::fails_with(draws(hills, kFine), {"height field", "--env.renderer=opengl"}));
  const Stage flat{std::string(kFloor)};
  EXPECT_TRUE(test::fails_with(draws(flat, {.height = 1, .width = 5000}), {"4096", "5000"}));
  flat.model->cam_orthographic[0] = 1;
  EXPECT_TRUE(test::fails_with(draws(flat, kFine), {"orthographic"}));
}

}  // namespace
}  // namespace sinew
