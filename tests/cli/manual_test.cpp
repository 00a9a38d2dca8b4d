#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "cli/command_tree.h"
#include "storage/object_store.h"
#include "support/markdown.h"
#include "support/ranks.h"

namespace sinew::test {
namespace {

using Complaints = std::vector<std::string>;

constexpr std::string_view kLowerCase = "abcdefghijklmnopqrstuvwxyz";
constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyz0123456789_-.";

/// Of mpirun, srun, Docker and LeRobot's robots, where a sentence names them without their program.
constexpr std::array kForeignFlags{"--bind-to", "--cpus-per-task", "--build-arg", "--gpus",
                                   "--robot."};

std::vector<fs::path> manual_pages() {
  std::vector<fs::path> pages{source_file("README.md")};
  for (const fs::directory_entry& file : fs::directory_iterator(source_file("docs"))) {
    if (file.path().extension() == ".md") pages.push_back(file.path());
  }
  return pages;
}

std::vector<std::string> link_targets(const MarkdownPage& page) {
  std::vector<std::string> targets;
  const std::string& text = page.prose;
  for (auto at = text.find("]("); at != std::string::npos; at = text.find("](", at + 1)) {
    targets.push_back(text.substr(at + 2, text.find(')', at) - at - 2));
  }
  return targets;
}

/// As GitHub makes it.
std::string anchor_of(const std::string& heading) {
  std::string anchor = replace_all(lower_case(heading), " ", "-");
  std::erase_if(anchor,
                [](char c) { return c == '.' || kNameLetters.find(c) == std::string::npos; });
  return anchor;
}

Complaints broken_links(const fs::path& path) {
  Complaints broken;
  std::map<fs::path, MarkdownPage> pages;
  for (const std::string& target : link_targets(MarkdownPage(read_file(path)))) {
    if (target.starts_with("https://")) continue;
    const std::vector<std::string> parts = split_at(target, '#');
    const fs::path file = parts[0].empty() ? path : path.parent_path() / parts[0];
    bool is_there = fs::exists(file);
    if (is_there && parts.size() > 1) {
      if (!pages.contains(file)) pages.emplace(file, read_file(file));
      is_there = std::ranges::count(pages.at(file).headings, parts[1], anchor_of) > 0;
    }
    if (!is_there) broken.push_back(target);
  }
  return broken;
}

/// Holds what a page shows in code against the program and the checkout.
class Proofreader {
 public:
  Proofreader() : everywhere_(declarations_of("remote", StoreOptions{})) {
    everywhere_.insert(everywhere_.end(),
                       {config_path_flag(), {.name = "help"}, {.name = "version"}});
    for (const CommandNode& command : tree_.commands) {
      const std::vector<Declaration>& flags = flags_[command.name] = all_flags_of(command);
      for (const Declaration& flag : flags) {
        if (seen_.insert(flag.name + flag.help).second) anywhere_.push_back(flag);
      }
    }
    for (const char* folder : {"tools/runner", "tools/bench", "examples"}) {
      for (const fs::directory_entry& file : fs::directory_iterator(source_file(folder))) {
        if (file.path().extension() == ".py") scripts_ += read_file(file.path());
      }
    }
  }

  [[nodiscard]] Complaints read(const std::string& text) const {
    const MarkdownPage page(text);
    Complaints complaints;
    for (const std::string& line : page.code_lines) read_line(line, complaints);
    for (const std::string& span : code_spans(page.prose)) {
      read_line(span, complaints);
      if (names_missing_file(span)) complaints.push_back(span);
    }
    return complaints;
  }

 private:
  [[nodiscard]] std::vector<Declaration> all_flags_of(const CommandNode& command) const {
    std::vector<Declaration> flags = tree_.flags_of(command);
    flags.insert(flags.end(), everywhere_.begin(), everywhere_.end());
    for (const TypeSelector& selector : tree_.selectors) {
      if (std::ranges::count(command.selectors, selector.flag) == 0) continue;
      for (const TypeSettings& type : selector.types) {
        flags.insert(flags.end(), type.flags.begin(), type.flags.end());
      }
    }
    return flags;
  }

