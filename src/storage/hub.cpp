#include "storage/hub.h"

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "base/log.h"
#include "storage/cached_repository.h"
#include "storage/hub_client.h"
#include "storage/hub_download.h"

namespace sinew {
namespace {

/// What a revision has been taken to mean in this process.
struct ChosenCommit {
  std::string commit;
  /// Whether the Hub has failed to say, and the user has been told.
  bool is_fallback = false;
  /// Whether the Hub has said so, and the cache does not know yet.
  bool is_news = false;
};

class Fetch {
 public:
  explicit Fetch(const HubRequest& request)
      : request_(request),
        repository_(hub::Repository::of(request)),
        cache_(repository_, request.cache) {
    for (const std::string& pattern : request.files) {
      wanted_.push_back(pattern.substr(pattern.starts_with('?') ? 1 : 0));
      if (!pattern.starts_with('?')) needed_.push_back(pattern);
    }
  }

  fs::path run() {
    static std::mutex mutex;
    static std::map<fs::path, ChosenCommit> choices;
    const std::scoped_lock lock(mutex);
    if (hub::is_offline()) return offline_copy();

    ChosenCommit& chosen = choices[cache_.folder() / repository_.revision];
    if (chosen.commit.empty()) chosen = choose_commit();
    if (!is_complete(chosen.commit) && !(chosen.is_fallback && is_usable(chosen.commit))) {
      with_fallback(chosen, [&] { download(chosen.commit); });
    }
    // Only now, so that a failed update leaves the earlier copy in use offline.
    if (std::exchange(chosen.is_news, false)) {
      cache_.remember_commit(repository_.revision, chosen.commit);
    }
    return cache_.snapshot(chosen.commit);
  }

 private:
  [[nodiscard]] ChosenCommit choose_commit() const {
    if (hub::is_commit_hash(repository_.revision)) return {repository_.revision};
    ChosenCommit chosen{cache_.commit_of(repository_.revision).value_or("")};
    if (request_.prefer_cache) {
      if (!chosen.commit.empty() && is_complete(chosen.commit)) return chosen;
      log::info("Asking the Hub for {}, since the cache does not have it all.",
                repository_.described());
    }
    const std::int64_t retries = is_usable(chosen.commit) ? 0 : hub::Client::usual_retries();
    with_fallback(chosen, [&] {
      chosen = {.commit = hub::Client(repository_, retries).commit(), .is_news = true};
    });
    return chosen;
  }

  /// Lets `step` fail, with a warning, if the cache has what is needed of the chosen commit.
  void with_fallback(ChosenCommit& chosen, const std::function<void()>& step) const {
    try {
      step();
    } catch (const hub::Interrupted&) {
      throw;
    } catch (const Error& error) {
      if (!is_usable(chosen.commit)) throw;
      log::warn("Using the cached copy of {}, which may be out of date. {}", repository_.name,
                error.what());
      chosen.is_fallback = true;
    }
  }

  /// The files asked for that the snapshot lacks, if the cache has the commit's listing.
  [[nodiscard]] std::optional<hub::Listing> known_missing(const std::string& commit) const {
    const std::optional<hub::Listing> listing = cache_.listing(commit);
    if (!listing) return std::nullopt;
    return cache_.missing_files(commit, hub::select_files(*listing, needed_));
  }

  /// Whether nothing more can be had. Without a listing, a wildcard leaves that open.
  [[nodiscard]] bool is_complete(const std::string& commit) const {
    if (const auto missing = known_missing(commit)) return missing->empty();
    const hub::Listing present = cache_.present_files(commit);
    return !needed_.empty() && std::ranges::all_of(needed_, [&](const std::string& pattern) {
      return present.contains(pattern.substr(0, pattern.find('|')));
    });
  }

  /// Files fetched one by one leave no listing, and then the first pattern is the one that counts.
  [[nodiscard]] bool is_usable(const std::string& commit) const {
    if (commit.empty()) return false;
    if (const auto missing = known_missing(commit)) return missing->empty();
    const auto first = std::span(needed_).first(needed_.empty() ? 0 : 1);
    return !hub::select_files(cache_.present_files(commit), first).empty();
  }

  void download(const std::string& commit) const {
    std::optional<hub::Listing> listing = cache_.listing(commit);
    const bool is_new = !listing;
    if (is_new) listing = hub::Client(repository_, hub::Client::usual_retries()).listing(commit);
    const hub::Listing missing = cache_.missing_files(commit, hub::select_files(*listing, wanted_));
    make_folder(cache_.snapshot(commit));
    if (is_new) cache_.remember_listing(commit, *listing);
    if (!missing.empty()) hub::download_files(repository_, cache_, commit, missing);
  }

  [[nodiscard]] fs::path offline_copy() const {
    const std::optional<std::string> commit = cache_.commit_of(repository_.revision);
    if (commit && is_usable(*commit)) return cache_.snapshot(*commit);
    std::string lack = "is not there";
    if (const auto missing = commit ? known_missing(*commit) : std::nullopt) {
      lack =
          fmt::format("lacks {}{}", missing->begin()->first,
                      missing->size() > 1 ? fmt::format(" and {} more", missing->size() - 1) : "");
    } else if (commit && !needed_.empty()) {
      lack = "lacks " + needed_.front().substr(0, needed_.front().find('|'));
    }
    fail(
        "HF_HUB_OFFLINE allows only the Hugging Face cache in {}, and {} {}. Unset that variable "
        "to download it, or name a folder that holds it{}.",
        cache_.folder().parent_path(), repository_.described(), lack,
        request_.folder_flag.empty() ? "" : " with " + request_.folder_flag);
  }

  const HubRequest& request_;
  hub::Repository repository_;
  hub::CachedRepository cache_;
  std::vector<std::string> wanted_;
  std::vector<std::string> needed_;
};

}  // namespace

fs::path fetch_from_hub(const HubRequest& request) { return Fetch(request).run(); }

std::vector<std::string> list_hub_revisions(const HubRequest& request) {
  const hub::Repository repository = hub::Repository::of(request);
  std::vector<std::string> cached = hub::CachedRepository(repository, request.cache).revisions();
  if (hub::is_offline()) return cached;
  try {
    return hub::Client(repository, 0).revisions();
  } catch (const hub::Interrupted&) {
    throw;
  } catch (const Error&) {
    // Some mirrors lack this route. Any other cause is met again, and reported, by the fetch.
    return cached;
  }
}

std::vector<std::string> tokenizer_files() {
  return {"tokenizer.json|*.model", "tokenizer_config.json", "?special_tokens_map.json"};
}

std::vector<std::string> weight_files() { return {"model.safetensors|model*.safetensors*"}; }

}  // namespace sinew
