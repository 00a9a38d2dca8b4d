#pragma once

#include <cstddef>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

/// The fuzz targets. libFuzzer and the ordinary tests call the same functions.
namespace sinew::fuzz {

using Inputs = std::vector<std::string>;

struct Target {
  std::string_view name;
  /// Gives any bytes to a parser. It may return or throw an `Error`: all else is a finding. It must
  /// open no connection, and no path that the bytes name.
  void (*run)(std::string_view input);
  /// Inputs that `run` accepts, from which mutation starts.
  Inputs (*seeds)();
  /// Keys and marks of the format that the seeds may lack.
  std::vector<std::string_view> words;
};

std::span<const Target> all_targets();

std::vector<Target> tensor_targets();
std::vector<Target> text_targets();
std::vector<Target> dataset_targets();
std::vector<Target> codec_targets();
std::vector<Target> simulator_targets();
std::vector<Target> request_targets();

/// An input may hold several parts, such as the files of a folder, between which this mark stands.
/// The target adds the lengths and checksums, which mutation would never get right.
inline constexpr std::string_view kPartMark = "\n-- part --\n";

/// Empty ones are added until there are `at_least`.
std::vector<std::string_view> split_parts(std::string_view input, std::size_t at_least = 1);
std::string join_parts(const std::vector<std::string>& parts);

/// A path in a folder that lasts as long as the process.
fs::path scratch(const fs::path& name);
/// Writes a file there, and returns its path.
fs::path scratch_file(const fs::path& name, std::string_view bytes);

std::string fixture_bytes(const fs::path& relative);
/// A JSON fixture on one line.
std::string fixture_json(const fs::path& relative);

/// A parser's promise. Breaking it is a finding.
void require(bool holds, std::string_view promise,
             std::source_location where = std::source_location::current());

}  // namespace sinew::fuzz
