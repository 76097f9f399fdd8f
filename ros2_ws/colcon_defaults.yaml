build:
  base-paths: [.., src]
