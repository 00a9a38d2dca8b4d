# OpenVLA-7B on one LIBERO suite, with LoRA as in OpenVLA's own script. For another suite, change
# dataset.root and env.task.
job_name: openvla_libero_lora
dataset:
  # One of OpenVLA's modified LIBERO sets, in RLDS.
  root: datasets/libero_spatial_no_noops
policy:
  type: openvla
  pretrained_path: openvla/openvla-7b
  optimizer_lr: 5.0e-4
  image_aug: true
  gradient_checkpointing: true
peft:
  method_type: LORA
  r: 32
  lora_alpha: 16
steps: 50000
global_batch_size: 128
batch_size: 16
save_freq: 5000
env:
  type: libero
  task: libero_spatial
env_eval_freq: 50000
eval:
  n_episodes: 50
