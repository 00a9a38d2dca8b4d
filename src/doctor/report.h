#pragma once

#include <span>
#include <string>
#include <vector>

#include "doctor/stages.h"

namespace sinew::doctor {

/// One stage as it went.
struct Section {
  Request request;
  Findings findings;
  double seconds = 0;
};

// None of the texts below holds a secret.

/// Its heading, and a line for each row of checks.
std::string format_section(const Section& section);

/// The verdict, and what to try next.
std::string format_verdict(std::span<const Section> sections);

/// All of the above for programs and bug reports. docs/doctor.md has the format.
std::string format_json(std::span<const Section> sections);

/// Whether a device's section shows that it can both infer and train, or another has no failure.
bool is_sound(const Section& section);

}  // namespace sinew::doctor
