// The program sinew-fuzz:
//
//     sinew-fuzz                                    lists the targets
//     sinew-fuzz --TARGET [FLAGS] CORPUS            adds the seeds to that folder, and fuzzes
//     sinew-fuzz --TARGET [FLAGS] FILE...           runs those inputs
//
// FLAGS are libFuzzer's, which passes over arguments with two dashes.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "fuzz/mutation.h"

namespace sinew::fuzz {
namespace {

const Target* chosen = nullptr;

void choose_target(std::span<char*> arguments) {
  const std::span<const Target> targets = all_targets();
  const std::string_view flag = arguments.size() > 1 ? arguments[1] : "";
  const auto named = std::ranges::find_if(
      targets, [&](const Target& target) { return flag == fmt::format("--{}", target.name); });
  if (named == targets.end()) {
    for (const Target& target : targets) fmt::print("{}\n", target.name);
    std::exit(flag.empty() ? 0 : 2);
  }
  chosen = &*named;
  log::set_sink([](log::Level, std::string_view) {});
  if (const fs::path corpus = arguments.back(); fs::is_directory(corpus)) {
    int number = 0;
    for (const std::string& seed : chosen->seeds()) {
      write_file(corpus / fmt::format("seed-{}", number++), seed, Durability::kProcess);
    }
  }
}

}  // namespace
}  // namespace sinew::fuzz

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): others chose the names.
extern "C" {

std::size_t LLVMFuzzerMutate(char* bytes, std::size_t size, std::size_t most);
void __asan_poison_memory_region(const volatile void* start, std::size_t size);
void* __real_mmap(void* start, std::size_t size, int access, int flags, int file, off_t offset);

int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  sinew::fuzz::choose_target(std::span(*arguments, *count));
  return 0;
}

int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  try {
    sinew::fuzz::chosen->run({bytes, size});
  } catch (const sinew::Error& error) {
    sinew::fuzz::require(*error.what() != '\0', "an error has a message");
  }
  return 0;
}

std::size_t LLVMFuzzerCustomMutator(char* bytes, std::size_t size, std::size_t most,
                                    unsigned seed) {
  sinew::Random random(seed, "mutation");
  const auto mutate_bytes = [most](std::string& text) {
    constexpr std::size_t kMostAdded = 64;
    const std::size_t length = std::min(text.size(), most);
    text.resize(std::min(length + kMostAdded, most));
    text.resize(LLVMFuzzerMutate(text.data(), length, text.size()));
  };
  return sinew::fuzz::mutated({bytes, size}, *sinew::fuzz::chosen, random, mutate_bytes)
      .copy(bytes, most);
}

/// Most files are mapped. The sanitizer would allow reading on to the end of the last page.
void* __wrap_mmap(void* start, std::size_t size, int access, int flags, int file, off_t offset) {
  void* mapped = __real_mmap(start, size, access, flags, file, offset);
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  if (mapped != MAP_FAILED && file >= 0 && size % page != 0) {
    __asan_poison_memory_region(static_cast<char*>(mapped) + size, page - (size % page));
  }
  return mapped;
}
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