  /// A name that ends in a dot or an underscore came before a `*` or a placeholder in capitals.
  static bool is_among(const std::vector<Declaration>& flags, const std::string& word) {
    const std::size_t end = std::min(word.find_first_not_of(kNameLetters), word.size());
    const std::string name = word.substr(2, end - 2);
    const std::string value = word[end] == '=' ? word.substr(end + 1) : "";
    const bool is_plain =
        !value.empty() && value.find_first_not_of(kNameLetters) == std::string::npos;
    return std::ranges::any_of(flags, [&](const Declaration& flag) {
      if (flag.name == name || std::ranges::count(flag.aliases, name) > 0) {
        return !is_plain || flag.choices.empty() || std::ranges::count(flag.choices, value) > 0;
      }
      if ((name.ends_with('.') || name.ends_with('_')) && flag.name.starts_with(name)) return true;
      const bool has_keys = flag.type == "MAP" || flag.kind != Declaration::Kind::kField;
      return (has_keys && name.starts_with(flag.name + ".")) || flag.name.starts_with(name + ".");
    });
  }

  static bool names_missing_file(const std::string& span) {
    if (span.find_first_of(" *<") != std::string::npos || lower_case(span) != span) return false;
    return std::ranges::any_of(
        std::array{"src/", "tests/", "tools/", "recipes/", "examples/", "docs/", "cmake/"},
        [&](const char* top) { return span.starts_with(top) && !fs::exists(source_file(span)); });
  }

  static bool is_name(const std::string& word) {
    return word.find_first_not_of(kLowerCase) == std::string::npos;
  }

  static bool is_flag(const std::string& word) {
    return word.starts_with("--") && word.find_first_of(kLowerCase) == 2;
  }

  [[nodiscard]] bool is_in_a_script(const std::string& word) const {
    return scripts_.find('"' + word.substr(0, word.find('='))) != std::string::npos;
  }

  [[nodiscard]] bool is_known_anywhere(const std::string& flag) const {
    const auto begins_it = [&flag](const char* name) { return flag.starts_with(name); };
    return is_among(anywhere_, flag) || is_in_a_script(flag) ||
           std::ranges::any_of(kForeignFlags, begins_it);
  }

  /// Returns the command that the next word belongs to.
  const CommandNode* read_argument(const CommandNode& command, const std::string& word,
                                   Complaints& complaints) const {
    const std::string typed = fmt::format("{} {}", command.name, word);
    const bool is_parent = !command.help.subcommands.empty();
    if (is_parent && is_name(word)) {
      if (tree_.find(typed) == nullptr) complaints.push_back(typed);
      return tree_.find(typed);
    }
    // `sinew dataset --flag` speaks of all its subcommands.
    if (is_flag(word) && !is_among(is_parent ? anywhere_ : flags_.at(command.name), word)) {
      complaints.push_back(typed);
    }
    return &command;
  }

  /// Flags belong to the command before them. Those that open a line may be any command's or a
  /// script's, and those after any other word are another program's.
  void read_line(const std::string& line, Complaints& complaints) const {
    const CommandNode* command = nullptr;
    const bool is_bare = trim(line).starts_with("--");
    std::string previous;
    for (const std::string& word : split_at(line, ' ')) {
      if (word == "#") return;
      if (word.empty()) continue;
      if (word == "sinew" || word.ends_with("bin/sinew")) {
        // After an option it names an environment, an image or a package.
        const bool is_operand = previous.starts_with('-') && previous.size() == 2;
        command = is_operand ? nullptr : tree_.find("sinew");
      } else if (word == "|" || word == "&&" || word == ";" || word == ">") {
        command = nullptr;
      } else if (previous == "./run" && is_name(word)) {
        if (!is_in_a_script(word + '"')) complaints.push_back("./run " + word);
      } else if (command != nullptr) {
        command = read_argument(*command, word, complaints);
      } else if (is_bare && is_flag(word) && !is_known_anywhere(word)) {
        complaints.push_back(word);
      }
      previous = word;
    }
  }

