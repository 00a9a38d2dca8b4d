#pragma once

#include <optional>
#include <string>

#include "device/placement.h"
#include "layers/parameters.h"

namespace sinew {

/// What a device can multiply in with instructions made for it.
struct Arithmetic {
  /// As in a sentence: "this CPU", or a card's name.
  std::string device;
  bool is_cpu = true;
  bool has_bf16 = false;
  bool has_fp16 = false;

  static Arithmetic of(c10::Device device);
};

struct PrecisionChoice {
  Precision precision;
  /// A sentence for the log.
  std::string explanation;
  bool is_emulated = false;
};

/// The precision that was `requested`, or else the faster of fp32 and bf16 for this model. Fails,
/// with the remedy, if the device or the use rules it out.
PrecisionChoice choose_precision(std::optional<Precision> requested, const Arithmetic& arithmetic,
                                 const ParameterSet& parameters, WeightUse use);

/// Gives `parameters`, which have their device, the precision that `--precision` asks for, and logs
/// it. Without `start_runtime` they keep the precision that they have.
void place_in_precision(ParameterSet& parameters, WeightUse use);

}  // namespace sinew
