sinew_library(data
  SOURCES augmentation.cpp check.cpp convert.cpp dataset.cpp dataset_view.cpp fingerprint.cpp
          frame_cache.cpp frame_tensors.cpp loader.cpp mixture.cpp mixture_options.cpp
          mixture_summary.cpp open.cpp options.cpp picture_edits.cpp reader_caches.cpp
          sample_order.cpp statistics.cpp streamed_statistics.cpp writer.cpp
          crop_and_jitter.cpp edit.cpp
          copy/copy.cpp copy/cuts.cpp copy/plan.cpp copy/read_back.cpp copy/schema.cpp
          copy/source.cpp copy/tasks.cpp
          lerobot/download.cpp lerobot/episode_details.cpp
          lerobot/frame_table.cpp lerobot/layout.cpp lerobot/metadata.cpp lerobot/packer.cpp
          lerobot/reader.cpp lerobot/video_camera.cpp lerobot/video_track.cpp
          rlds/episode_list.cpp rlds/folder.cpp rlds/gripper.cpp rlds/index_part.cpp
          rlds/mapping.cpp rlds/reader.cpp rlds/schema.cpp rlds/split_index.cpp rlds/step_rows.cpp
          rlds/transform.cpp
  USES formats storage)
