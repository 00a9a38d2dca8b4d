#include "envs/libero/xml_part.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace sinew::libero {
namespace {

/// The benchmark's largest has 30 kB.
constexpr std::size_t kMaxPartBytes = std::size_t{4} << 20U;

constexpr auto kNamingAttributes = std::to_array<std::string_view>(
    {"actuator", "body",          "body1",    "body2",  "childclass", "class",   "cranksite",
     "fixed",    "geom",          "geom1",    "geom2",  "hfield",     "joint",   "joint1",
     "joint2",   "jointinparent", "material", "mesh",   "name",       "objname", "prefix",
     "site",     "slidesite",     "target",   "tendon", "tendon1",    "tendon2", "texture"});

pugi::xml_node section_of(pugi::xml_node root, const char* name) {
  const pugi::xml_node found = root.child(name);
  return found.empty() ? root.append_child(name) : found;
}

/// Only classes at the first level count, and none inherits from another.
void inline_default_classes(pugi::xml_node root) {
  const pugi::xml_node defaults = root.child("default");
  for (pugi::xml_node node : select_all(root, "*[not(self::default)]//*[@class]")) {
    const pugi::xml_node source =
        defaults.find_child_by_attribute("class", node.attribute("class").value());
    for (const pugi::xml_attribute attribute : source.child(node.name()).attributes()) {
      if (node.attribute(attribute.name()).empty()) node.append_copy(attribute);
    }
    node.remove_attribute("class");
  }
  root.remove_child(defaults);
}

}  // namespace

XmlPart::XmlPart(const LiberoAssets& assets, const fs::path& file) : file_(file) {
  require_asset(assets, file);
  const std::string bytes = read_file(file, kMaxPartBytes);
  const pugi::xml_parse_result result = document_.load_buffer(bytes.data(), bytes.size());
  if (result.status != pugi::status_ok) {
    const std::string_view before = std::string_view(bytes).substr(0, result.offset);
    fail("{}:{}: This is not valid XML ({}). Download or copy the file again.", file.string(),
         1 + std::ranges::count(before, '\n'), result.description());
  }
  inline_default_classes(root());
  const fs::path folder = fs::absolute(file).parent_path();
  for (const pugi::xml_node asset : select_all(root(), "asset/*[@file]")) {
    set_text(asset, "file", (folder / asset.attribute("file").value()).lexically_normal().string());
  }
}

pugi::xml_node XmlPart::require(const std::string& path) const {
  const pugi::xml_node node = root().select_node(path.c_str()).node();
  if (node.empty()) fail("{} is not as LIBERO needs it: it has no {}.", file_, path);
  return node;
}

std::array<double, 3> XmlPart::position(pugi::xml_node node) const {
  const std::string_view whole = node.attribute("pos").as_string("0 0 0");
  std::string_view rest = whole;
  std::array<double, 3> values{};
  for (double& value : values) {
    rest = trim(rest);
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
    if (error != std::errc()) fail("{} has pos=\"{}\", which is not three numbers.", file_, whole);
    rest.remove_prefix(end - rest.data());
  }
  return values;
}

std::vector<pugi::xml_node> select_all(pugi::xml_node from, const char* path) {
  pugi::xpath_node_set matches = from.select_nodes(path);
  matches.sort();
  std::vector<pugi::xml_node> nodes;
  for (const pugi::xpath_node& match : matches) nodes.push_back(match.node());
  return nodes;
}

void set_text(pugi::xml_node node, const char* attribute, std::string_view text) {
  pugi::xml_attribute found = node.attribute(attribute);
  (found.empty() ? node.append_attribute(attribute) : found).set_value(std::string(text).c_str());
}

void set_numbers(pugi::xml_node node, const char* attribute, std::span<const double> numbers) {
  set_text(node, attribute, fmt::format("{}", fmt::join(numbers, " ")));
}

void add_prefix(pugi::xml_node tree, const std::string& prefix) {
  for (const pugi::xml_node node : select_all(tree, "descendant-or-self::*")) {
    for (pugi::xml_attribute attribute : node.attributes()) {
      const bool names = std::ranges::find(kNamingAttributes, std::string_view(attribute.name())) !=
                         kNamingAttributes.end();
      if (names && !std::string_view(attribute.value()).starts_with(prefix)) {
        attribute.set_value((prefix + attribute.value()).c_str());
      }
    }
  }
}

void merge_assets(pugi::xml_node root, const XmlPart& part) {
  pugi::xml_node assets = section_of(root, "asset");
  for (const pugi::xml_node asset : part.root().child("asset").children()) {
    if (assets.find_child_by_attribute(asset.name(), "name", asset.attribute("name").value())
            .empty()) {
      assets.append_copy(asset);
    }
  }
}

void merge_part(pugi::xml_node root, const XmlPart& part, pugi::xml_node parent) {
  for (const pugi::xml_node node : part.require("worldbody").children()) parent.append_copy(node);
  merge_assets(root, part);
  for (const char* name : {"actuator", "sensor", "tendon", "equality", "contact"}) {
    for (const pugi::xml_node node : part.root().child(name).children()) {
      section_of(root, name).append_copy(node);
    }
  }
}

}  // namespace sinew::libero
