#include "envs/libero/mjcf.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "base/error.h"
#include "envs/libero/xml_part.h"

namespace sinew::libero {
namespace {

/// robosuite's settings. It ignores those of the files that it merges.
constexpr const char* kEmptyWorld = R"(<mujoco model="base">
  <compiler angle="radian" inertiagrouprange="0 0"/>
  <option timestep="0.002" impratio="20" cone="elliptic" density="1.2" viscosity="0.00002"/>
  <size nconmax="5000" njmax="5000"/>
  <visual><map znear="0.001"/></visual>
  <asset/>
  <worldbody/>
</mujoco>)";

constexpr std::array kTableHalfSize{0.5, 0.6, 0.025};
constexpr double kRegionHalfHeight = 0.007;
constexpr std::array kArmDamping{0.1, 0.1, 0.1, 0.1, 0.1, 0.01, 0.01};
/// The pedestal's top lies this far below its own origin.
constexpr double kPedestalTop = -0.01;

bool is_contact_geom(pugi::xml_node geom) { return geom.attribute("group").as_int() == 0; }

void colour_contact_geoms(const XmlPart& part, std::string_view rgba) {
  for (pugi::xml_node geom : select_all(part.root(), "worldbody//geom[not(@name='floor')]")) {
    if (!is_contact_geom(geom)) continue;
    set_text(geom, "rgba", rgba);
    geom.remove_attribute("material");
  }
}

void resize_table(const XmlPart& room, const Arena& arena) {
  const auto part = [&](std::string_view name) {
    return room.require(fmt::format("worldbody/body[@name='table']/*[@name='{}']", name));
  };
  const auto [half_x, half_y, half_z] = kTableHalfSize;
  const double centre = arena.origin[2] - half_z;
  set_text(room.require("worldbody/geom[@name='floor']"), "pos", "0 0 0");
  set_numbers(part("table_top").parent(), "pos",
              std::array{arena.origin[0], arena.origin[1], centre});
  set_numbers(part("table_top"), "pos", std::array{0.0, 0.0, half_z});
  set_numbers(part("table_visual"), "size", kTableHalfSize);
  set_numbers(part("table_collision"), "size", kTableHalfSize);
  set_numbers(part("table_collision"), "friction",
              std::array{*arena.table_friction, 0.005, 0.0001});
  constexpr std::array<std::array<double, 2>, 4> kCorners{{{1, 1}, {-1, 1}, {-1, -1}, {1, -1}}};
  for (std::size_t i = 0; i < kCorners.size(); ++i) {
    const pugi::xml_node leg = part(fmt::format("table_leg{}_visual", i + 1));
    const auto [x, y] = kCorners[i];
    set_numbers(leg, "pos", std::array{x * (half_x - 0.1), y * (half_y - 0.1), -centre / 2});
    set_numbers(leg, "size", std::array{0.025, centre / 2});
  }
}

void add_region_site(pugi::xml_node body, const Region& region, const Arena& arena) {
  const auto [left, near, right, far] = region.ranges.front();
  const auto [x, y, z] = arena.site_origin;
  const pugi::xml_node site = body.append_child("site");
  set_text(site, "name", region.name);
  set_text(site, "type", "box");
  set_numbers(site, "pos", std::array{(right + left) / 2 + x, (far + near) / 2 + y, z});
  set_numbers(site, "size", std::array{(right - left) / 2, (far - near) / 2, kRegionHalfHeight});
  set_numbers(site, "rgba", region.rgba);
}

void add_arena(pugi::xml_node root, const LiberoAssets& assets, const Problem& problem,
               const Arena& arena) {
  const XmlPart room(assets, assets.models / "scenes" / arena.file);
  colour_contact_geoms(room, "0.5 0.5 0 1");
  for (const auto& [name, file] :
       {std::pair{"texplane", arena.floor_texture}, std::pair{"tex-wall", arena.wall_texture}}) {
    const pugi::xml_node texture = room.require(fmt::format("asset/texture[@name='{}']", name));
    set_text(texture, "file",
             fs::path(texture.attribute("file").value()).replace_filename(file).string());
  }
  if (arena.table_friction) resize_table(room, arena);

  pugi::xml_node world = room.require("worldbody");
  for (const CameraPose& pose : arena.cameras) {
    pugi::xml_node camera =
        world.select_node(fmt::format(".//camera[@name='{}']", pose.name).c_str()).node();
    if (camera.empty()) camera = world.append_child("camera");
    set_text(camera, "name", pose.name);
    set_numbers(camera, "pos", pose.position);
    set_numbers(camera, "quat", pose.quaternion);
  }
  const pugi::xml_node surface =
      room.require(fmt::format("worldbody/body[@name='{}']", arena.body));
  for (const Region& region : problem.regions) {
    if (is_on_workspace(region, problem, arena)) add_region_site(surface, region, arena);
  }
  merge_part(root, room, root.child("worldbody"));
}

void name_robot_part(const XmlPart& part, const std::string& prefix, std::string_view rgba) {
  int contact_geoms = 0;
  int visual_geoms = 0;
  for (const pugi::xml_node geom : select_all(part.root(), ".//geom[not(@name)]")) {
    set_text(geom, "name",
             is_contact_geom(geom) ? fmt::format("g{}_col", contact_geoms++)
                                   : fmt::format("g{}_vis", visual_geoms++));
  }
  add_prefix(part.root(), prefix);
  colour_contact_geoms(part, rgba);
}

void add_robot(pugi::xml_node root, const LiberoAssets& assets, const Arena& arena) {
  const XmlPart arm(assets, assets.robosuite / "robots/panda/robot.xml");
  const XmlPart gripper(assets, assets.robosuite / "grippers/panda_gripper.xml");
  const XmlPart mount(assets, assets.robosuite / (arena.has_pedestal ? "mounts/rethink_mount.xml"
                                                                     : "mounts/null_mount.xml"));
  name_robot_part(arm, "robot0_", "0 0.5 0 1");
  name_robot_part(gripper, "gripper0_", "0 0 0.5 1");
  name_robot_part(mount, "mount0_", "0.5 0.5 0 1");

  for (std::size_t i = 0; i < kArmDamping.size(); ++i) {
    const pugi::xml_node joint =
        arm.require(fmt::format(".//joint[@name='robot0_joint{}']", i + 1));
    set_numbers(joint, "damping", std::array{kArmDamping[i]});
    if (joint.attribute("frictionloss").empty()) set_text(joint, "frictionloss", "0.1");
    if (joint.attribute("armature").empty()) {
      set_numbers(joint, "armature", std::array{5.0 / static_cast<double>(i + 1)});
    }
  }

  // The mount hangs below the arm's base, which is raised until the mount stands on the ground.
  const pugi::xml_node base = arm.require("worldbody/body");
  const pugi::xml_node stand = mount.require("worldbody/body");
  const std::array top{0.0, 0.0, arena.has_pedestal ? kPedestalTop : 0.0};
  std::array<double, 3> base_position = arm.position(base);
  std::array<double, 3> stand_position = mount.position(stand);
  for (std::size_t i = 0; i < top.size(); ++i) {
    const double bottom = (stand_position[i] - top[i]) + base_position[i];
    stand_position[i] = base_position[i] - top[i];
    base_position[i] = arena.robot_base[i] - bottom;
  }
  set_numbers(base, "pos", base_position);
  set_numbers(stand, "pos", stand_position);

  merge_part(arm.root(), mount, base);
  merge_part(arm.root(), gripper, arm.require(".//body[@name='robot0_right_hand']"));
  merge_part(root, arm, root.child("worldbody"));
}

AssembledItem add_item(pugi::xml_node root, const LiberoAssets& assets, const Instance& instance,
                       bool movable) {
  AssembledItem item{
      .name = instance.name, .category = find_category(instance.category), .movable = movable};
  const XmlPart part(assets, assets.models / item.category->path());
  const auto marker = [&](std::string_view name) {
    return part.position(part.require(fmt::format("worldbody/body/site[@name='{}']", name)));
  };
  item.bottom = marker("bottom_site")[2];
  item.top = marker("top_site")[2];
  item.radius = marker("horizontal_radius_site")[0];

  pugi::xml_node body = part.require("worldbody/body/body[@name='object']");
  set_text(body, "name", "main");
  int number = 0;
  for (const pugi::xml_node geom : select_all(body, ".//geom")) {
    if (geom.attribute("name").empty()) set_text(geom, "name", fmt::format("g{}", number));
    if (geom.attribute("group").as_int() > 1) geom.parent().remove_child(geom);
    ++number;
  }
  const std::string additions =
      fmt::format(R"({}<site name="default_site" size="0.002 0.002 0.002" rgba="1 0 0 0"/>)",
                  movable ? R"(<joint name="joint0" type="free" damping="0.0005"/>)" : "");
  body.append_buffer(additions.data(), additions.size());

  add_prefix(part.root(), instance.name + "_");
  for (const pugi::xml_node site : select_all(body, ".//site")) {
    item.sites.insert(site.attribute("name").value());
  }
  merge_assets(root, part);
  root.child("worldbody").append_copy(body);
  return item;
}

}  // namespace