  CommandTree tree_ = command_tree();
  std::vector<Declaration> everywhere_;
  std::vector<Declaration> anywhere_;
  std::set<std::string> seen_;
  std::map<std::string, std::vector<Declaration>> flags_;
  std::string scripts_;
};

TEST(Manual, TheFlagReferenceIsCurrentOnAnyMachine) {
  const Finished printed =
      run_sinew({"reference"}, {"HOME=/home/other", "XDG_CACHE_HOME=/cache", "OMP_NUM_THREADS=3",
                                "AWS_REGION=eu-west-3", "MA_LOG_DIR=/logs", "MASTER_PORT=1234"});
  ASSERT_EQ(printed.status, 0) << printed.err;
  const std::vector<std::string> made = split_at(printed.out, '\n');
  const std::vector<std::string> kept = split_at(read_file(source_file("docs/flags.md")), '\n');
  const auto [new_line, old_line] = std::ranges::mismatch(made, kept);
  EXPECT_TRUE(new_line == made.end() && old_line == kept.end())
      << "Run `build/bin/sinew reference > docs/flags.md`. Line " << new_line - made.begin() + 1
      << " is now: " << (new_line == made.end() ? "" : *new_line);
}

TEST(Manual, EveryCommandAnswersWithItsDeclarations) {
  const CommandTree tree = command_tree();
  for (const CommandNode& command : tree.commands) {
    EXPECT_TRUE(!command.help.subcommands.empty() || command.help.usage.starts_with(command.name))
        << command.name << " must answer --help through parse_or_help or run_subcommand";
  }
  const std::vector<std::string> both{"policy.type", "env.type"};
  EXPECT_EQ(tree.find("sinew train")->selectors, both);
  EXPECT_EQ(tree.find("sinew opt verify")->selectors, both);
  EXPECT_EQ(tree.find("sinew replay")->selectors, std::vector<std::string>{"env.type"});
  EXPECT_EQ(tree.find("sinew demo")->selectors, std::vector<std::string>{});
}

TEST(Manual, EveryLinkAndAnchorResolves) {
  for (const fs::path& page : manual_pages()) EXPECT_EQ(broken_links(page), Complaints{}) << page;

  const TemporaryFolder folder;
  write_file(folder / "a.md", "# A `--b.*` c\n[1](#a---b-c) [2](#b) [3](a.md) [4](b.md#a)\n");
  EXPECT_EQ(broken_links(folder / "a.md"), (Complaints{"#b", "b.md#a"}));
}

TEST(Manual, TheIndexListsEveryPage) {
  const std::vector<std::string> listed =
      link_targets(MarkdownPage(read_file(source_file("README.md"))));
  for (const fs::path& page : manual_pages()) {
    if (page.filename() == "README.md") continue;
    EXPECT_GT(std::ranges::count(listed, "docs/" + page.filename().string()), 0) << page;
  }
}

TEST(Manual, EveryCommandFlagAndFileThatItShowsExists) {
  const Proofreader proofreader;
  for (const fs::path& page : manual_pages()) {
    // That one is generated.
    if (page.filename() == "flags.md") continue;
    EXPECT_EQ(proofreader.read(read_file(page)), Complaints{}) << page;
  }

  EXPECT_EQ(
      proofreader.read("```sh\nsinew train --steps=1 \\\n  --stpes=2 --parallel=zero3\n"
                       "sinew dataset look DIR\ntorchrun --no-python sinew report --steps=1\n"
                       "./run bulid\n```\n`--opt.NAME`, `--ppo.lamda`, `src/cli/gone.cpp`"),
      (Complaints{"sinew train --stpes=2", "sinew train --parallel=zero3", "sinew dataset look",
                  "sinew report --steps=1", "./run bulid", "--ppo.lamda", "src/cli/gone.cpp"}));
}

}  // namespace
}  // namespace sinew::test
