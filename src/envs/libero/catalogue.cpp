#include "envs/libero/catalogue.h"

#include <algorithm>
#include <numbers>

namespace sinew::libero {
namespace {

using Turns = decltype(Category::turns);
using JointTest = JointState::Test;

/// Its files lie side by side, where each of the others' has a folder to itself.
constexpr std::string_view kArticulatedFolder = "articulated_objects";

constexpr double kQuarterTurn = std::numbers::pi / 2;

constexpr Turns kUnturned{Turn{'x', 0, 0}};
constexpr Turns kUnturnedAboutY{Turn{'y', 0, 0}};
constexpr Turns kQuarterAboutX{Turn{'x', kQuarterTurn, kQuarterTurn}};
constexpr Turns kQuarterAboutZ{Turn{'z', kQuarterTurn, kQuarterTurn}};
constexpr Turns kQuarterAboutBoth{kQuarterAboutX[0], kQuarterAboutZ[0]};
constexpr Turns kMugTurn{Turn{'x', -kQuarterTurn, -kQuarterTurn}};
constexpr Turns kBookTurn{Turn{'x', -kQuarterTurn, -kQuarterTurn / 2}};
constexpr Turns kFurnitureTurn{Turn{'x', kQuarterTurn / 2, kQuarterTurn}};

constexpr Category grocery(std::string_view name, const Turns& turns) {
  return {.name = name, .folder = "stable_hope_objects", .file = name, .turns = turns};
}

constexpr Category scanned(std::string_view name) {
  return {.name = name, .folder = "stable_scanned_objects", .file = name, .turns = kQuarterAboutX};
}

constexpr Category modelled(std::string_view name, const Turns& turns = kUnturned) {
  return {.name = name, .folder = "turbosquid_objects", .file = name, .turns = turns};
}

constexpr Category articulated(std::string_view name, std::optional<JointState> open = {},
                               std::optional<JointState> closed = {}) {
  return {.name = name,
          .folder = kArticulatedFolder,
          .file = name,
          .turns = kFurnitureTurn,
          .open = open,
          .closed = closed};
}

constexpr JointState kDrawerOut{-0.16, -0.14, JointTest::kBelowHigh};
constexpr JointState kDrawerIn{0, 0.005, JointTest::kAboveLow};
constexpr JointState kBelowZero{-0.005, 0, JointTest::kBelowHigh};

/// LIBERO also registers cherries, corn and mayo, for which it has no files.
constexpr std::array kCategories{
    grocery("alphabet_soup", kQuarterAboutZ),
    grocery("bbq_sauce", kQuarterAboutX),
    grocery("butter", kUnturned),
    grocery("chocolate_pudding", kUnturned),
    grocery("cookies", kQuarterAboutX),
    grocery("cream_cheese", kUnturned),
    grocery("ketchup", kQuarterAboutBoth),
    grocery("macaroni_and_cheese", kQuarterAboutBoth),
    grocery("milk", kQuarterAboutBoth),
    grocery("new_salad_dressing", kQuarterAboutBoth),
    grocery("orange_juice", kQuarterAboutBoth),
    grocery("popcorn", kUnturned),
    grocery("salad_dressing", kQuarterAboutBoth),
    grocery("tomato_sauce", kQuarterAboutZ),
    scanned("akita_black_bowl"),
    scanned("basket"),
    scanned("chefmate_8_frypan"),
    scanned("glazed_rim_porcelain_ramekin"),
    scanned("plate"),
    scanned("white_bowl"),
    Category{.name = "rack",
             .folder = "stable_scanned_objects",
             .file = "simple_rack",
             .turns = kUnturned},
    modelled("black_book", kBookTurn),
    modelled("bowl_drainer"),
    modelled("desk_caddy"),
    modelled("dining_set_group"),
    modelled("moka_pot"),
    modelled("porcelain_mug", kMugTurn),
    modelled("red_coffee_mug", kMugTurn),
    modelled("white_storage_box", kUnturnedAboutY),
    modelled("white_yellow_mug", kMugTurn),
    modelled("wine_bottle"),
    modelled("wine_rack"),
    modelled("wooden_shelf"),
    modelled("wooden_tray"),
    modelled("wooden_two_layer_shelf"),
    modelled("yellow_book", kBookTurn),
    articulated("basin_faucet"),
    articulated("faucet"),
    articulated("microwave", JointState{-2.094, -1.3, JointTest::kBelowHigh},
                JointState{-0.005, 0, JointTest::kAboveLow}),
    articulated("short_cabinet", JointState{0.10, 0.16, JointTest::kAboveLow}, kBelowZero),
    articulated("short_fridge", JointState{2.0, 2.7, JointTest::kAboveLow}, kBelowZero),
    articulated("slide_cabinet"),
    articulated("white_cabinet", kDrawerOut, kDrawerIn),
    articulated("window"),
    articulated("wooden_cabinet", kDrawerOut, kDrawerIn),
    Category{.name = "flat_stove",
             .folder = kArticulatedFolder,
             .file = "flat_stove",
             .turns = kUnturnedAboutY,
             .on = JointState{0.5, 2.1, JointTest::kAtLeastLow},
             .off = kBelowZero,
             .glow_site = "burner"},
};

constexpr std::array kSteepView{0.6380177736282349, 0.3048497438430786, 0.30484986305236816,
                                0.6380177736282349};
constexpr std::array kFlatterView{0.6182166934013367, 0.3432307541370392, 0.3432314395904541,
                                  0.6182177066802979};
constexpr std::array kFrontView{0.56, 0.43, 0.43, 0.56};
constexpr std::array kPaperView{0.513, 0.353, 0.443, 0.645};

constexpr CameraPose kGalleryCamera{
    "galleryview",
    {2.844547668904445, 2.1279684793440667, 3.128616846013882},
    {0.42261379957199097, 0.23374411463737488, 0.41646939516067505, 0.7702690958976746}};
constexpr CameraPose kTableCamera{
    "agentview", {0.6586131746834771, 0, 1.6103500240372423}, kSteepView};
constexpr CameraPose kTableFrontCamera{"frontview", {1, 0, 1.48}, kFrontView};
constexpr CameraPose kTablePaperCamera{"paperview", {2.1, 0.535, 2.075}, kPaperView};

constexpr std::string_view kGreyTiles = "light-gray-floor-tile.png";
constexpr std::string_view kGreyPlaster = "light-gray-plaster.png";
constexpr std::string_view kPlanks = "seamless_wood_planks_floor.png";

// Sums are kept as LIBERO forms them, so that they round alike.
const std::array<Arena, 6> kArenas{{
    {.problem = "libero_tabletop_manipulation",
     .workspace = "main_table",
     .workspace_category = "table",
     .origin = {0, 0, 0.9},
     .robot_base = {-0.16 - 0.5, 0, 0},
     .has_pedestal = true,
     .file = "libero_tabletop_base_style.xml",
     .floor_texture = kGreyTiles,
     .wall_texture = kGreyPlaster,
     .body = "table",
     .site_origin = {0, 0, 0.02},
     .table_friction = 0.6,
     .fixture_height = 0.01 - 0.05,
     .keeps_objects_inside = true,
     .cameras = {kTableCamera, kTableFrontCamera, kGalleryCamera}},
    {.problem = "libero_floor_manipulation",
     .workspace = "floor",
     .workspace_category = "floor",
     .origin = {0, 0, -0.035},
     .robot_base = {-0.6, 0, 0},
     .file = "libero_floor_base_style.xml",
     .floor_texture = kGreyTiles,
     .wall_texture = kGreyPlaster,
     .body = "floor",
     .site_origin = {0, 0, 0.02},
     .fixture_height = -0.025,
     .keeps_objects_inside = true,
     .cameras = {{"agentview", {0.8965773716836134, 5.216182733499864e-07, 0.65}, kFlatterView},
                 {"frontview", {1, 0, 0.65}, kFrontView},
                 kGalleryCamera}},
    {.problem = "libero_kitchen_tabletop_manipulation",
     .workspace = "kitchen_table",
     .workspace_category = "kitchen_table",
     .origin = {0, 0, 0.9},
     .robot_base = {-0.16 - 0.5, 0, 0},
     .has_pedestal = true,
     .file = "libero_kitchen_tabletop_base_style.xml",
     .floor_texture = "gray_ceramic_tile.png",
     .wall_texture = "yellow_linen_wall_texture.png",
     .body = "table",
     .table_friction = 1,
     .fixture_height = 0.01 - 0.05,
     .cameras = {kTableCamera, kTableFrontCamera, kGalleryCamera, kTablePaperCamera}},
    {.problem = "libero_living_room_tabletop_manipulation",
     .workspace = "living_room_table",
     .workspace_category = "living_room_table",
     .origin = {0, 0, 0.41},
     .robot_base = {-0.16 - 0.35, 0, 0.42},
     .file = "libero_living_room_tabletop_base_style.xml",
     .floor_texture = kPlanks,
     .wall_texture = kGreyPlaster,
     .body = "living_room_table",
     .site_origin = {0, 0, 0.41},
     .fixture_height = 0.01 - 0.024,
     .cameras = {{"agentview", {0.6065773716836134, 0, 0.96}, kFlatterView},
                 {"frontview", {1.5, 0, 0.9}, kFrontView},
                 kGalleryCamera,
                 {"paperview", {2.1, 0.735, 1.875}, kPaperView}}},
    {.problem = "libero_study_tabletop_manipulation",
     .workspace = "study_table",
     .workspace_category = "study_table",
     .origin = {-0.2, 0, 0.867},
     .robot_base = {-0.25 - 0.5, 0, 0},
     .has_pedestal = true,
     .file = "libero_study_base_style.xml",
     .floor_texture = kGreyTiles,
     .wall_texture = kGreyPlaster,
     .body = "study_table",
     .site_origin = {-0.2, 0, 0.867},
     .fixture_height = 0.01 - 0.05,
     .cameras = {{"agentview", {0.4586131746834771, 0, 1.6103500240372423}, kSteepView},
                 kTableFrontCamera,
                 kGalleryCamera,
                 kTablePaperCamera}},
    {.problem = "libero_coffee_table_manipulation",
     .workspace = "coffee_table",
     .workspace_category = "coffee_table",
     .origin = {0, 0, 0.41},
     .robot_base = {-0.16 - 0.35, 0, 0.41},
     .file = "libero_coffee_table_base_style.xml",
     .floor_texture = kPlanks,
     .wall_texture = kGreyPlaster,
     .body = "coffee_table",
     .site_origin = {0, 0, 0.02},
     .fixture_height = 0.01 - 0.024,
     .keeps_objects_inside = true,
     .cameras = {{"agentview", {1.5, 0, 0.9}, kFrontView},
                 kGalleryCamera,
                 {"canonical_agentview", {0.5386131746834771, 0, 0.7903500240372423}, kSteepView}}},
}};

}  // namespace

fs::path Category::path() const {
  const fs::path parent = folder == kArticulatedFolder ? folder : fs::path(folder) / file;
  return parent / (std::string(file) + ".xml");
}

const std::optional<JointState>& Category::state(Predicate predicate) const {
  return predicate == Predicate::kOpen     ? open
         : predicate == Predicate::kClose  ? closed
         : predicate == Predicate::kTurnOn ? on
                                           : off;
}

std::span<const Category> categories() { return kCategories; }

const Category* find_category(std::string_view name) {
  const auto* found = std::ranges::find(kCategories, name, &Category::name);
  return found == kCategories.end() ? nullptr : found;
}

std::span<const Arena> arenas() { return kArenas; }

}  // namespace sinew::libero
