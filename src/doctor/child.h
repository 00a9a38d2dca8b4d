#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "doctor/stages.h"

namespace sinew::doctor {

/// A program calls this first in `main`, with all that follows its name. It returns the exit status
/// if this process was started for a stage. Otherwise it notes that the program can be.
std::optional<int> serve_if_child(std::span<const std::string> arguments);

/// Whether `serve_if_child` has been called.
bool has_children();

/// The whole command line of a process that is to be `serve_as_rank`.
std::vector<std::string> rank_command(const Request& request);

/// One finding for each check. They run in a fresh copy of this program, which is killed when one
/// takes longer than `timeout_s`; another copy goes on after one that crashed or hung. Without
/// `has_children` they run in this process, unprotected. Fails if `stop_requested`.
Findings run_stage(const Request& request, double timeout_s);

}  // namespace sinew::doctor
