#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "formats/tokenizer/tokenizer.h"
#include "storage/hub.h"

namespace sinew {

int tokenize_command(Arguments arguments) {
  fs::path path;
  std::vector<std::string> texts;
  std::optional<std::int64_t> max_length;
  Options options;
  options
      .add("tokenizer", path, "a tokenizer.json, a SentencePiece file, their folder or a Hub name")
      .positional()
      .required();
  options.add("texts", texts, "the texts to encode").positional().required();
  options.add("max_length", max_length, "cut each text to this many tokens").at_least(1);
  const CommandHelp help = {
      .usage = "sinew tokenize TOKENIZER TEXT... [FLAGS]",
      .summary = "Prints the ids that a policy gets for each text, as one JSON list per line."};
  if (!parse_or_help(options, arguments, help)) return 0;

  const Tokenizer tokenizer = Tokenizer::load(
      locate_model({.name = path.string(), .what = "The tokenizer", .files = tokenizer_files()}));
  const std::int64_t limit = max_length.value_or(std::numeric_limits<std::int64_t>::max());
  for (const std::string& text : texts) fmt::print("{}\n", tokenizer.encode(text, limit));
  return 0;
}

}  // namespace sinew
