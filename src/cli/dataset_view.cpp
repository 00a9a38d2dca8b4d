#include "cli/dataset_argument.h"
#include "report/dataset_page.h"

namespace sinew {

int dataset_view(Arguments arguments, const CommandHelp& help) {
  DatasetArgument source;
  fs::path output;
  DatasetPageSettings settings;
  std::optional<double> fps;
  Options options;
  source.describe(options);
  options
      .add("output", output,
           "a folder, by default NAME_view; or FILE.html, which holds its videos too")
      .positional();
  options.add("episodes", settings.episodes, "only these, each with its videos");
  options.add("features", settings.features, "only these cameras and curves");
  describe_fps(options, fps);
  if (!parse_or_help(options, arguments, help)) return 0;
  if (settings.episodes && settings.episodes->empty()) {
    fail_usage("--episodes is empty. Name some, as in --episodes=[0,10], or leave it out.");
  }

  source.dataset.episodes = settings.episodes;
  const auto dataset = source.open();
  const DatasetInfo& info = dataset->info();
  settings.fps = frame_rate_of(info, fps);
  settings.path = fs::exists(source.path) ? fs::canonical(source.path) : source.path;
  settings.split = source.dataset.rlds.split;
  settings.name = info.rlds ? info.rlds->name : natural_name("", settings.path);
  if (output.empty()) output = fs::path(settings.name + "_view").filename();
  fmt::print("{}\n", write_dataset_page(*dataset, output, settings).string());
  return 0;
}

}  // namespace sinew
