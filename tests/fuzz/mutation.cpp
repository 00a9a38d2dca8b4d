#include "fuzz/mutation.h"

#include <iterator>

#include "base/json.h"

namespace sinew::fuzz {
namespace {

const Json& awkward_values() {
  static const Json values = Json::parse(R"([
    null, true, false, 0, 1, 2, 3, -1, 255, 65536, 2147483647, 2147483648, -2147483649,
    4611686018427387904, 9223372036854775807, -9223372036854775808, 18446744073709551615,
    0.5, 1e39, -1e308, "", " ", "nan", "inf", "none", "[]", "{}", "\u0000", "\u2581",
    [], [0], [1], [null], [[]], [""], [0, 4611686018427387904, 4611686018427387904], {}, {"": {}}])");
  return values;
}

class Mutator {
 public:
  Mutator(const Target& target, Random& random, const ByteMutation& mutate_bytes)
      : target_(target), random_(random), mutate_bytes_(mutate_bytes) {}

  void change_part(std::string& part) {
    if (part.starts_with('{') && !one_in(4)) {
      if (Json tree = Json::parse(part, nullptr, /*allow_exceptions=*/false); tree.is_object()) {
        change_tree(tree);
        part = dump_json(tree);
        return;
      }
    }
    change_text(part);
  }

 private:
  bool one_in(std::int64_t count) { return random_.below(count) == 0; }

  template <class Range>
  auto any_of(Range& range) {
    return std::next(range.begin(), random_.below(std::ssize(range)));
  }

  std::string any_word() {
    return target_.words.empty() ? "" : std::string(*any_of(target_.words));
  }

  /// Each level is as likely as the next, or a vocabulary would draw nearly all changes.
  Json& any_node(Json& tree) {
    Json* node = &tree;
    while (node->is_structured() && !node->empty() && !one_in(6)) node = &*any_of(*node);
    return *node;
  }

  Json any_value(Json& tree) {
    if (one_in(3)) return any_node(tree);
    return one_in(4) ? Json(any_word()) : *any_of(awkward_values());
  }

  void change_text(std::string& text) {
    if (target_.words.empty() || !one_in(5)) {
      mutate_bytes_(text);
      return;
    }
    const std::string word = any_word();
    text.replace(random_.below(std::ssize(text) + 1), one_in(2) ? word.size() : 0, word);
  }

  void change_tree(Json& tree) {
    const Json value = any_value(tree);
    Json& node = any_node(tree);
    if (node.is_structured() && !node.empty() && one_in(3)) {
      node.erase(any_of(node));
    } else if (node.is_object() && !one_in(3)) {
      node[any_word()] = value;
    } else if (node.is_array() && !one_in(3)) {
      node.push_back(node.empty() || one_in(2) ? value : Json(*any_of(node)));
    } else if (node.is_string() && one_in(3)) {
      change_text(node.get_ref<std::string&>());
    } else {
      node = value;
    }
  }

  const Target& target_;
  Random& random_;
  const ByteMutation& mutate_bytes_;
};

}  // namespace

std::string mutated(std::string_view input, const Target& target, Random& random,
                    const ByteMutation& mutate_bytes) {
  const std::vector<std::string_view> views = split_parts(input);
  std::vector<std::string> parts(views.begin(), views.end());
  Mutator(target, random, mutate_bytes).change_part(parts[random.below(std::ssize(parts))]);
  return join_parts(parts);
}

}  // namespace sinew::fuzz
