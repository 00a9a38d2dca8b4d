# pi0.5 on LIBERO for one 24 GB card: LoRA on LeRobot's default targets, which are the expert's
# attention and the action projections. The rate is ten times that of full fine-tuning.
job_name: pi05_libero_lora
dataset:
  repo_id: HuggingFaceVLA/libero
policy:
  type: pi05
  pretrained_path: lerobot/pi05_libero_base
  normalization_mapping: {ACTION: MEAN_STD, STATE: MEAN_STD, VISUAL: IDENTITY}
  empty_cameras: 1
  n_action_steps: 10
  optimizer_lr: 2.5e-4
  scheduler_decay_lr: 2.5e-5
peft:
  method_type: LORA
  r: 32
  lora_alpha: 32
steps: 30000
global_batch_size: 32
batch_size: 8
save_freq: 5000
env:
  type: libero
  task: libero_spatial,libero_object,libero_goal,libero_10
env_eval_freq: 30000
eval:
  n_episodes: 10
