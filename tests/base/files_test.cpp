#include "base/files.h"

#include <iterator>

#include "support/support.h"

namespace sinew::test {
namespace {

std::ptrdiff_t count_entries(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

TEST(Files, AnAbandonedWriteLeavesTheOldFileAndNothingElse) {
  const TemporaryFolder folder;
  write_file(folder / "a", "old");
  AtomicFile(folder / "a").write("new");
  EXPECT_EQ(read_file(folder / "a"), "old");
  EXPECT_EQ(count_entries(folder.path()), 1);
}

TEST(Files, AFolderAppearsWholeAndReplacesTheOldOne) {
  const TemporaryFolder folder;
  write_file(folder / "a/old", "1");
  {
    AtomicFolder next(folder / "a/");
    write_file(next.temporary_path() / "new", "2");
    EXPECT_FALSE(fs::exists(folder / "a/new"));
    next.commit();
  }
  EXPECT_EQ(read_file(folder / "a/new"), "2");
  EXPECT_EQ(count_entries(folder / "a"), 1);
  EXPECT_EQ(count_entries(folder.path()), 1);
}

TEST(Files, PathsMayNotLeaveTheirFolder) {
  EXPECT_EQ(path_inside("root", "a/../b", "info"), "root/b");
  for (const char* path : {"/etc/hosts", "..", "../root/a", "a/../../b", ""}) {
    EXPECT_TRUE(fails_with([&] { path_inside("root", path, "info"); }, {"info", "leaves"})) << path;
  }
}

TEST(Files, AnAtomicFolderFillsALinkedOneAndRefusesTheCurrentOne) {
  const TemporaryFolder folder;
  make_folder(folder / "disk");
  fs::create_directory_symlink("disk", folder / "link");
  const fs::path before = fs::current_path();
  fs::current_path(folder / "disk");
  EXPECT_TRUE(fails_with([] { const AtomicFolder here("."); }, {"current folder", "inside it"}));
  fs::current_path(before);

  AtomicFolder linked(folder / "link");
  write_file(linked.temporary_path() / "a", "1");
  linked.commit();
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(read_file(folder / "disk/a"), "1");
}

TEST(Files, FailuresNameTheirCause) {
  const TemporaryFolder folder;
  EXPECT_TRUE(fails_with([] { append_to_file("/dev/full", "x"); }, {"/dev/full", "disk is full"}));
  EXPECT_TRUE(fails_with([&] { read_file(folder / "none"); }, {"none does not exist"}));
  EXPECT_TRUE(fails_with([&] { read_file(folder.path()); }, {"a folder"}));
  require_new_folder(folder.path(), "--out");
  write_file(folder / "a", "12345");
  EXPECT_TRUE(fails_with([&] { read_file(folder / "a", 4); }, {"limit"}));
  EXPECT_TRUE(fails_with([&] { require_new_folder(folder.path(), "--out"); }, {"exists", "--out"}));
  EXPECT_TRUE(fails_with([&] { require_new_folder(folder / "none/..", "--out"); }, {"climbs"}));
  require_new_folder(folder / ".." / folder.path().filename() / "new", "--out");
}

}  // namespace
}  // namespace sinew::test
