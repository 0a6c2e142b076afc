# Takes a cluster's run to one CPU: gtl fit --config RUN/config.yaml --config one-cpu --ckpt_path last
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32-true
  plugins: null
