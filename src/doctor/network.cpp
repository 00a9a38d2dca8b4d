#include "base/options.h"
#include "doctor/stages.h"
#include "storage/hub_client.h"
#include "storage/object_store.h"

namespace sinew::doctor {
namespace {

Result try_hub(const std::string& name) {
  if (hub::is_offline()) {
    return {Status::kFailed, "HF_HUB_OFFLINE forbids the network", "Unset HF_HUB_OFFLINE."};
  }
  hub::Client client(hub::Repository::of({.name = name}), /*retries=*/0);
  const std::size_t files = client.listing(client.commit()).size();
  return {.detail = fmt::format("{} lists {} files of {}", client.origin(), files, name)};
}

Result try_bucket(const Request& request) {
  StoreOptions chosen;
  Options options;
  chosen.describe(options);
  options.apply(request.store, "");
  const ObjectUrl url = parse_object_url(request.bucket_url, "--remote.url");
  const ObjectStore store(url, chosen);
  store.check(url.prefix(), StoreAccess::kWrite);
  return {.detail = fmt::format("{} takes, returns and deletes an object ({})", url.text(),
                                store.summary())};
}

}  // namespace

// A build without the libraries fails these, since they were asked for.
Checks network_checks(const Request& request) {
  Checks checks;
  if (!request.hub_repo.empty()) {
    checks.push_back(
        {{"reaching the Hub", "Hub"}, {}, [request] { return try_hub(request.hub_repo); }});
  }
  if (!request.bucket_url.empty()) {
    checks.push_back(
        {{"using the bucket", "bucket"}, {}, [request] { return try_bucket(request); }});
  }
  return checks;
}

}  // namespace sinew::doctor
