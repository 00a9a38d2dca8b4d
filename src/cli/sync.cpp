#include "storage/sync.h"

#include "base/log.h"
#include "base/progress.h"
#include "cli/commands.h"

namespace sinew {
namespace {

SyncResult sync_either_way(const fs::path& source, const fs::path& destination,
                           const SyncOptions& options) {
  if (is_object_url(source.native()) == is_object_url(destination.native())) {
    fail_usage("One of SRC and DEST must be an s3:// or obs:// URL, and the other a local path.");
  }
  if (is_object_url(source.native())) {
    return sync_down(parse_object_url(source.native(), "SRC"), destination, options);
  }
  const ObjectUrl url = parse_object_url(destination.native(), "DEST");
  const bool goes_into_folder = !destination.has_filename() && fs::is_regular_file(source);
  return sync_up(source, goes_into_folder ? url / source.filename().native() : url, options);
}

}  // namespace

int sync_command(Arguments arguments) {
  fs::path source;
  fs::path destination;
  bool dry_run = false;
  Options options;
  options.add("src", source, "a file or folder, here or in a bucket").positional().required();
  options
      .add("dest", destination, "where it goes; with a final slash, a file goes into that folder")
      .positional()
      .required();
  options.add("dry_run", dry_run, "print the files that would be copied, and change nothing");
  options.group("remote", store_options());
  const CommandHelp help = {
      .usage = "sinew sync SRC DEST [FLAGS]",
      .summary =
          "Copies a file, or what a folder holds, to or from s3://BUCKET/KEY or obs://BUCKET/KEY. "
          "Only files that differ are copied, and none is deleted. Every command takes these "
          "--remote.* flags, for the paths that it reads from buckets."};
  if (!parse_or_help(options, arguments, help)) return 0;

  const Stopwatch clock;
  const StopOnSignal signal;
  const SyncResult result =
      sync_either_way(source, destination, {.dry_run = dry_run, .stop = signal.token()});
  if (dry_run) {
    // Escaped, so that a key cannot steer the terminal.
    for (const std::string& name : result.sent) fmt::print("{}\n", dump_json(name));
  }
  log::info("{} {} file{} ({}) in {}; {} unchanged.", dry_run ? "Would copy" : "Copied",
            result.sent.size(), result.sent.size() == 1 ? "" : "s",
            format_bytes(static_cast<double>(result.sent_bytes)), format_duration(clock.seconds()),
            result.unchanged);
  return 0;
}

}  // namespace sinew
