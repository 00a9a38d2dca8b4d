# pi0.5 on the four LIBERO suites, with the settings behind LeRobot's published scores:
# 6,000 steps of 256 samples, on eight 80 GB cards.
job_name: pi05_libero
dataset:
  repo_id: HuggingFaceVLA/libero
policy:
  type: pi05
  pretrained_path: lerobot/pi05_libero_base
  normalization_mapping: {ACTION: MEAN_STD, STATE: MEAN_STD, VISUAL: IDENTITY}
  empty_cameras: 1
  n_action_steps: 10
  gradient_checkpointing: true
steps: 6000
global_batch_size: 256
# The most that a card takes at once. Fewer cards accumulate.
batch_size: 32
parallel: zero2
log_freq: 50
save_freq: 1000
env:
  type: libero
  task: libero_spatial,libero_object,libero_goal,libero_10
env_eval_freq: 6000
eval:
  n_episodes: 10
