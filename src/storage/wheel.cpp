#include "storage/wheel.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/file_lock.h"
#include "base/log.h"
#include "formats/zip.h"
#include "storage/checksum.h"
#include "storage/hub_cache.h"

namespace sinew {
namespace {

using Command = std::vector<std::string>;

enum class Output : unsigned char { kHidden, kToLog };

/// Runs a program on the PATH, with no shell and with nothing on stdout, where results go.
bool succeeds(Command command, Output output) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  if (output == Output::kHidden) {
    posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  }
  posix_spawn_file_actions_adddup2(&streams, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words.front(), &streams, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  if (error != 0) return false;
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return false;
  }
  return status == 0;
}

Command joined(Command command, const Command& more) {
  command.insert(command.end(), more.begin(), more.end());
  return command;
}

Command find_pip(const std::string& requirement) {
  for (const Command& pip : {Command{"pip3"}, Command{"pip"}, Command{"python3", "-m", "pip"}}) {
    if (succeeds(joined(pip, {"--version"}), Output::kHidden)) return pip;
  }
  fail(
      "Files of the Python package {} are needed, and there is no pip on the PATH to download "
      "them with. Install pip (on Debian and Ubuntu, python3-pip).",
      requirement);
}

/// A folder for unfinished work. Its name is fixed, so that what a killed process left goes too.
struct Workbench {
  explicit Workbench(fs::path folder) : path(std::move(folder)) {
    fs::remove_all(path);
    make_folder(path);
  }
  ~Workbench() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;

  fs::path path;
};

fs::path download_wheel(const WheelRequest& request, const fs::path& folder) {
  const std::string requirement = request.package + "==" + request.version;
  const Command pip = find_pip(requirement);
  log::info("Downloading {} with pip. This is done once.", requirement);
  // A source package would be built, which runs its code.
  const Command download{"download",
                         "--no-deps",
                         "--only-binary=:all:",
                         "--ignore-requires-python",
                         "--disable-pip-version-check",
                         "--dest=" + folder.string(),
                         requirement};
  if (succeeds(joined(pip, download), Output::kToLog)) {
    for (const fs::path& file : fs::directory_iterator(folder)) {
      if (file.extension() == ".whl") return file;
    }
  }
  fail("pip could not download {}; its reason is above. Check the network and `pip config list`.",
       requirement);
}

void verify_wheel(const WheelRequest& request, const fs::path& wheel) {
  Checksum checksum(Checksum::Kind::kSha256);
  checksum.add(MappedFile(wheel).bytes());
  const std::string found = checksum.finish();
  if (found == request.sha256) return;
  fail(
      "{} arrived with the SHA-256 {}, not its publisher's {}, and was discarded. Run `pip cache "
      "purge`, and check the index in `pip config list`.",
      wheel.filename(), found, request.sha256);
}

void unpack_wheel(const WheelRequest& request, const fs::path& wheel, const fs::path& into) {
  const ZipFile archive(wheel);
  for (const std::string& name : archive.names()) {
    const auto holds_it = [&](const std::string& folder) { return name.starts_with(folder + "/"); };
    if (std::ranges::none_of(request.folders, holds_it)) continue;
    write_file(path_inside(into, name, wheel), archive.read(name, std::size_t{1} << 30U),
               Durability::kProcess);
  }
}

}  // namespace

fs::path fetch_from_wheel(const WheelRequest& request) {
  const fs::path wheels = user_cache_folder() / "sinew" / "wheels";
  const std::string name = request.package + "-" + request.version;
  fs::path folder = wheels / name;
  const auto is_there = [&] {
    std::error_code ignored;
    return std::ranges::all_of(request.folders, [&](const std::string& part) {
      return fs::is_directory(folder / part, ignored);
    });
  };
  if (is_there()) return folder;

  make_folder(wheels);
  const FileLock lock(wheels / (name + ".lock"));
  if (!lock.try_lock()) {
    log::info("Waiting for another process to download {}.", name);
    lock.lock();
  }
  if (is_there()) return folder;

  const Workbench bench(wheels / (name + ".incomplete"));
  const fs::path wheel = download_wheel(request, bench.path);
  verify_wheel(request, wheel);
  AtomicFolder unpacked(bench.path / name);
  unpack_wheel(request, wheel, unpacked.temporary_path());
  unpacked.commit();
  fs::remove_all(folder);
  fs::rename(bench.path / name, folder);
  return folder;
}

}  // namespace sinew
