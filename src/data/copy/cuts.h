#pragma once

#include <vector>

#include "data/copy/copy.h"
#include "data/writer.h"
#include "formats/video.h"
#include "formats/video_reader.h"

namespace sinew {

/// How one episode's video gets into a copy.
struct VideoCut {
  /// Without a video if the episode must be encoded again.
  StoredFeature stored;
  /// The frames whose packets are copied: the episode's, and those that decoding it needs.
  FrameRange piece;
};

/// A cut for each of the selection's episodes. Warns of those that must be encoded again, and why.
std::vector<VideoCut> plan_cuts(const Selection& selection, const Feature& camera);

/// For such an episode: its own codec if that can be written, at a quality that loses little.
VideoSettings reencoding_settings(const CopySource& source, const Feature& camera,
                                  const Episode& episode, const WriterSettings& writer);

}  // namespace sinew
