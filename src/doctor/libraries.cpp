#include <ATen/Version.h>
#include <link.h>
#include <sys/utsname.h>
#include <torch/version.h>

#include <algorithm>
#include <array>

#include "base/system.h"
#include "doctor/stages.h"
#include "kernels/matmul.h"
#include "kernels/simd/loops.h"

namespace sinew::doctor {
namespace {

struct OptionalLibrary {
  /// What follows SINEW_WITH_.
  std::string_view option;
  std::string_view purpose;
  /// How its file's name starts, if its version is worth knowing.
  std::string_view file = {};
};

constexpr auto kOptionalLibraries = std::to_array<OptionalLibrary>({
    {"ONEDNN", "fast bf16 products", "libdnnl.so"},
    {"HIGHWAY", "vector kernels", "libhwy.so"},
    {"ARROW", "LeRobot datasets", "libarrow.so"},
    {"FFMPEG", "video", "libavcodec.so"},
    {"IMAGE_CODECS", "PNG and JPEG"},
    {"ZIP", "ZIP archives"},
    {"TFRECORD", "RLDS datasets"},
    {"MUJOCO", "MuJoCo's simulators", "libmujoco.so"},
    {"SENTENCEPIECE", "SentencePiece tokenizers"},
    {"PCRE2", "tokenizers that split by a pattern"},
    {"YAML", "YAML options"},
    {"CURL", "the Hub", "libcurl.so"},
    {"S3", "buckets"},
});

bool is_left_out(std::string_view option) {
  return std::string_view(SINEW_LEFT_OUT).find(fmt::format(" {} ", option)) !=
         std::string_view::npos;
}

/// Where the loaded library whose name starts so lies, behind all links. Empty if there is none.
fs::path loaded_file(std::string_view start) {
  std::vector<fs::path> files;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
        static_cast<std::vector<fs::path>*>(list)->emplace_back(library->dlpi_name);
        return 0;
      },
      &files);
  const auto found = std::ranges::find_if(
      files, [&](const fs::path& file) { return file.filename().string().starts_with(start); });
  return found == files.end() ? fs::path() : fs::weakly_canonical(*found);
}

Result describe_program() {
  utsname system{};
  uname(&system);
  Json variables = Json::object();
  for (const char* name : {"LD_LIBRARY_PATH", "LD_PRELOAD", "SINEW_DEVICE_PLUGIN"}) {
    if (const std::string value = process_variable(name); !value.empty()) variables[name] = value;
  }
  return {.detail = fmt::format("{} on {} {}, {}", version(), std::string(system.sysname),
                                std::string(system.release), std::string(system.machine)),
          .facts = {{"compiler", __VERSION__}, {"variables", variables}}};
}

Result describe_libtorch() {
  const fs::path folder = loaded_file("libtorch_cpu.so").parent_path();
  return {.detail = fmt::format("{}, from {}", TORCH_VERSION, folder),
          .facts = {{"version", TORCH_VERSION}, {"instructions", at::get_cpu_capability()}}};
}

Result describe_vector_kernels() {
  const kernels::simd::Loops* loops = kernels::simd::loops();
  if (loops == nullptr) return {Status::kSkipped, "there are none for this CPU"};
  return {.detail = fmt::format("{}, {} fast bf16", loops->name,
                                kernels::cpu_has_bf16() ? "with" : "without")};
}

Result describe_optional_libraries() {
  std::vector<std::string> files;
  std::vector<std::string> options;
  std::vector<std::string_view> lacking;
  for (const OptionalLibrary& library : kOptionalLibraries) {
    if (is_left_out(library.option)) {
      lacking.push_back(library.purpose);
      options.push_back(fmt::format("SINEW_WITH_{}", library.option));
    } else if (!library.file.empty() && !loaded_file(library.file).empty()) {
      files.push_back(loaded_file(library.file).filename());
    }
  }
  const Json facts{{"files", files}, {"options_off", options}};
  if (lacking.empty()) {
    return {.detail = fmt::format("all are built in: {}", fmt::join(files, ", ")), .facts = facts};
  }
  return {Status::kWarning, fmt::format("this build lacks {}", fmt::join(lacking, ", ")),
          fmt::format("For what this build lacks, switch on what you need of {}.",
                      fmt::join(options, ", ")),
          facts};
}

}  // namespace

std::function<Result()> if_built_with(std::string_view option, std::function<Result()> run) {
  if (!is_left_out(option)) return run;
  return [detail = fmt::format("this build has SINEW_WITH_{} off", option)] {
    return Result{Status::kSkipped, detail};
  };
}

Checks library_checks() {
  return {{{"starting Sinew", "Sinew"}, {}, describe_program},
          {{"finding LibTorch", "LibTorch"}, {}, describe_libtorch},
          {{"choosing the vector kernels", "vector kernels"},
           {},
           if_built_with("HIGHWAY", describe_vector_kernels)},
          {{"finding the other libraries", "others"}, {}, describe_optional_libraries}};
}

}  // namespace sinew::doctor
