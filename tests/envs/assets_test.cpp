#include "envs/assets.h"

#include "support/support.h"

namespace sinew::test {
namespace {

TEST(Assets, WhatIsMissingIsNamedWithItsSource) {
  const TemporaryFolder folder;
  EXPECT_TRUE(fails_with([&] { find_aloha_assets(folder / "none"); }, {"none", "not a folder"}));
  EXPECT_TRUE(
      fails_with([&] { find_aloha_assets(folder.path()); }, {"gym_aloha/assets", "gym-aloha"}));
  for (const char* part : {"libero/assets", "libero/bddl_files", "libero/init_files"}) {
    make_folder(folder / part);
  }
  EXPECT_TRUE(fails_with([&] { find_libero_assets(folder.path()); },
                         {"no folder robosuite/models/assets", "robosuite 1.4.0"}));

  write_file(folder / "robosuite/models/assets/base.xml", "<mujoco/>");
  const LiberoAssets assets = find_libero_assets(folder.path());
  require_asset(assets, assets.robosuite / "base.xml");
  EXPECT_TRUE(fails_with([&] { require_asset(assets, assets.models / "scenes/../bowl.obj"); },
                         {"bowl.obj is missing", "lerobot/libero-assets"}));
  EXPECT_TRUE(fails_with([&] { require_asset(assets, assets.init_files / "a.pruned_init"); },
                         {"a.pruned_init is missing", "hf-libero"}));
}

}  // namespace
}  // namespace sinew::test
