#pragma once

#include <array>
#include <pugixml.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "envs/assets.h"

namespace sinew::libero {

/// One of the benchmark's MJCF files, as robosuite loads it: with its default classes written into
/// the elements that use them, and its assets' paths made absolute.
class XmlPart {
 public:
  XmlPart(const LiberoAssets& assets, const fs::path& file);

  [[nodiscard]] pugi::xml_node root() const { return document_.document_element(); }
  /// The first match of an XPath from the root. Fails, naming the file, if there is none.
  [[nodiscard]] pugi::xml_node require(const std::string& path) const;
  /// Three numbers, which are zero if the attribute is missing.
  [[nodiscard]] std::array<double, 3> position(pugi::xml_node node) const;

 private:
  fs::path file_;
  pugi::xml_document document_;
};

/// The matches of an XPath, in the order of the document.
std::vector<pugi::xml_node> select_all(pugi::xml_node from, const char* path);

void set_text(pugi::xml_node node, const char* attribute, std::string_view text);
/// Written so that they read back exactly.
void set_numbers(pugi::xml_node node, const char* attribute, std::span<const double> numbers);

/// Puts `prefix` before each name, and each reference to one, that does not begin with it.
void add_prefix(pugi::xml_node tree, const std::string& prefix);

/// Copies a part's assets, but none whose kind and name are taken.
void merge_assets(pugi::xml_node root, const XmlPart& part);
/// Copies its assets, actuators, sensors and so on into `root`, and its world into `parent`.
void merge_part(pugi::xml_node root, const XmlPart& part, pugi::xml_node parent);

}  // namespace sinew::libero
