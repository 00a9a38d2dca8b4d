// Turns `sinew sync` into `sinew-sync`, where that lies beside the program, before the libraries'
// constructors have run. Only the C library may be used that early.

#include <unistd.h>

#include <array>
#include <climits>
#include <cstring>
#include <string_view>

namespace {

void hand_over_sync(int count, char** arguments, char** variables) {
  constexpr std::string_view kProgram = "sinew-sync";
  if (count < 2 || std::strcmp(arguments[1], "sync") != 0) return;
  std::array<char, PATH_MAX> path{};
  if (readlink("/proc/self/exe", path.data(), path.size() - kProgram.size() - 1) <= 0) return;
  std::memcpy(std::strrchr(path.data(), '/') + 1, kProgram.data(), kProgram.size() + 1);
  execve(path.data(), arguments + 1, variables);
}

[[gnu::section(".preinit_array"), gnu::used]] constexpr auto kHandOverSync = hand_over_sync;

}  // namespace
