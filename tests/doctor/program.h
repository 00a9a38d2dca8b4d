#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "support/ranks.h"

namespace sinew::test {

/// The variables that give a process the test plug-in. See plugin.cpp.
inline std::vector<std::string> with_plugin(const std::string& faults = "",
                                            const std::string& cards = "Ascend910B3") {
  return {"SINEW_DEVICE_PLUGIN=" SINEW_TEST_PLUGIN, "SINEW_TEST_FAULTS=" + faults,
          "SINEW_TEST_CARDS=" + cards};
}

/// The first stage or row of that name in a report's list of them.
inline Json entry_of(const Json& list, const char* key, std::string_view name) {
  for (const Json& entry : list) {
    if (entry.at(key) == name) return entry;
  }
  fail("There is no {} in {}", name, dump_json(list));
}

inline Json row_of(const Json& report, std::string_view stage, std::string_view row) {
  return entry_of(entry_of(report.at("stages"), "stage", stage).at("rows"), "name", row);
}

}  // namespace sinew::test
