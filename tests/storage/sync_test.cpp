#include "storage/sync.h"

#include <thread>

#include "storage/bucket_copy.h"
#include "storage/bucket_files.h"
#include "storage/mirror_files.h"

namespace sinew::test {
namespace {

using Names = std::vector<std::string>;

class Syncing : public WithBucket {
 protected:
  void write(const std::string& name, const std::string& bytes) const { (void)file(name, bytes); }
  Names up(const SyncOptions& options = {}) {
    return sync_up(folder_ / "in", url("p"), options).sent;
  }
  Names down(const SyncOptions& options = {}) {
    return sync_down(url("p"), folder_ / "out", options).sent;
  }
  void forget() const { fs::remove_all(cache_); }

  void write_run() const {
    for (const std::string step : {"000010", "000020", "000030"}) {
      const std::string checkpoint = "in/checkpoints/" + step;
      write(checkpoint + "/pretrained_model/config.json", step);
      write(checkpoint + "/training_state/optimizer", step);
      if (step != "000030") write(checkpoint + "/checkpoint.json", step);
    }
    write("in/checkpoints/.000040.1-1.tmp/half", "");
    fs::create_directory_symlink("000010", folder_ / "in/checkpoints/last");
  }

  /// MinIO stores no such keys, so the proxy lists them.
  void list_only(const Names& keys) {
    std::string page;
    for (const std::string& key : keys) {
      page += fmt::format("<Contents><Key>{}</Key><Size>1</Size></Contents>", key);
    }
    bucket_.set_faults([page](const ProxiedRequest&) {
      return Fault{Fault::Kind::kReply, 200, "",
                   "<ListBucketResult>" + page + "</ListBucketResult>"};
    });
  }

  fs::path cache_ = store_options().cache_dir = folder_ / "cache";
};

TEST_F(Syncing, CopiesOnlyWhatDiffersAndDeletesNothing) {
  write("in/a", "one");
  write("in/deep/数据 b+", "two");
  write("in/large", some_bytes(6 * kMebibyte));
  const Names all{"a", "deep/数据 b+", "large"};
  EXPECT_EQ(up({.dry_run = true}), all);
  EXPECT_EQ(bucket_.keys(), Names());
  EXPECT_EQ(up(), all);
  EXPECT_EQ(down({.dry_run = true}), all);
  EXPECT_FALSE(fs::exists(folder_ / "out"));
  EXPECT_EQ(down(), all);
  EXPECT_EQ(read_file(folder_ / "out/deep/数据 b+"), "two");

  const std::int64_t heads = count("HEAD", "");
  EXPECT_EQ(up(), Names());
  EXPECT_EQ(down(), Names());
  EXPECT_EQ(count("HEAD", ""), heads);
  forget();
  store_options().part_size_mb = 8;
  EXPECT_EQ(up(), Names());
  EXPECT_EQ(down(), Names());

  // With its size and time as they were.
  const auto time = fs::last_write_time(folder_ / "in/a");
  write("in/a", "uno");
  fs::last_write_time(folder_ / "in/a", time);
  fs::remove(folder_ / "in/large");
  write("out/mine", "");
  EXPECT_EQ(up(), Names{"a"});
  EXPECT_EQ(down(), Names{"a"});
  EXPECT_EQ(read_file(folder_ / "out/a"), "uno");
  EXPECT_EQ(bucket_.keys().size(), 3);
  EXPECT_TRUE(fs::exists(folder_ / "out/mine"));
}

TEST_F(Syncing, KnowsAnothersObjectsByTheirMd5AndSkipsFolderMarkers) {
  put_foreign("p/a", "one");
  put_foreign("p/empty/", "");
  put_foreign("p2/beside", "");
  write("in/a", "one");
  EXPECT_EQ(up(), Names());
  write("out/a", "uno");
  EXPECT_EQ(down(), Names{"a"});
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "out"), {}), 1);
  EXPECT_TRUE(fails_with([&] { sync_down(url("p/no"), folder_ / "out"); }, {"no file or folder"}));
}

TEST_F(Syncing, RefusesAKeyThatWouldLeaveTheFolderBeforeWritingAnything) {
  make_folder(folder_ / "out");
  fs::create_directory_symlink(folder_.path(), folder_ / "out/link");
  for (const std::string key : {"p/../escaped", "p//escaped", "p/link/escaped", "p/fine/x"}) {
    list_only({key, "p/fine"});
    EXPECT_TRUE(fails_with([&] { down(); }, {"refused", key == "p/fine/x" ? "p/fine" : key}));
  }
  EXPECT_FALSE(fs::exists(folder_ / "escaped"));
  EXPECT_FALSE(fs::exists(folder_ / "out/fine"));
}

