sinew_library(policies
  SOURCES
    adapter.cpp checkpoint_folder.cpp embedded_statistics.cpp
    common_config.cpp ensemble.cpp inputs.cpp normalizer.cpp planner.cpp policy_features.cpp processors.cpp
    registry.cpp robots.cpp stored_weights.cpp weight_file.cpp
    adapted_policy.cpp lora.cpp merge.cpp module_tree.cpp name_pattern.cpp peft_options.cpp
    pi05/openpi.cpp pi05/pictures.cpp
    act/attention.cpp act/config.cpp act/model.cpp act/plan.cpp act/policy.cpp act/transformer.cpp
    pi05/config.cpp pi05/model.cpp pi05/plan.cpp pi05/policy.cpp pi05/prompt.cpp pi05/sizes.cpp
    digest.cpp feature_cache.cpp feature_files.cpp flow.cpp prefix.cpp prefix_encoder.cpp
    greeting.cpp real_time.cpp
    smolvla/aloha.cpp smolvla/backbone.cpp smolvla/config.cpp smolvla/expert.cpp smolvla/model.cpp
    smolvla/plan.cpp smolvla/policy.cpp
    diffusion/config.cpp diffusion/convolution.cpp diffusion/encoder.cpp
    diffusion/noise_schedule.cpp diffusion/plan.cpp diffusion/policy.cpp diffusion/unet.cpp
    openvla/action_tokens.cpp openvla/config.cpp openvla/decoding.cpp openvla/layout.cpp
    openvla/model.cpp openvla/oft.cpp openvla/pictures.cpp openvla/plan.cpp openvla/policy.cpp
    openvla/prompt.cpp openvla/sequence.cpp openvla/sizes.cpp openvla/statistics.cpp
    openvla/oft_files.cpp openvla/prismatic.cpp openvla/robot.cpp
    mlp/actor_file.cpp mlp/config.cpp mlp/interface.cpp mlp/moments.cpp mlp/plan.cpp mlp/policy.cpp
    mlp/c_header.cpp mlp/rsl_rl.cpp mlp/saved.cpp
  USES formats layers storage)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(sinew_policies SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
