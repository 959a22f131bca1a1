version: "2"
run:
  build-tags: [openai]
linters:
  default: standard
  enable: [depguard, errorlint, gocritic, misspell, nilerr, revive, unconvert]
  settings:
    # Imports point one way: cmd -> server, bench -> engine -> tree, kvcache, sampling, model -> device.
    depguard:
      rules:
        deciders:
          files: ["**/tree/*.go", "**/kvcache/*.go", "**/sampling/*.go"]
          deny:
            - { pkg: treepo/engine, desc: "the engine calls this package" }
            - { pkg: treepo/internal/model, desc: "this package knows no model" }
            - { pkg: treepo/internal/device, desc: "this package knows no tensors" }
        below-the-engine:
          files: ["**/internal/model/**", "**/internal/device/**", "**/internal/text/**", "**/internal/sys/hub/**"]
          deny:
            - { pkg: treepo/engine, desc: "the engine calls this package" }
            - { pkg: treepo/tree, desc: "only the engine grows trees" }
            - { pkg: treepo/kvcache, desc: "only the engine hands out pages" }
        device:
          files: ["**/internal/device/**"]
          deny:
            - { pkg: treepo/internal/model, desc: "the model calls the device" }
        front-ends:
          files: ["$all", "!**/cmd/**", "!**/internal/cli/**", "!**/server/**", "!**/bench/**"]
          deny:
            - { pkg: treepo/server, desc: "only the command line starts a server" }
            - { pkg: treepo/bench, desc: "only the command line runs benchmarks" }
            - { pkg: "treepo/internal/cli$", desc: "only main runs the command line" }
  exclusions:
    presets: [std-error-handling]
    rules:
      # avo is made to be dot-imported, so that a kernel reads as assembly.
      - { path: kernel/gen/, text: dot-imports }
formatters:
  enable: [gofmt]
