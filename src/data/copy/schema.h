#pragma once

#include <span>

#include "data/copy/copy.h"
#include "data/writer.h"

namespace sinew {

/// Where timestamps that are not frame / fps go.
inline constexpr const char* kRecordedTimestamp = "recorded_timestamp";

/// What the frames of a copy hold, beside the index columns.
struct CopySchema {
  /// With the numbers and the colour cameras.
  WriterSettings writer;
  /// As `CopySource::carried`.
  Features carried;
};

/// Fails, saying how they differ and what to do, unless the sources can form one dataset.
CopySchema common_schema(std::span<const Selection> selections, const CopySettings& settings);

/// Adds to the finished dataset in `folder` what the sources say about themselves and the writer
/// does not know: their own entries in info.json, and the files that explain their columns.
void inherit_descriptions(std::span<const Selection> selections, const CopySchema& schema,
                          const fs::path& folder);

}  // namespace sinew
