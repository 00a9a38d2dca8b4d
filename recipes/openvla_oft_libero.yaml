# OpenVLA-OFT on one LIBERO suite, with the settings behind its published scores: LoRA, two cameras,
# the state, and chunks of eight. For another suite, change dataset.root and env.task.
job_name: openvla_oft_libero
dataset:
  # One of OpenVLA's modified LIBERO sets, in RLDS.
  root: datasets/libero_spatial_no_noops
policy:
  type: openvla
  pretrained_path: openvla/openvla-7b
  variant: oft
  chunk_size: 8
  num_images_in_input: 2
  use_proprio: true
  optimizer_lr: 5.0e-4
  scheduler_type: step_decay
  scheduler_decay_steps: 100000
  scheduler_decay_lr: 5.0e-5
  image_aug: true
  gradient_checkpointing: true
peft:
  method_type: LORA
  r: 32
  lora_alpha: 16
steps: 150000
global_batch_size: 64
batch_size: 8
save_freq: 10000
env:
  type: libero
  task: libero_spatial
env_eval_freq: 50000
eval:
  n_episodes: 50
