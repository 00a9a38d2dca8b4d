#include "base/options.h"
#include "storage/object_store.h"

namespace sinew {

void StoreOptions::describe(Options& options) {
  options.add("endpoint", endpoint,
              "the server of s3:// and obs:// URLs; the default is from AWS_ENDPOINT_URL, the "
              "profile or S3_ENDPOINT");
  options.add("region", region, "the bucket's region");
  options.add("addressing", addressing, "virtual is BUCKET.HOST/KEY, and path is HOST/BUCKET/KEY")
      .one_of({"auto", "virtual", "path"});
  options.add("profile", profile, "the AWS profile that has the credentials and settings");
  options.add("ca_bundle", ca_bundle, "a PEM file of the authorities to trust");
  options.add("verify_ssl", verify_ssl, "false accepts any certificate");
  options.add("connections", connections, "requests under way at once").at_least(1).at_most(128);
  options.add("part_size_mb", part_size_mb, "larger files travel in parts of this many MiB")
      .at_least(5)
      .at_most(4096);
  options.add("retry_s", retry_s, "how long a failing request is tried again").at_least(0);
  options.add("timeout_s", timeout_s, "how long connecting, or a silence, may last").at_least(1);
  options.add("cache_dir", cache_dir,
              "where fetched objects are kept; the default is ~/.cache/sinew/buckets");
}

StoreOptions& store_options() {
  static StoreOptions options;
  return options;
}

}  // namespace sinew
