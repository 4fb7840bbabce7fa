site_name: xmlprompt
site_description: Typed prompts and tools for any chat model.
strict: true
hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
watch: [README.md, CHANGELOG.md, xmlprompt]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the theme would load its fonts from another host
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search:
      separator: '[\s\-,:=.()\[\]"`/]+' # so that names in code are found
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false # a model's parameters may be passed on as **options
            filters: ["!^_", "!^(offered|work|keep_changes|for_turn)$"] # these serve only the library
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial:
      - A help desk in ten minutes: tutorial.md
  - How-to guides:
      - chat.md
      - tools.md
      - prompts.md
      - approval.md
      - safety.md
      - long-chats.md
      - models.md
      - local-model.md
      - small-models.md
      - mcp.md
      - bridge.md
      - recipes.md
      - web-chat.md
  - Reference:
      - troubleshooting.md
      - api.md
      - command-line.md
      - changelog.md
  - Explanation:
      - choosing-a-model.md
      - dialects.md
      - accuracy.md
      - performance.md
      - architecture.md
