#include "doctor/stages.h"

namespace sinew::doctor {

Json Request::to_json() const {
  return {{"stage", static_cast<int>(stage)}, {"device", device},
          {"local_rank", local_rank},         {"precisions", precisions},
          {"stops_early", stops_early},       {"threads", threads},
          {"speedups_off", speedups_off},     {"scratch", scratch},
          {"output_dir", output_dir},         {"hub_repo", hub_repo},
          {"bucket_url", bucket_url},         {"store", store}};
}

Request Request::from_json(const Json& values) {
  return {.stage = static_cast<Stage>(values.at("stage").get<int>()),
          .device = values.at("device"),
          .local_rank = values.at("local_rank"),
          .precisions = values.at("precisions"),
          .stops_early = values.at("stops_early"),
          .threads = values.at("threads"),
          .speedups_off = values.at("speedups_off"),
          .scratch = values.at("scratch"),
          .output_dir = values.at("output_dir"),
          .hub_repo = values.at("hub_repo"),
          .bucket_url = values.at("bucket_url"),
          .store = values.at("store")};
}

Checks checks_of(const Request& request) {
  switch (request.stage) {
    case Stage::kLibraries:
      return library_checks();
    case Stage::kDrivers:
      return driver_checks();
    case Stage::kDevice:
      return device_checks(request);
    case Stage::kRanks:
      return rank_checks(request);
    case Stage::kVideo:
      return video_checks(request);
    case Stage::kRendering:
      return rendering_checks();
    case Stage::kMachine:
      return machine_checks(request);
    case Stage::kNetwork:
      return network_checks(request);
  }
  return {};
}

}  // namespace sinew::doctor
