root: docs/index
subtrees:
- entries:
  - file: docs/install
  - file: docs/tutorial
- caption: Guides
  entries:
  - file: docs/guides/own-data
  - file: docs/guides/moderate
  - file: docs/guides/compare
  - file: docs/guides/deploy
  - file: docs/guides/serve
  - file: docs/guides/extend
  - file: docs/guides/scale
  - file: docs/guides/forget
- caption: Reference
  entries:
  - file: docs/reference/commands
  - file: docs/reference/api
  - file: docs/reference/datasets
  - file: docs/reference/stages
  - file: docs/reference/heads
  - file: docs/reference/formats
- caption: Background
  entries:
  - file: README
    title: Overview
  - file: docs/methods
  - file: docs/results
  - file: docs/speed
  - file: docs/papers
  - file: docs/credits
    entries:
    - file: features/captions/shipped/README
      title: The captioners
    - file: features/hate/shipped/README
      title: The hate model
    - file: features/sentiment/shipped/README
      title: The sentiment models
  - file: CHANGELOG
  - file: CONTRIBUTING
