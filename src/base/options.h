#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace sinew {

/// One declared option. Its methods add checks and return it, so that they chain.
class Option {
 public:
  /// Bounds apply to a number, or to every number of a list.
  Option& at_least(double lowest);
  Option& above(double bound);
  Option& at_most(double highest);
  Option& one_of(std::vector<std::string> choices);
  Option& required();
  /// Another spelling, in the same group.
  Option& alias(std::string_view name);
  /// Also takes its value from the bare arguments: the next one, or for a list all the rest.
  Option& positional();

 private:
  friend class Options;
  enum class Kind : std::uint8_t { kField, kUnused, kFixed, kRest };

  void check(const Json& value, std::string_view what) const;

  Kind kind_ = Kind::kField;
  std::string group_;
  std::string name_;
  std::string help_;
  std::string type_;
  std::vector<std::string> aliases_;
  std::vector<std::string> choices_;
  std::optional<double> lowest_;
  std::optional<double> above_;
  std::optional<double> highest_;
  bool required_ = false;
  bool positional_ = false;
  Json neutral_;
  Json* rest_ = nullptr;
  std::map<std::string, std::string>* rest_sources_ = nullptr;
  std::function<void(const Json&, std::string_view)> set_;
  std::function<Json()> get_;
};

/// An option as its user sees it, for help, manuals and completion.
struct Declaration {
  enum class Kind : std::uint8_t { kField, kUnused, kFixed };

  Kind kind = Kind::kField;
  /// With its groups, such as "policy.path".
  std::string name;
  std::vector<std::string> aliases;
  /// BOOL, INT, NUMBER, PATH, TEXT, MAP or LIST. Only a field has one.
  std::string type;
  std::vector<std::string> choices;
  /// A field's description, and otherwise the advice.
  std::string help;
  /// A field's present value, or the one value that a fixed option accepts.
  Json value;
  bool is_required = false;
  bool is_positional = false;
};

/// Binds a struct's fields to names, once, for flags, JSON, YAML, checks and `--help`:
///
///     struct EvalOptions {
///       std::int64_t n_episodes = 50;
///       void describe(Options& options) {
///         options.add("n_episodes", n_episodes, "episodes per task").at_least(1);
///       }
///     };
///
/// The fields must outlive this object. Their values when bound are the defaults.
class Options {
 public:
  /// T is any type that `json_as` reads.
  template <class T>
  Option& add(std::string_view name, T& field, std::string_view help);

  /// Declares `nested.describe`'s options under `name.`.
  template <class T>
  void group(std::string_view name, T& nested) {
    const std::string outer = std::exchange(prefix_, prefix_ + std::string(name) + ".");
    nested.describe(*this);
    prefix_ = outer;
  }

  /// A LeRobot option that cannot change the result here. Giving it, or any key under it, logs one
  /// warning with `advice`. In a JSON file, a null or false value passes without one.
  void unused(std::string_view name, std::string_view advice);

  /// A LeRobot option that would change the result: any value but `neutral` is refused.
  void fixed(std::string_view name, Json neutral, std::string_view advice);

  /// Collects this group's undeclared keys in the object `field`, for options that depend on a
  /// type chosen at run time. Pass that object to another Options' `apply`. `sources`, if given,
  /// learns which file each key came from.
  void rest(Json& field, std::map<std::string, std::string>* sources = nullptr);

  /// kFlagsOnly is a first look: it reads no file and gives no warning.
  enum class Pass : std::uint8_t { kWhole, kFlagsOnly };
  /// Applies `--config_path=FILE` (JSON or YAML), then the flags, and checks required options.
  void parse(std::span<const std::string> arguments, Pass pass = Pass::kWhole);

  enum class Unknown : std::uint8_t { kRefuse, kWarn };
  /// Applies an object whose keys may be nested or dotted. `source` is the file that it came from,
  /// or empty for the command line. Errors are UsageErrors.
  void apply(const Json& values, std::string_view source, Unknown unknown = Unknown::kRefuse);

  /// Whether a flag or file set the option of this full name.
  [[nodiscard]] bool given(std::string_view name) const;
  /// The file that `--config_path` named, if any.
  [[nodiscard]] const fs::path& config_path() const { return config_path_; }
  /// The fields' present values as nested objects, which `apply` reads back.
  [[nodiscard]] Json to_json() const;
  /// Everything that was declared but `rest`, in order.
  [[nodiscard]] std::vector<Declaration> declarations() const;
  [[nodiscard]] std::string help() const;

 private:
  Option& declare(Option::Kind kind, std::string_view name, std::string_view help);
  Option* find(std::string_view name);
  void assign(const std::string& name, const Json& value, std::string_view source, Unknown unknown);
  void assign_declared(Option& option, const std::string& name, const Json& value,
                       std::string_view source);
  void assign_bare(std::span<const std::string> bare);
  [[nodiscard]] std::string suggestion(std::string_view name) const;

  std::deque<Option> options_;
  std::string prefix_;
  std::set<std::string, std::less<>> given_;
  fs::path config_path_;
};

namespace options_detail {

template <class T>
constexpr std::string_view type_name() {
  if constexpr (std::same_as<T, bool>) {
    return "BOOL";
  } else if constexpr (std::integral<T>) {
    return "INT";
  } else if constexpr (std::floating_point<T>) {
    return "NUMBER";
  } else if constexpr (std::same_as<T, fs::path>) {
    return "PATH";
  } else if constexpr (std::same_as<T, std::string>) {
    return "TEXT";
  } else if constexpr (std::same_as<T, Json> || json_detail::Map<T>) {
    return "MAP";
  } else if constexpr (json_detail::Optional<T>) {
    return type_name<typename T::value_type>();
  } else {
    return "LIST";
  }
}

/// Replaces a leading `~`, which no shell expands after `--flag=`.
fs::path expand_home(const fs::path& path);

}  // namespace options_detail

template <class T>
Option& Options::add(std::string_view name, T& field, std::string_view help) {
  Option& option = declare(Option::Kind::kField, name, help);
  option.type_ = options_detail::type_name<T>();
  option.set_ = [&field](const Json& value, std::string_view what) {
    if constexpr (std::same_as<T, Json>) {
      field = json_detail::means_null(value) ? Json() : json_detail::to_map(value, what);
    } else if constexpr (std::same_as<T, fs::path>) {
      field = value.is_null() ? T() : options_detail::expand_home(json_as<T>(value, what));
    } else if constexpr (std::same_as<T, std::string> || json_detail::Map<T>) {
      field = value.is_null() ? T() : json_as<T>(value, what);
    } else {
      field = json_as<T>(value, what);
    }
  };
  option.get_ = [&field]() -> Json {
    if constexpr (json_detail::Optional<T>) {
      return field ? Json(*field) : Json();
    } else if constexpr (json_detail::Text<T>) {
      return field.empty() ? Json() : Json(field);
    } else {
      return field;
    }
  };
  return option;
}

}  // namespace sinew