TEST_F(Syncing, ARunKeepsItsLinksAndAMarkerComesAfterItsFiles) {
  write_run();
  EXPECT_EQ(up().size(), 8);
  down();
  EXPECT_EQ(fs::read_symlink(folder_ / "out/checkpoints/last"), "000010");
  EXPECT_FALSE(fs::exists(folder_ / "out/checkpoints/links.json"));

  write("in/checkpoints/000020/training_state/optimizer", "other");
  const std::size_t before = bucket_.requests().size();
  up();
  Names changes;
  for (const ProxiedRequest& request : bucket_.requests() | std::views::drop(before)) {
    if (request.method != "PUT" && request.method != "DELETE") continue;
    changes.push_back(request.method + request.target.substr(request.target.rfind('/')));
  }
  EXPECT_EQ(changes, (Names{"DELETE/checkpoint.json", "PUT/optimizer", "PUT/checkpoint.json"}));
}

TEST_F(Syncing, ARunWithoutMarkersKeepsItsLinkToo) {
  const std::string config = "checkpoints/last/pretrained_model/config.json";
  write("in/checkpoints/000010/pretrained_model/config.json", "000010");
  write("in/checkpoints/000020/pretrained_model/config.json", "000020");
  fs::create_directory_symlink("000010", folder_ / "in/checkpoints/last");
  up();
  down();
  EXPECT_EQ(read_file(folder_ / "out" / config), "000010");
  EXPECT_EQ(read_file(fetch_if_in_bucket(bucket_.url("p/" + config), "")), "000010");

  // One that has lost its marker does not count.
  write("in/checkpoints/000010/checkpoint.json", "");
  up();
  bucket_.store().remove("p/checkpoints/000010/checkpoint.json");
  EXPECT_TRUE(fails_with([&] { fetch_if_in_bucket(bucket_.url("p/" + config), ""); },
                         {"no file or folder"}));
}

TEST_F(Syncing, ACopyResolvesLastAndFetchesOnlyWhatIsAskedFor) {
  write_run();
  up();
  const std::string config = "checkpoints/last/pretrained_model/config.json";
  const fs::path run = BucketCopy(bucket_.url("p"), "").fetch({config});
  EXPECT_EQ(read_file(run / config), "000010");
  EXPECT_EQ(count("GET", "/checkpoints/0"), 1);
  EXPECT_EQ(url_or_path(run / config),
            bucket_.url("p/checkpoints/000010/pretrained_model/config.json"));
  EXPECT_EQ(url_or_path(folder_ / "in"), folder_ / "in");
  bucket_.store().remove("p/checkpoints/links.json");
  EXPECT_EQ(read_file(fetch_if_in_bucket(bucket_.url("p/" + config), "")), "000020");
  EXPECT_TRUE(fails_with([&] { BucketCopy(bucket_.url("p/checkpoints/best"), "--flag"); },
                         {"--flag", "no file or folder"}));
}

TEST_F(Syncing, ACopyIsFetchedOnceAndFollowsTheBucket) {
  for (const char* name : {"in/same", "in/changed", "in/unasked", "in/gone/file"})
    write(name, "old");
  up();
  {
    const auto fetch = [&] { fetch_if_in_bucket(bucket_.url("p"), ""); };
    const std::array fetchers{std::jthread(fetch), std::jthread(fetch), std::jthread(fetch)};
  }
  EXPECT_EQ(count("GET", "/p/"), 4);
  for (const char* key : {"p/changed", "p/unasked"}) bucket_.store().put_text(key, "new");
  bucket_.store().remove("p/gone/file");
  const fs::path copy = BucketCopy(bucket_.url("p"), "").fetch({"same", "changed"});
  EXPECT_EQ(count("GET", "/p/"), 5);
  EXPECT_EQ(read_file(copy / "changed"), "new");
  EXPECT_FALSE(fs::exists(copy / "gone"));
  EXPECT_FALSE(fs::exists(copy / "unasked"));
  write_file(copy / "same", "bad");
  EXPECT_EQ(read_file(fetch_if_in_bucket(bucket_.url("p"), "") / "same"), "old");
}

/// Seems to get further whenever it is asked. A pass lasts `pass_time`, and then may fail.
class SlowUploader final : public Uploader {
 public:
  SlowUploader(std::chrono::milliseconds pass_time, bool fails)
      : pass_time_(pass_time), fails_(fails) {}

  bool send_changes(const std::stop_token& stop) override {
    std::this_thread::sleep_for(pass_time_);
    if (fails_ || stop.stop_requested()) throw StoreError(StoreFault::kBusy, "It is busy.");
    return true;
  }
  [[nodiscard]] std::int64_t sent_bytes() const override { return ++bytes_; }

 private:
  std::chrono::milliseconds pass_time_;
  bool fails_;
  mutable std::atomic<std::int64_t> bytes_ = 0;
};

TEST_F(Syncing, AFinalSyncGoesOnWhileItAdvancesButNotInCircles) {
  const auto finish = [](int pass_ms, bool fails) {
    return Mirror(std::make_unique<SlowUploader>(std::chrono::milliseconds(pass_ms), fails),
                  "there", 60)
        .finish(0.1);
  };
  EXPECT_EQ(finish(300, false), std::nullopt);
  EXPECT_EQ(finish(0, true), "It is busy.");

  write("in/a", "one");
  FolderUploader uploader({.folder = folder_ / "in", .url = url("p")});
  uploader.send_changes({});
  EXPECT_EQ(uploader.sent_bytes(), 3);
}

}  // namespace
}  // namespace sinew::test
