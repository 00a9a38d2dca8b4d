#include "cli/dataset_argument.h"

#include "base/log.h"
#include "storage/hub.h"
#include "storage/sync.h"
#include "storage/sync_ledger.h"

namespace sinew {

void DatasetArgument::describe(Options& options) {
  options.add("path", path, "the dataset's folder or URL, or its name on the Hub")
      .alias("dataset.root")
      .positional()
      .required();
  describe_reading(options);
}

void DatasetArgument::describe_reading(Options& options) {
  options.group("dataset", dataset.composition);
  options.group("dataset", dataset.rlds);
  options.add("dataset.index_dir", dataset.index_dir, "for RLDS indices");
  options.add("threads", runtime.threads, "CPU threads; 0 means all usable cores").at_least(0);
}

std::unique_ptr<Dataset> DatasetArgument::open() const {
  start_runtime(runtime);
  DatasetOptions options = dataset;
  if (options.rlds.mapping.is_null()) options.rlds.mapping = kStoredMapping;
  if (!path.empty() && !fs::exists(path) && means_hub_repository(path.string())) {
    options.repo_id = path.string();
  } else {
    options.root = path;
  }
  return open_dataset(options);
}

void describe_fps(Options& options, std::optional<double>& fps) {
  options.add("fps", fps, "the frame rate, which RLDS does not state").above(0).at_most(1e6);
}

double frame_rate_of(const DatasetInfo& info, std::optional<double> given) {
  if (!info.rlds && given && given != info.fps) {
    fail_usage("--fps is for RLDS. {} states its own frame rate.", info.source);
  }
  if (given || info.fps) return given ? *given : *info.fps;
  constexpr double kCommonFps = 10;
  const double fps = info.rlds->usual_fps.value_or(kCommonFps);
  log::write(info.rlds->usual_fps ? log::Level::kInfo : log::Level::kWarning,
             fmt::format("RLDS states no frame rate, so it is taken as {:g} fps, {}. --fps gives "
                         "another.",
                         fps, info.rlds->usual_fps ? "its robot's" : "which is a guess"));
  return fps;
}

void write_datasets_to(const fs::path& destination,
                       const std::function<void(const fs::path&)>& write) {
  if (!is_object_url(destination.native())) {
    write(destination);
    return;
  }
  const ObjectUrl url = parse_object_url(destination.native(), "DEST");
  const ObjectStore store(url);
  store.check(url.prefix(), StoreAccess::kWrite);
  if (!store.list(url.prefix()).empty()) {
    fail("{} already exists, and nothing in it was changed. Name a new folder.", url.text());
  }
  const AtomicFolder staging(bucket_cache_folder(store, store_options()) / "converted");
  const fs::path folder = staging.temporary_path() / "dataset";
  write(folder);
  const StopOnSignal signal;
  // Without this file it is no dataset yet.
  const auto is_no_description = [](std::string_view name) {
    return !name.ends_with("meta/info.json");
  };
  sync_up(folder, url, {.wanted = is_no_description, .stop = signal.token()});
  sync_up(folder, url, {.stop = signal.token()});
}

}  // namespace sinew
