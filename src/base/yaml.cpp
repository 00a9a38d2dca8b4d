#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/json.h"
#include "base/text.h"

namespace sinew {
namespace {

class YamlConverter {
 public:
  explicit YamlConverter(std::string_view source) : source_(source) {}

  Json convert(const YAML::Node& node, int depth = 0) {
    // Aliases let a short file stand for an enormous or endless tree.
    if (depth > kMaxYamlDepth || ++values_ > kMaxValues) {
      fail("{} has more than {} values or {} levels. Check that it is the right file.", source_,
           kMaxValues, kMaxYamlDepth);
    }
    if (node.IsScalar()) return text_of(node);
    if (node.IsMap()) return convert_map(node, depth);
    if (!node.IsSequence()) return nullptr;
    Json list = Json::array();
    for (const YAML::Node& item : node) list.push_back(convert(item, depth + 1));
    return list;
  }

 private:
  static constexpr int kMaxYamlDepth = 64;
  static constexpr std::size_t kMaxValues = 1'000'000;
  static constexpr std::size_t kMaxKeys = 10'000;
  static constexpr std::size_t kMaxTextBytes = 32'000'000;

  const std::string& text_of(const YAML::Node& node) {
    text_bytes_ += node.Scalar().size();
    if (text_bytes_ > kMaxTextBytes) {
      fail("{} stands for more than {} bytes of text. Check that it is the right file.", source_,
           kMaxTextBytes);
    }
    return node.Scalar();
  }

  Json convert_map(const YAML::Node& node, int depth) {
    if (node.size() > kMaxKeys) fail("{} has a map of more than {} keys.", source_, kMaxKeys);
    Json map = Json::object();
    Json inherited = Json::array();
    for (const auto& member : node) {
      const std::string key = text_of(member.first);
      Json value = convert(member.second, depth + 1);
      if (key == "<<") {
        inherited = value.is_array() ? value : Json::array({value});
      } else if (!map.emplace(key, std::move(value)).second) {
        fail("{} has the key \"{}\" twice (line {}). Remove one of them.", source_, key,
             member.first.Mark().line + 1);
      }
    }
    for (const Json& parent : inherited) {
      if (!parent.is_object()) fail("{}: what follows << must be a map, or maps.", source_);
      for (const auto& [key, value] : parent.items()) map.emplace(key, Json(value));
    }
    return map;
  }

  std::string_view source_;
  std::size_t values_ = 0;
  std::size_t text_bytes_ = 0;
};

/// At a comma outside any list, yaml-cpp reads one empty document after another without moving on.
class StallDetector final : public YAML::EventHandler {
 public:
  static void check(const std::string& text) {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    for (StallDetector detector; parser.HandleNextDocument(detector);) {
    }
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(last_start_, mark.pos) == mark.pos) {
      throw YAML::ParserException(mark, "no value can begin here");
    }
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  int last_start_ = -1;
};

/// Two characters that look like spaces, and that YAML does not take for them.
std::string_view remedy_for(std::string_view text) {
  if (text.find("\n\t") != std::string_view::npos) return "Indent with spaces, not tabs.";
  if (text.find("\u00a0") != std::string_view::npos)
    return "Retype its no-break spaces as plain ones.";
  return "Correct it there.";
}

}  // namespace

Json parse_yaml(std::string_view text, std::string_view source) {
  std::string lines = decode_text(text);
  // YAML allows a lone CR as a line break, and yaml-cpp does not.
  if (lines.find('\n') == std::string::npos) std::ranges::replace(lines, '\r', '\n');
  try {
    StallDetector::check(lines);
    std::vector<YAML::Node> documents = YAML::LoadAll(lines);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) fail("{} holds several YAML documents. Keep one.", source);
    return documents.empty() ? Json() : YamlConverter(source).convert(documents.front());
  } catch (const YAML::Exception& error) {
    fail("{} is not valid YAML: {} (line {}, column {}). {}", source, error.msg,
         error.mark.line + 1, error.mark.column + 1, remedy_for(lines));
  }
}

}  // namespace sinew
