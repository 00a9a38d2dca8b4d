// The options that name several datasets, or the columns of a composed feature.

#include <algorithm>

#include "base/converted_option.h"
#include "base/error.h"
#include "base/text.h"
#include "data/options.h"
#include "storage/bucket_copy.h"

namespace sinew {
namespace {

constexpr std::size_t kMostDatasets = 4096;
/// Keeps the sum of the weights finite.
constexpr double kLargestWeight = 1e18;

std::string unquoted(std::string_view word) {
  word = trim(word);
  const bool is_quoted = word.size() > 1 && word.front() == word.back() &&
                         (word.front() == '"' || word.front() == '\'');
  return std::string(is_quoted ? word.substr(1, word.size() - 2) : word);
}

/// A list, or text with commas. YAML would misread the brackets of a slice in a flag.
std::vector<std::string> read_columns(const Json& value, std::string_view what) {
  if (json_detail::means_null(value)) return {};
  if (!value.is_string()) return json_as<std::vector<std::string>>(value, what);
  std::string_view text = trim(value.get_ref<const std::string&>());
  if (text.starts_with('[') && text.ends_with(']')) text = trim(text.substr(1, text.size() - 2));
  std::vector<std::string> columns;
  while (!text.empty()) {
    const std::size_t comma = std::min(text.find(','), text.size());
    columns.push_back(unquoted(text.substr(0, comma)));
    text = trim(text.substr(std::min(comma + 1, text.size())));
  }
  return columns;
}

void add_columns(Options& options, std::string_view name, std::vector<std::string>& columns,
                 std::string_view help) {
  ConvertedOption option{
      .type = "COLUMNS",
      .set = [&columns](const Json& value,
                        std::string_view what) { columns = read_columns(value, what); },
      .get = [&columns] { return columns.empty() ? Json() : Json(columns); }};
  options.add(name, option, help);
}

/// One name or a list of them. A folder may really be named "[a]".
std::vector<std::string> read_names(const Json& value, std::string_view what) {
  if (value.is_null()) return {};
  if (!value.is_array()) {
    const auto text = json_as<std::string>(value, what);
    const std::string_view bare = trim(text);
    std::error_code error;
    if (!bare.starts_with('[') || !bare.ends_with(']') || fs::exists(text, error)) return {text};
  }
  auto names = json_as<std::vector<std::string>>(value, what);
  if (names.empty() || std::ranges::count(names, "") > 0) {
    fail("{} must name one or more datasets, but is {}.", what, dump_json(value));
  }
  return names;
}

/// Binds an option to `one` for a single name, and to `many` for a list.
template <class Name>
void add_names(Options& options, std::string_view name, Name& one, std::vector<Name>& many,
               std::string_view help) {
  constexpr bool kIsPath = std::same_as<Name, fs::path>;
  const auto set = [&one, &many](const Json& value, std::string_view what) {
    many.clear();
    for (const std::string& text : read_names(value, what)) {
      many.emplace_back(kIsPath ? options_detail::expand_home(text).string() : text);
    }
    one = many.size() == 1 ? many.front() : Name();
    if (many.size() == 1) many.clear();
  };
  const auto get = [&one, &many] {
    return many.empty() ? (one.empty() ? Json() : Json(one)) : Json(many);
  };
  ConvertedOption option{.type = kIsPath ? "PATH" : "TEXT", .set = set, .get = get};
  options.add(name, option, help);
}

MixtureEntry read_entry(const Json& value, const std::string& where) {
  MixtureEntry entry;
  Options options;
  entry.describe(options);
  const Json members = json_detail::to_map(value, where);
  const Json known = options.to_json();
  std::vector<std::string> keys;
  for (const auto& [key, unused] : known.items()) keys.push_back(key);
  for (const auto& [key, member] : members.items()) {
    if (known.contains(key.substr(0, key.find('.')))) continue;
    fail("{} has the unknown key \"{}\". The keys are: {}.", where, key, fmt::join(keys, ", "));
  }
  options.apply(members, where);
  if (entry.root.empty() && entry.repo_id.empty()) fail("{} needs a root or a repo_id.", where);
  if (entry.robot.find('.') != std::string::npos || entry.robot == "observation") {
    fail("{}: a robot cannot be named \"{}\". Use letters, digits, - and _.", where, entry.robot);
  }
  return entry;
}

void add_entries(Options& options, std::vector<MixtureEntry>& entries) {
  const auto set = [&entries](const Json& value, std::string_view what) {
    entries.clear();
    if (json_detail::means_null(value)) return;
    for (const Json& entry : json_detail::to_list(value, what)) {
      entries.push_back(read_entry(entry, fmt::format("entry {} of {}", entries.size() + 1, what)));
    }
  };
  const auto get = [&entries] {
    Json list;
    for (MixtureEntry entry : entries) {
      Options declared;
      entry.describe(declared);
      list.push_back(declared.to_json());
    }
    return list;
  };
  ConvertedOption option{.type = "LIST", .set = set, .get = get};
  options.add("mixture", option,
              "several datasets, each a map of root or repo_id and optionally revision, name, "
              "weight, robot, episodes, eval_split, state, action, rename_map, split, mapping and "
              "skip_unlabeled");
}

/// The entries as the lists in `root` and `repo_id` and the key `mixture` give them. Beside
/// `mixture`, which may be a resumed run's, a list says where its datasets are now.
std::vector<MixtureEntry> listed_entries(const DatasetOptions& options) {
  if (!options.mixture.empty() && !options.repo_id.empty()) {
    fail_usage(
        "--dataset.repo_id and --dataset.mixture both name the data. Leave one out, or pass "
        "--dataset.mixture=null.");
  }
  const std::size_t count =
      std::max({options.mixture.size(), options.roots.size(), options.repo_ids.size()});
  if (!options.mixture.empty() && !options.repo_ids.empty() &&
      options.repo_ids.size() != options.mixture.size()) {
    fail_usage(
        "--dataset.repo_id lists {} datasets, and --dataset.mixture {}. Name one for each, or pass "
        "--dataset.mixture=null.",
        options.repo_ids.size(), options.mixture.size());
  }
  for (const std::size_t size :
       {options.mixture.size(), options.repo_ids.size(), options.roots.size()}) {
    if (size == 0 || size == count) continue;
    fail_usage("--dataset.root lists {} folders for {} datasets. Name one for each.",
               options.roots.size(), std::max(options.mixture.size(), options.repo_ids.size()));
  }
  std::vector<MixtureEntry> entries = options.mixture;
  entries.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    MixtureEntry& entry = entries[i];
    if (!options.repo_ids.empty()) {
      entry.repo_id = options.repo_ids[i];
      entry.root.clear();
    }
    if (!options.roots.empty()) entry.root = options.roots[i];
    if (options.root.empty()) continue;
    if (entry.root.is_absolute()) {
      fail_usage(
          "--dataset.root is one folder, but --dataset.mixture has {} elsewhere. List a folder for "
          "each dataset, or pass --dataset.mixture=null.",
          entry.root);
    }
    entry.root = options.root / (entry.root.empty() ? fs::path(entry.repo_id) : entry.root);
  }
  return entries;
}

}  // namespace

