#include "api/sinew.h"
#include "storage/mock_hub.h"
#include "support/ranks.h"
#include "support/s3.h"
#include "support/tiny_pi05.h"

namespace sinew::test {
namespace {

TEST(EmbeddedSource, MayBeAHubName) {
  const TinyCheckpoint checkpoint;
  MockHub hub;
  hub.publish(MockHub::files_of(checkpoint.path()));
  EXPECT_EQ(v1::Policy("me/policy").type(), "pi05");
}

TEST(EmbeddedSource, MayBeABucketThatTheFlagsLeadTo) {
  const TinyCheckpoint checkpoint;
  const TestBucket bucket;
  const TemporaryFolder cache;
  ASSERT_EQ(run_sinew({"sync", checkpoint.path(), bucket.url("policy")}).status, 0);
  const v1::Policy policy(bucket.url("policy"), {"--remote.endpoint=" + bucket.endpoint(),
                                                 "--remote.cache_dir=" + cache.path().string()});
  EXPECT_EQ(policy.type(), "pi05");
  EXPECT_FALSE(fs::is_empty(cache.path()));
}

}  // namespace
}  // namespace sinew::test
