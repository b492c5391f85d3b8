site_name: secagg
site_description: Secure aggregation for federated learning
site_dir: build/site
strict: true
use_directory_urls: false

# Pages under repository/, and index.md, are files from outside docs/. See tools/site/pages.py.
nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Architecture: architecture.md
      - Choosing a round: choosing.md
      - Changelog: repository/CHANGELOG.md
  - Library:
      - Guide: guide.md
      - Settings: settings.md
      - Differential privacy: differential-privacy.md
      - Flower: flower.md
      - NVFlare: nvflare.md
      - Testing your integration: testing.md
      - Examples: repository/examples.md
  - Operating:
      - Runbook: runbook.md
      - Membership: membership.md
      - Command line: command-line.md
      - Network: network.md
      - Running the service: service.md
      - HTTP interface: http.md
  - Assurance:
      - Threat model: threat-model.md
      - Specification: specification.md
      - Verification: verification.md
      - Performance: performance.md
      - Security policy: repository/SECURITY.md
      - Contributing: repository/CONTRIBUTING.md
  - fedrec:
      - Training: fedrec.md
      - Data: data.md
      - Deploying: deploying.md
      - Recipes: recipes.md
      - Trends: trends.md
      - Privacy: privacy.md
      - Experiments: experiments.md
      - Results: results.md
      - Reproducing: reproducing.md
  - Reference:
      - Overview: reference/index.md
      - secagg:
          - In one process: reference/in-process.md
          - Identities and policies: reference/policies.md
          - Lone rounds and series: reference/rounds.md
          - Committee rounds: reference/committee.md
          - Errors: reference/errors.md
      - secagg.codecs: reference/codecs.md
      - secagg.privacy: reference/privacy.md
      - secagg.net: reference/net.md
      - secagg.flower: reference/flower.md
      - secagg.nvflare: reference/nvflare.md
      - secagg.testing: reference/testing.md
      - fedrec: reference/fedrec.md
      - newsmodels: reference/newsmodels.md

extra:
  generator: false
  # The build fails unless the reference describes every name in the `__all__` of these modules.
  public_modules:
    - secagg
    - secagg.codecs
    - secagg.privacy
    - secagg.net
    - secagg.flower
    - secagg.nvflare
    - secagg.testing
    - fedrec
    - fedrec.data
    - fedrec.deployment
    - fedrec.recipes
    - newsmodels

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The theme would load its fonts from a third party.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
    - toc.follow

extra_css:
  - site.css

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # These anchors are the ones that GitHub makes, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks:
  - tools/site/pages.py
  - tools/site/reference.py

plugins:
  - search:
      separator: '[\s\-,.:()\[\]"`/]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [., models]
          options:
            allow_inspection: false  # The source is only read, so no framework need be installed.
            docstring_style: null
            extensions: [tools/site/docstrings.py]
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_root_heading: true
            show_signature_annotations: true
            show_root_toc_entry: false
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