void Composition::describe(Options& options) {
  add_columns(options, "state", state,
              "make observation.state of these columns or slices, as in joints,pose[0:3]");
  add_columns(options, "action", action, "make action of these columns or slices");
}

void MixtureEntry::describe(Options& options) {
  options.add("root", root, "");
  options.add("repo_id", repo_id, "");
  options.add("revision", revision, "");
  options.add("name", name, "");
  options.add("weight", weight, "").above(0).at_most(kLargestWeight);
  options.add("robot", robot, "");
  options.add("episodes", episodes, "").at_least(0);
  options.add("eval_split", eval_split, "").at_least(0).at_most(1);
  composition.describe(options);
  options.add("rename_map", rename_map, "");
  rlds.describe(options);
}

void DatasetOptions::describe_sources(Options& options) {
  add_names(options, "root", root, roots, "the dataset's folder, or a list of several");
  add_names(options, "repo_id", repo_id, repo_ids,
            "without root: a dataset in LeRobot's folder or on the Hub, or a list of several");
  options
      .add("weights", weights,
           "each dataset's share of the samples, on any scale; by default its number of frames")
      .above(0)
      .at_most(kLargestWeight);
  add_entries(options, mixture);
  composition.describe(options);
}

bool DatasetOptions::is_mixture() const {
  return !mixture.empty() || !roots.empty() || !repo_ids.empty();
}

std::vector<MixtureEntry> DatasetOptions::members() const {
  std::vector<MixtureEntry> entries = listed_entries(*this);
  if (entries.size() > kMostDatasets) {
    fail_usage("A mixture may have {} datasets, and this has {}. Merge some.", kMostDatasets,
               entries.size());
  }
  if (weights && weights->size() != entries.size()) {
    fail_usage("--dataset.weights has {} numbers for {} datasets. Give one for each.",
               weights->size(), entries.size());
  }
  for (std::size_t i = 0; i < entries.size(); ++i) {
    MixtureEntry& entry = entries[i];
    if (weights) entry.weight = (*weights)[i];
    if (entry.weight.has_value() != entries.front().weight.has_value()) {
      fail_usage("Only some entries of --dataset.mixture have a weight. Give one to all or none.");
    }
    if (entry.revision.empty()) entry.revision = revision;
    if (!entry.episodes) entry.episodes = episodes;
    if (!entry.eval_split) entry.eval_split = eval_split;
    if (entry.composition.state.empty()) entry.composition.state = composition.state;
    if (entry.composition.action.empty()) entry.composition.action = composition.action;
    if (entry.rlds.split.empty()) entry.rlds.split = rlds.split;
    if (entry.rlds.mapping.is_null()) entry.rlds.mapping = rlds.mapping;
    if (!entry.rlds.skip_unlabeled) entry.rlds.skip_unlabeled = rlds.skip_unlabeled;
  }
  return entries;
}

DatasetOptions DatasetOptions::for_saving() const {
  DatasetOptions saved = *this;
  if (!index_dir.empty()) saved.index_dir = fs::absolute(index_dir);
  if (!is_mixture()) {
    if (!root.empty()) saved.root = absolute_or_url(root);
    return saved;
  }
  saved.mixture = members();
  for (std::size_t i = 0; i < saved.mixture.size(); ++i) {
    MixtureEntry& entry = saved.mixture[i];
    if (!entry.root.empty()) entry.root = absolute_or_url(entry.root);
    // What an entry only inherited stays open to a later flag.
    const MixtureEntry given = mixture.empty() ? MixtureEntry() : mixture[i];
    entry.eval_split = given.eval_split;
    entry.composition = given.composition;
    entry.rlds = given.rlds;
  }
  saved.adopt_sources({});
  saved.weights.reset();
  return saved;
}

void DatasetOptions::adopt_sources(const DatasetOptions& other) {
  root = other.root;
  roots = other.roots;
  repo_id = other.repo_id;
  repo_ids = other.repo_ids;
  revision = other.revision;
  episodes = other.episodes;
}

}  // namespace sinew
