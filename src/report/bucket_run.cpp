#include "report/bucket_run.h"

#include <string>
#include <utility>
#include <vector>

#include "eval/journal.h"
#include "storage/bucket_copy.h"

namespace sinew::report {

fs::path fetch_run(const fs::path& url) {
  const BucketCopy copy(url.native(), "The run");
  if (copy.is_file()) {
    fail("{} is not a folder. Name the --remote.url of `sinew train`, or a folder that was sent.",
         url);
  }
  // The journal is read only to explain that there are no results yet.
  std::vector<std::string> files{
      fmt::format("eval_details.json|eval_info.json|{}", kEvalJournalFile), "demo.json"};
  for (const char* folder : {"eval", "eval_swapped"}) {
    files.push_back(fmt::format("{0}/eval_details.json|{0}/eval_info.json", folder));
  }
  for (const char* name : {"metrics.jsonl", "profile_summary.json", "memory.json", "speedups.json",
                           "checkpoints/last/pretrained_model/train_config.json"}) {
    files.emplace_back(name);
    files.push_back(fmt::format("train/{}", name));
  }
  return copy.fetch(files);
}

bool fetch_video(const fs::path& path, std::size_t budget_bytes) {
  const std::string address = url_or_path(path);
  if (!is_object_url(address)) return true;
  const ObjectUrl url = parse_object_url(address, "A video");
  const auto object = ObjectStore(url).head(url.key);
  if (!object) return true;
  if (std::cmp_greater(object->size, budget_bytes)) return false;
  BucketCopy(address, "A video").fetch();
  return true;
}

}  // namespace sinew::report
