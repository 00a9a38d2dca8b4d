# The Python packages that `./run conformance` and `./run bench` compare Sinew with.
name: sinew-peer
channels:
  - conda-forge
dependencies:
  - python=3.12
  - uv=0.12.21
  # The FFmpeg that torchcodec, LeRobot's fastest decoder, loads.
  - ffmpeg=7.1.1
  - pip:
      - lerobot[pi,smolvla,dataset,training]==0.6.1
      - diffusers==0.39.0
      - torch==2.11.0
      # nvcc, for building the core against that wheel.
      - nvidia-cuda-nvcc==13.0.88
      - nvidia-cuda-crt==13.0.88
      - nvidia-cuda-cccl==13.0.85
      - nvidia-nvvm==13.0.88
      - torchcodec==0.11.1
      - transformers==5.5.4
      - tokenizers==0.22.2
      - sentencepiece==0.2.3
      - pytest==9.2.0
