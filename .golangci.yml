version: "2"
run:
  build-tags: [openai]
linters:
  default: standard
  enable: [depguard, errorlint, gocritic, lll, misspell, nilerr, revive, unconvert]
  settings:
    lll:
      line-length: 120
      tab-width: 4
    # A group imports itself and the groups to its right, never one beside it:
    #   cmd > cli > bench > trainer > rollout/setup > server > rollout > client > engine, train > trainer/*
    #       > model, data, reward > tree, kvcache, device, options > text > sampling > sys
    depguard:
      rules:
        cmd:
          files: ["${config-path}/cmd/**", "!$test"]
          list-mode: lax
          deny: &others [{ pkg: treepo/, desc: "see the import rule in docs/internals/architecture.md" }]
          allow: [treepo/cmd, treepo/internal/cli]
        cli:
          files: ["${config-path}/internal/cli/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/rollout, treepo/internal/model,
            treepo/internal/cli, treepo/bench, treepo/server, treepo/trainer$, treepo/internal/client,
            treepo/engine, treepo/internal/train/, treepo/trainer/, treepo/internal/data, treepo/internal/reward,
            treepo/tree, treepo/kvcache, treepo/internal/options, treepo/sampling, treepo/internal/text,
            treepo/internal/sys, treepo/examples]
        bench:
          files: ["${config-path}/bench/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/rollout,
            treepo/bench, treepo/server, treepo/trainer$, treepo/internal/client, treepo/engine,
            treepo/internal/train/, treepo/trainer/, treepo/internal/model, treepo/internal/data,
            treepo/internal/reward, treepo/tree, treepo/kvcache, treepo/internal/device, treepo/internal/options,
            treepo/sampling, treepo/internal/text, treepo/internal/sys, treepo/examples]
        server:
          files: ["${config-path}/server/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/rollout,
            treepo/server, treepo/internal/client, treepo/engine, treepo/internal/train/, treepo/trainer/,
            treepo/internal/data, treepo/internal/reward, treepo/tree, treepo/kvcache, treepo/internal/options,
            treepo/sampling, treepo/internal/text, treepo/internal/sys]
        trainer:
          files: ["${config-path}/trainer/*.go", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/rollout,
            treepo/trainer$, treepo/server, treepo/internal/client, treepo/engine, treepo/internal/train/, treepo/trainer/,
            treepo/internal/model, treepo/internal/data, treepo/internal/reward, treepo/tree, treepo/kvcache,
            treepo/internal/device, treepo/internal/options, treepo/sampling, treepo/internal/text,
            treepo/internal/sys]
        rollout-setup:
          files: ["${config-path}/internal/rollout/setup/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/server, treepo/internal/rollout, treepo/internal/client, treepo/engine, treepo/internal/train/,
            treepo/trainer/, treepo/internal/model/runner, treepo/internal/data, treepo/tree, treepo/internal/options,
            treepo/sampling, treepo/internal/text, treepo/internal/sys]
        rollout:
          files: ["${config-path}/internal/rollout/**", "!${config-path}/internal/rollout/setup/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/rollout, treepo/internal/client, treepo/engine, treepo/trainer/, treepo/internal/data,
            treepo/tree, treepo/internal/options, treepo/sampling, treepo/internal/text,
            treepo/internal/sys]
        client:
          files: ["${config-path}/internal/client/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/client, treepo/engine, treepo/internal/train/, treepo/trainer/,
            treepo/internal/data, treepo/internal/reward, treepo/tree, treepo/kvcache, treepo/internal/options,
            treepo/sampling, treepo/internal/text, treepo/internal/sys]
        engine:
          files: ["${config-path}/engine/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/engine, treepo/trainer/, treepo/internal/model, treepo/internal/data, treepo/internal/reward,
            treepo/tree, treepo/kvcache, treepo/internal/device, treepo/internal/options, treepo/sampling,
            treepo/internal/text, treepo/internal/sys]
        train:
          files: ["${config-path}/internal/train/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/train/, treepo/trainer/, treepo/internal/model, treepo/internal/data,
            treepo/internal/reward, treepo/tree, treepo/kvcache, treepo/internal/device, treepo/internal/options,
            treepo/sampling, treepo/internal/text, treepo/internal/sys]
        trainer-parts:
          files: ["${config-path}/trainer/*/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/trainer/, treepo/internal/data, treepo/internal/reward, treepo/tree, treepo/kvcache,
            treepo/internal/options, treepo/sampling, treepo/internal/text, treepo/internal/sys, treepo/examples]
        model:
          files: ["${config-path}/internal/model/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/model, treepo/tree, treepo/kvcache, treepo/internal/device, treepo/internal/options,
            treepo/sampling, treepo/internal/text, treepo/internal/sys]
        data:
          files: ["${config-path}/internal/data/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/data, treepo/tree, treepo/kvcache, treepo/internal/options, treepo/sampling,
            treepo/internal/text, treepo/internal/sys]
        reward:
          files: ["${config-path}/internal/reward/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/reward, treepo/tree, treepo/kvcache, treepo/internal/options, treepo/sampling,
            treepo/internal/text, treepo/internal/sys]
        tree:
          files: ["${config-path}/tree/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/tree, treepo/sampling, treepo/internal/text, treepo/internal/sys]
        kvcache:
          files: ["${config-path}/kvcache/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/kvcache, treepo/sampling, treepo/internal/text, treepo/internal/sys]
        device:
          files: ["${config-path}/internal/device/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/device, treepo/sampling, treepo/internal/text, treepo/internal/sys]
        options:
          files: ["${config-path}/internal/options/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/options, treepo/sampling, treepo/internal/text, treepo/internal/sys]
        sampling:
          files: ["${config-path}/sampling/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/sampling, treepo/internal/sys]
        text:
          files: ["${config-path}/internal/text/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/text, treepo/sampling, treepo/internal/sys]
        sys:
          files: ["${config-path}/internal/sys/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/sys]
        examples:
          files: ["${config-path}/examples/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/examples]
        testing:
          files: ["${config-path}/internal/testing/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [treepo/internal/testing, treepo/internal/model, treepo/internal/options, treepo/internal/sys]
  exclusions:
    presets: [std-error-handling]
    rules:
      # A struct tag cannot be wrapped.
      - { linters: [lll], source: '`(json|key|help):"' }
      # avo is made to be dot-imported, so that a kernel reads as assembly.
      - { path: kernel/gen/, text: dot-imports }
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