bool is_on_workspace(const Region& region, const Problem& problem, const Arena& arena) {
  return region.target == arena.workspace ||
         std::ranges::any_of(problem.fixtures, [&](const Instance& fixture) {
           return fixture.name == region.target && fixture.category == arena.workspace_category;
         });
}

Assembly assemble_mjcf(const LiberoAssets& assets, const Problem& problem, const Arena& arena) {
  pugi::xml_document document;
  document.load_string(kEmptyWorld);
  const pugi::xml_node root = document.document_element();
  add_arena(root, assets, problem, arena);
  add_robot(root, assets, arena);

  Assembly assembly;
  for (const Instance& object : problem.objects) {
    assembly.items.push_back(add_item(root, assets, object, /*movable=*/true));
  }
  for (const Instance& fixture : problem.fixtures) {
    if (fixture.category == arena.workspace_category) continue;
    assembly.items.push_back(add_item(root, assets, fixture, /*movable=*/false));
  }
  for (const pugi::xml_node asset : select_all(root, "asset/*[@file]")) {
    require_asset(assets, asset.attribute("file").value());
  }
  assembly.state_width = 1 + 13 * select_all(root, "worldbody//joint[@type='free']").size() +
                         2 * select_all(root, "worldbody//joint[not(@type='free')]").size();

  std::ostringstream text;
  document.save(text, "", pugi::format_indent | pugi::format_no_declaration);
  assembly.mjcf = std::move(text).str();
  return assembly;
}

}  // namespace sinew::libero
