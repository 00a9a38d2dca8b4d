#include "formats/tensorboard.h"

#include <set>

#include "formats/tfrecord.h"
#include "support/support.h"

namespace sinew::test {
namespace {

/// Each event without its wall time, in the order in which TensorBoard reads them.
std::vector<std::string> events_in(const fs::path& folder) {
  std::vector<std::string> events;
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    TfRecordReader reader(path);
    while (const auto record = reader.next()) events.emplace_back(record->data.substr(9));
  }
  return events;
}

TEST(EventWriter, AResumedRunDropsAbandonedStepsAndARecordThatWasCutShort) {
  using namespace std::string_literals;
  const TemporaryFolder folder;
  EventWriter first(folder.path(), 1);
  for (const int step : {200, 400}) first.add_scalars(step, {{"loss", 1.5}});
  append_to_file(fs::directory_iterator(folder.path())->path(), "\x20\x00\x00"s);
  EventWriter(folder.path(), 401).add_scalars(600, {{"loss", 1}});
  EXPECT_EQ(events_in(folder.path()).size(), 7);

  EventWriter(folder.path(), 201).add_scalars(400, {{"loss", -2}});
  // As TensorBoard's own classes serialise them, but that they leave out a step of 0.
  const std::string version = "\x10\x00\x1a\rbrain.Event:2"s;
  const std::vector expected{version,
                             "\x10\x01:\x02\x08\x01"s,
                             "\x10\xc8\x01*\r\n\x0b\n\x04loss\x15\x00\x00\xc0?"s,
                             version,
                             version,
                             "\x10\xc9\x01:\x02\x08\x01"s,
                             "\x10\x90\x03*\r\n\x0b\n\x04loss\x15\x00\x00\x00\xc0"s};
  EXPECT_EQ(events_in(folder.path()), expected);
}

TEST(EventWriter, AFullFileIsFollowedByAnother) {
  const TemporaryFolder folder;
  EventWriter writer(folder.path(), 1);
  writer.add_scalars(1, {{std::string(4'000'000, 'x'), 0}});
  for (const int step : {2, 3}) writer.add_scalars(step, {{"loss", 0}});
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
  const std::vector<std::string> events = events_in(folder.path());
  ASSERT_EQ(events.size(), 6);
  EXPECT_EQ(events[3], events[0]);
}

}  // namespace
}  // namespace sinew::test
