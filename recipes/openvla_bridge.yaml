# All of OpenVLA-7B on BridgeData V2, with the optimizer and the batch of OpenVLA's own
# configuration for it: 256 samples a step, on eight 80 GB cards. That sets no number of steps.
job_name: openvla_bridge
dataset:
  # The RLDS folder, as it is published.
  root: datasets/bridge_orig
policy:
  type: openvla
  pretrained_path: openvla/openvla-7b
  optimizer_lr: 2.0e-5
  image_aug: true
  gradient_checkpointing: true
steps: 100000
global_batch_size: 256
# The most that a card takes at once. Fewer cards accumulate.
batch_size: 32
parallel: zero2
log_freq: 50
save_freq: 2500
