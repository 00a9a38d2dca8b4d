#include "report/report.h"

#include <system_error>
#include <vector>

#include "base/text.h"
#include "cli/commands.h"
#include "storage/object_url.h"

namespace sinew {

int report_command(Arguments arguments) {
  std::vector<fs::path> folders;
  fs::path output;
  Options options;
  options.add("runs", folders, "output folders of train, eval or demo, or their URLs")
      .positional()
      .required();
  options.add("output", output,
              "the page to write; by default report.html in the first folder, or for a URL here");
  options.unused("threads", "a report is written on one thread.");
  const CommandHelp help = {
      .usage = "sinew report DIR... [FLAGS]",
      .summary =
          "Writes one HTML page, with its charts and videos inside, and prints its path. Two "
          "evaluations are compared on the starts that they share."};
  if (!parse_or_help(options, arguments, help)) return 0;

  std::error_code ignored;
  if (output.empty() && !folders.empty()) {
    output =
        (is_object_url(folders.front().native()) ? fs::path() : folders.front()) / "report.html";
  }
  if (fs::is_directory(output, ignored) || !output.has_filename()) output /= "report.html";
  const std::string extension = lower_case(output.extension().string());
  if (fs::exists(output, ignored) && extension != ".html" && extension != ".htm") {
    fail_usage("{} exists and is not a page, so it was kept. Give --output a name ending in .html.",
               output);
  }
  write_file(output, render_report(folders));
  fmt::print("{}\n", output.string());
  return 0;
}

}  // namespace sinew
